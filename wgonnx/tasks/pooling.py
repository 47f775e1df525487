"""From a vector for each token to one for the text, as the files of sentence-transformers say."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from wgonnx.errors import InputError, ModelError, UnsupportedError
from wgonnx.extend import op, require
from wgonnx.kernels.reduce import reduce, total
from wgonnx.tasks import graphs
from wgonnx.tasks.files import parse_json, read_text
from wgonnx.tasks.naming import origin_of
from wgonnx.tasks.repository import ModelFile
from wgonnx.tensor import Tensor, arange, concat, functions, where
from wgonnx.tensor.dtypes import FLOAT32

MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
"""With the switch that older files have for each. Several are joined in this order."""
_MODULES = ("Transformer", "Pooling", "Normalize")
_LOWEST, _SHORTEST = -3e38, 1e-12


@op(domain=graphs.DOMAIN)
def pool(x: Tensor, mask: Tensor, *, modes: Sequence[str], normalize: int) -> Tensor:
    """`x` is [texts, tokens, width], or has been pooled by the model itself."""
    require(x.rank in (2, 3), "the model's output is neither a vector for each text nor each token")
    x = x.cast(FLOAT32)
    if x.rank == 3:
        x = concat([_pooled(x, mask.unsqueeze(2), mode) for mode in modes], 1)
    if not normalize:
        return x
    return x / functions.maximum(functions.sqrt(total(x * x, [1], keep=True)), _SHORTEST)


def _pooled(x: Tensor, mask: Tensor, mode: str) -> Tensor:
    if mode == "cls":
        return x.at(1, 0)
    if mode == "max":
        return reduce(where(mask, x, _LOWEST), functions.maximum, [1])
    ranks = where(mask, (arange(x.shape[1]) + 1).cast(FLOAT32).unsqueeze(1), 0.0)
    if mode == "lasttoken":
        mask = mask & ranks.equal(reduce(ranks, functions.maximum, [1], keep=True))
    weights = ranks if mode == "weightedmean" else mask.cast(FLOAT32)
    count = functions.maximum(total(weights, [1]), 1.0)
    divisor = functions.sqrt(count) if mode == "mean_sqrt_len_tokens" else count
    return total(where(mask, x * weights, 0.0), [1]) / divisor


@dataclass(frozen=True)
class Recipe:
    """What is done to a text before the model, and to its vectors afterwards."""

    modes: tuple[str, ...] = ("mean",)
    normalize: bool = True
    max_tokens: int | None = None
    lower_case: bool = False
    prefix: str = ""
    pools_prefix: bool = True
    other_modules: tuple[str, ...] = ()
    """Layers after the pooling, whose weights lie outside the model's file."""

    def require_complete(self) -> None:
        if self.other_modules:
            raise UnsupportedError(
                f"this model has a {self.other_modules[0]} module, which is not in its ONNX file.\n"
                "  Export it whole, with `optimum-cli export onnx --library sentence_transformers`."
            )


def published_recipe(model: ModelFile) -> Recipe | None:
    """Conversions for the Hub often leave these files with the model that they were made from."""
    if model.find("modules.json"):
        return _read(model)
    origin = origin_of(model)
    return _read(origin) if origin and origin.find("modules.json") else None


def warn_of_guess(model: ModelFile) -> None:
    warnings.warn(
        f"{model} has no modules.json to say how it pools, so the mean of its tokens is taken.\n"
        "  If its publisher says otherwise, give --pooling (in Python, pooling=).",
        RuntimeWarning,
        stacklevel=3,
    )


def checked_modes(modes: Sequence[str]) -> tuple[str, ...]:
    if not modes or not all(isinstance(mode, str) and mode in MODES for mode in modes):
        raise InputError(f"the pooling must be one of {', '.join(MODES)}, not {list(modes)}")
    return tuple(modes)


def _read(model: ModelFile) -> Recipe:
    path = model.find("modules.json")
    assert path is not None
    try:
        listed = parse_json(read_text(path), path)
        folders = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    except (TypeError, KeyError, AttributeError):
        raise ModelError(f"{path} is not a list of modules, each with a type and a path") from None
    place = f"{folders.get('Pooling', '1_Pooling')}/config.json"
    if not (pooling := model.settings(place)):
        raise ModelError(f"{model} lacks {place}, which says how it pools")
    modes = pooling.get("pooling_mode") or [m for m, switch in MODES.items() if pooling.get(switch)]
    encoder = model.settings("sentence_bert_config.json")
    general = model.settings("config_sentence_transformers.json")
    return Recipe(
        modes=checked_modes([modes] if isinstance(modes, str) else modes),
        normalize="Normalize" in folders,
        max_tokens=encoder.get("max_seq_length"),
        lower_case=encoder.get("do_lower_case", False),
        prefix=general.get("prompts", {}).get(general.get("default_prompt_name"), ""),
        pools_prefix=pooling.get("include_prompt", True),
        other_modules=tuple(name for name in folders if name not in _MODULES),
    )
