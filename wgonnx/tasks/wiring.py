"""What to feed a decoder, worked out from the names and shapes in its graph.

A state is an input that an output continues: keys and values that grow, or the fixed state of a
convolution or a recurrence. Exporters call the pair past and present, in several spellings.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import ModelError
from wgonnx.model import Graph, ValueInfo

MERGED = "use_cache_branch"
"""The switch of a merged decoder, which holds one graph for the first step and one for the rest."""

_STATE = re.compile(r"(past|present)(?:_key_values?(?=[._]))?[._]?(.+)")

_FEEDS: dict[str, Callable[[Sequence[int], int], Any]] = {
    "input_ids": lambda ids, seen: ids,
    "attention_mask": lambda ids, seen: np.ones(seen + len(ids), np.int64),
    "position_ids": lambda ids, seen: np.arange(seen, seen + len(ids)),
    "cache_position": lambda ids, seen: np.arange(seen, seen + len(ids)),
    "token_type_ids": lambda ids, seen: [0] * len(ids),
    "num_logits_to_keep": lambda ids, seen: 1,
    "logits_to_keep": lambda ids, seen: 1,
    MERGED: lambda ids, seen: seen > 0,
}
"""From the new tokens, and the number of those before them."""


def states_of(infos: Sequence[ValueInfo], tense: str) -> dict[str, ValueInfo]:
    """Those of the 'past' or the 'present', by the rest of their names."""
    matches = ((_STATE.fullmatch(info.name), info) for info in infos)
    return {match[2]: info for match, info in matches if match and match[1] == tense}


class Wiring:
    """given: inputs that the caller feeds."""

    def __init__(self, graph: Graph, config: Mapping[str, Any], given: Sequence[str] = ()) -> None:
        inputs = {info.name: info for info in graph.inputs if info.name not in graph.weights}
        pasts = states_of([*inputs.values()], "past")
        self.pasts = {key: info.name for key, info in pasts.items()}
        self.presents = {key: x.name for key, x in states_of(graph.outputs, "present").items()}
        self.given = [name for name in given if name in inputs]
        self.is_merged = MERGED in inputs
        self._small = [inputs[name] for name in _FEEDS if name in inputs]
        known = {*_FEEDS, *given, *self.pasts.values()}
        if "input_ids" not in inputs:
            raise ModelError("this is not a decoder of text: it has no input 'input_ids'")
        if unknown := [name for name in inputs if name not in known]:
            raise ModelError(
                f"this decoder takes {', '.join(map(repr, unknown[:4]))}, which wgonnx cannot "
                "work out from a text.\n  Feed it yourself, with wgonnx.Session."
            )
        width = (inputs["input_ids"].shape or [None])[-1]
        self.fixed_length = width if isinstance(width, int) else None
        self.empty = {key: empty_state(info, graph, config) for key, info in pasts.items()}

    def feeds(self, ids: Sequence[int], seen: int) -> dict[str, Any]:
        """All but the states."""
        return {info.name: _shaped(_FEEDS[info.name](ids, seen), info) for info in self._small}


def _shaped(values: Any, info: ValueInfo) -> NDArray[Any]:
    """A batch of one. Some models take positions three times over, for time, height and width."""
    array = np.asarray(values, info.dtype)
    array = array.reshape([1] * (len(info.shape or ()) - array.ndim) + [*array.shape])
    if array.ndim == 3 and info.shape and isinstance(info.shape[0], int):
        return array.repeat(info.shape[0], 0)
    return array


def empty_state(info: ValueInfo, graph: Graph, config: Mapping[str, Any]) -> NDArray[Any]:
    """What a state holds before the first token, for a batch of one."""
    if info.shape is None:
        raise ModelError(f"the model gives its state {info.name!r} no shape")
    heads = config.get("num_attention_heads") or config.get("n_head")
    width = config.get("hidden_size") or config.get("n_embd")
    head_size = (
        config.get("head_size") or config.get("head_dim") or (heads and width and width // heads)
    )

    def size(axis: int, name: str) -> Any:
        if "batch" in name or axis == 0:
            return heads if "head" in name else 1  # BLOOM's is 'batch_size x num_heads'.
        if re.search("(head|cache)_(dim|size)", name):
            return head_size
        if "heads" in name:
            return config.get("num_key_value_heads", heads)
        return _window(info.name, graph)

    shape = [n if isinstance(n, int) else size(axis, n or "") for axis, n in enumerate(info.shape)]
    if None in shape:
        raise ModelError(
            f"the model leaves {info.shape[shape.index(None)]!r} of {info.name!r} open.\n"
            "  Put its config.json or genai_config.json beside it."
        )
    return np.zeros(shape, info.dtype)


def _window(state: str, graph: Graph) -> int:
    """A cache that slides has its whole length from the start. Any other starts with none."""
    for node in graph.nodes:
        if state in node.inputs and node.attributes.get("sliding_window_cache"):
            return int(node.attributes.get("local_window_size", 0))
    return 0
