"""`Embedder`: a vector for each text."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError, ModelError
from wgonnx.model import Graph, load
from wgonnx.ops.own import operators_with
from wgonnx.progress import progress
from wgonnx.tasks import graphs
from wgonnx.tasks.naming import Name, locate
from wgonnx.tasks.pooling import Recipe, checked_modes, pool, published_recipe, warn_of_guess
from wgonnx.tasks.repository import ModelFile
from wgonnx.tasks.task import Task
from wgonnx.tasks.tokenizer import COMPANIONS, Encoding, Tokenizer
from wgonnx.tasks.wiring import empty_state, states_of

BATCH_SIZE = 32
BATCH_TOKENS = 16_384
"""Long texts go in smaller batches, which bounds the memory that they take."""
MASK, VECTORS = "wgonnx/mask", "wgonnx/vectors"
_WHOLE = "sentence_embedding"
"""The output of a model that was exported with its pooling."""
_PER_TOKEN = ("last_hidden_state", "token_embeddings")
_NO_LIMIT = 1 << 24
"""Tokenizers with no limit state a huge one."""


class Embedder(Task):
    """Turns texts into vectors, as sentence-transformers does.

    >>> vectors = Embedder("Xenova/all-MiniLM-L6-v2").embed(["A cat.", "A kitten."])

    model: an ONNX file, a folder or a Hub id.
    variant: which of its files, such as 'quantized' or 'fp16'.
    pooling, normalize, max_tokens: in place of the model's own. Longer texts are cut.
    options: those of `Session`.
    """

    def __init__(
        self,
        model: Name,
        *,
        variant: str | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_tokens: int | None = None,
        **options: Any,
    ) -> None:
        file = locate(model, variant)
        loaded = load(file.path(), operators_with(options.get("ops", ())).own)
        self._read_inputs(loaded.graph, file)
        self._tokenizer = Tokenizer.of(file)
        source, self._recipe = _source_and_recipe(loaded.graph, file, pooling)
        usual = self._length or self._recipe.max_tokens or _most_tokens(file)
        self.max_tokens = usual if max_tokens is None else _count("max_tokens", max_tokens)
        """The length to which texts are cut, if any."""
        normalize = self._recipe.normalize if normalize is None else normalize
        pooled = graphs.node(
            pool, [source, MASK], [VECTORS], modes=self._recipe.modes, normalize=int(normalize)
        )
        ids = next(info for info in loaded.graph.inputs if info.name == "input_ids")
        whole = graphs.extended(loaded, pooled, [replace(ids, name=MASK, dtype=np.dtype(bool))])
        self._session = graphs.session_of(whole, [VECTORS], pool, **options)
        super().__init__(file, self._session)

    def embed(
        self, texts: str | Iterable[str], *, prefix: str | None = None, batch_size: int = BATCH_SIZE
    ) -> NDArray[np.float32]:
        """A row for each text, or a single vector for a string.

        prefix: put before each text. Some models want one, such as 'query: '.
        """
        if isinstance(texts, str):
            return self.embed([texts], prefix=prefix).reshape(-1)
        batch_size = _count("batch_size", batch_size)
        prefix = self._recipe.prefix if prefix is None else prefix
        encodings = self._encode(list(texts) if isinstance(texts, Iterable) else [texts], prefix)
        if not encodings:
            return self.embed(["text"])[:0]
        skipped = 0
        if prefix and not self._recipe.pools_prefix:
            skipped = len(self._tokenizer.encode(prefix.strip()).ids) - 1
        order, pieces = [], []
        with progress("Embedding", sum(len(text.ids) for text in encodings)) as advance:
            for numbers in self._batches(encodings, batch_size):
                batch = [encodings[number] for number in numbers]
                order += numbers
                pieces.append(self._run(batch, skipped))
                advance(sum(len(text.ids) for text in batch))
        return np.concatenate(pieces)[np.argsort(order)]

    def _read_inputs(self, graph: Graph, file: ModelFile) -> None:
        inputs = {info.name: info for info in graph.inputs if info.name not in graph.weights}
        pasts = states_of([*inputs.values()], "past").values()
        self._empty = {info.name: empty_state(info, graph, file.config()) for info in pasts}
        self._names = [name for name in inputs if name not in self._empty]
        if "input_ids" not in inputs or set(self._names) - {"input_ids", *COMPANIONS}:
            raise ModelError(f"{file.name} is not an encoder of text: it takes {self._names}")
        shape = inputs["input_ids"].shape or (None, None)
        self._rows, self._length = (
            n if isinstance(n, int) else None for n in (shape[0], shape[-1])
        )

    def _encode(self, texts: Sequence[Any], prefix: str) -> list[Encoding]:
        encodings, cut = [], 0
        for number, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(f"text {number} is not a string, but {text!r:.80}")
            text = (prefix + text).strip()
            text = text.lower() if self._recipe.lower_case else text
            encoding = self._tokenizer.encode(text)
            if self.max_tokens is not None and len(encoding.ids) > self.max_tokens:
                encoding, cut = self._cutter.encode(text), cut + 1
            if not encoding.ids:
                raise InputError(f"text {number} has no tokens")
            encodings.append(encoding)
        if cut:
            message = f"{cut:,} of {len(texts):,} texts were cut to {self.max_tokens} tokens"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return encodings

    @cached_property
    def _cutter(self) -> Tokenizer:
        return Tokenizer.of(self._file, self.max_tokens)

    def _batches(self, encodings: Sequence[Encoding], size: int) -> Iterator[list[int]]:
        """The longest come first, so that their buffers serve the rest."""
        lengths = [len(text.ids) for text in encodings]
        order = sorted(range(len(lengths)), key=lambda number: -lengths[number])
        can_pad = "attention_mask" in self._names
        for _, alike in groupby(order, lambda number: can_pad or lengths[number]):
            numbers, start = list(alike), 0
            while start < len(numbers):
                rows = self._rows or max(1, min(size, BATCH_TOKENS // lengths[numbers[start]]))
                yield numbers[start : start + rows]
                start += rows

    def _run(self, batch: list[Encoding], skipped: int) -> NDArray[np.float32]:
        filled = batch + batch[-1:] * ((self._rows or 0) - len(batch))
        arrays = self._tokenizer.batch(filled, self._length)
        feeds = {name: arrays[name] for name in self._names}
        feeds[MASK] = (arrays["attention_mask"] > 0) & (arrays["position_ids"] >= skipped)
        feeds |= {name: state.repeat(len(filled), 0) for name, state in self._empty.items()}
        vectors: NDArray[np.float32] = self._session.run(feeds)[VECTORS]
        return vectors[: len(batch)]


def _source_and_recipe(graph: Graph, file: ModelFile, pooling: str | None) -> tuple[str, Recipe]:
    """The output from which the vectors are made, and how."""
    names = [info.name for info in graph.outputs]
    published = published_recipe(file)
    if _WHOLE in names and pooling is None:
        return _WHOLE, published or Recipe(normalize=False)
    source = next((info for info in graph.outputs if info.name in _PER_TOKEN), graph.outputs[0])
    if source.name == "logits":
        raise ModelError(f"{file.name} gives scores and not vectors: its outputs are {names[:4]}")
    recipe = published or Recipe()
    if pooling is not None:
        return source.name, replace(recipe, modes=checked_modes([pooling]))
    recipe.require_complete()
    if published is None and len(source.shape or ()) != 2:
        warn_of_guess(file)
    return source.name, recipe


def _most_tokens(file: ModelFile) -> int | None:
    config = file.config()
    positions = config.get("max_position_embeddings", _NO_LIMIT)
    if config.get("model_type") in ("roberta", "xlm-roberta", "camembert", "mpnet"):
        positions -= 2  # These count from behind their padding token.
    most = min(positions, file.settings("tokenizer_config.json").get("model_max_length", _NO_LIMIT))
    return int(most) if most < _NO_LIMIT - 2 else None


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a whole number above 0, not {value!r}")
    return int(value)
