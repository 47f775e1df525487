"""What a plan may assume about its arguments, and the symbols that stand for the rest.

A size becomes a symbol if its axis has a label. Sizes of 0 and 1 stay literals even then: they
change what broadcasts and what is empty, and most runs have a batch of one.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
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


_look = attrgetter("dtype", "shape", "labels", "form")


def looks_of(values: Iterable[Any], leaves: list[Any]) -> list[Any]:
    """All that a signature is made from. Adds the values that are arguments to `leaves`."""
    looks = list(values)
    for place, x in enumerate(looks):
        if type(x) is list:
            looks[place] = looks_of(x, leaves)
        elif x is not None and type(x) is not Fixed:
            looks[place] = _look(x)
            leaves.append(x)
    return looks


def describe(names: Iterable[str], looks: list[Any], leaves: Sequence[Any]) -> Signature:
    symbols: dict[tuple[str, int], int] = {}
    arguments = _described(looks, itertools.count(), symbols, {})
    return Signature(tuple(zip(names, arguments, strict=True)), symbols, arrays_among(leaves))


def _described(
    looks: list[Any],
    numbers: Iterator[int],
    symbols: dict[tuple[str, int], int],
    alike: dict[Any, tuple[int, ...]],
) -> tuple[Any, ...]:
    """`alike` has the axes of the looks so far, since a decoder's caches all have the same."""
    described = list(looks)
    for place, look in enumerate(looks):
        if type(look) is list:
            described[place] = _described(look, numbers, symbols, alike)
        elif type(look) is tuple:
            dtype, shape, labels, form = look
            if look not in alike:
                alike[look] = tuple(
                    n if label is None or n < 2 else ~symbols.setdefault((label, n), len(symbols))
                    for n, label in zip(shape, labels, strict=True)
                )
            described[place] = Argument(next(numbers), dtype, alike[look], form)
    return tuple(described)


def arrays_among(leaves: Sequence[Any]) -> dict[int, NDArray[Any]]:
    return {number: x.array for number, x in enumerate(leaves) if x.form in ("array", "sizes")}
