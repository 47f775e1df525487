"""What a plan may assume about its arguments, and the symbols that stand for the rest.

A size becomes a symbol if its axis has a label. Sizes of 0 and 1 stay literals even then: they
change what broadcasts and what is empty, and most runs have a batch of one.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from wgonnx.tensor import Tensor
from wgonnx.tensor.core import fingerprint
from wgonnx.tensor.dtypes import DType

Labels: TypeAlias = tuple[str | None, ...]
"""For each axis, a name if its size may change from run to run."""
Form = Literal["array", "sizes", "buffers", "halved buffers", "bundle"]
"""How an argument arrives. "sizes" is an array that takes part in shape arithmetic."""


class Argument(NamedTuple):
    number: int
    dtype: DType
    axes: tuple[int, ...]
    """For each axis its size, or ~n where it is symbol number n."""
    form: Form


@dataclass(frozen=True)
class Fixed:
    """A constant that goes from plan to plan as it is. Those that are computed alike are equal."""

    tensor: Tensor = field(compare=False)
    key: Hashable

    @classmethod
    def of(cls, tensor: Tensor) -> Fixed:
        return cls(tensor, fingerprint(tensor))


class Signature(NamedTuple):
    arguments: tuple[tuple[str, Any], ...]
    """By name: an Argument, a Fixed, None, or a tuple of these for a sequence. Plans go by this."""
    symbols: Mapping[tuple[str, int], int]
    """The number of each label and size. Two axes share a symbol only while their sizes agree."""
    arrays: Mapping[int, NDArray[Any]]
    """The arguments that are on the host, whose elements a trace may read."""


def describe(state: Mapping[str, Any]) -> tuple[Signature, list[Any]]:
    """The signature of the runtime's values, and those that are arguments, by their numbers."""
    leaves: list[Any] = []
    symbols: dict[tuple[str, int], int] = {}
    arguments = tuple([(name, _described(x, leaves, symbols)) for name, x in state.items()])
    arrays = {number: x.array for number, x in enumerate(leaves) if x.form in ("array", "sizes")}
    return Signature(arguments, symbols, arrays), leaves


def _described(x: Any, leaves: list[Any], symbols: dict[tuple[str, int], int]) -> Any:
    if x is None or type(x) is Fixed:
        return x
    if type(x) is list:
        return tuple(_described(item, leaves, symbols) for item in x)
    axes = [
        size if label is None or size < 2 else ~symbols.setdefault((label, size), len(symbols))
        for size, label in zip(x.shape, x.labels, strict=True)
    ]
    leaves.append(x)
    return Argument(len(leaves) - 1, x.dtype, tuple(axes), x.form)
