"""What a plan may assume about its arguments, and the symbols that stand for the rest.

A size becomes a symbol if its axis has a label. Sizes of 0 and 1 stay literals even then: they
change what broadcasts and what is empty, and most runs have a batch of one.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from wgonnx.runtime.values import Datum, Fixed, Leaf, OnDevice, OnHost


class Signature:
    def __init__(self, state: Mapping[str, Datum]) -> None:
        self.leaves: list[Leaf] = []
        self.axes: list[tuple[int, ...]] = []
        """For each leaf and axis: its size, or ~n where it is symbol number n."""
        self.symbols: dict[tuple[str, int], int] = {}
        """Labels are hints: two axes share a symbol only while their sizes agree."""
        self.key: Hashable = (*state, *map(self._describe, state.values()))

    @property
    def sizes(self) -> list[int]:
        return [size for _, size in self.symbols]

    def _describe(self, datum: Datum) -> Hashable:
        if datum is None or isinstance(datum, list):
            return None if datum is None else tuple(map(self._describe, datum))
        self.leaves.append(datum)
        if isinstance(datum, Fixed):
            self.axes.append(())
            return datum.key
        symbols = self.symbols
        axes = tuple(
            size if label is None or size < 2 else ~symbols.setdefault((label, size), len(symbols))
            for size, label in zip(datum.shape, datum.labels, strict=True)
        )
        self.axes.append(axes)
        return datum.dtype, axes, _form(datum)


def _form(leaf: Leaf) -> Hashable:
    if isinstance(leaf, OnHost):
        return leaf.is_sizes
    return "halved" if isinstance(leaf, OnDevice) and leaf.lease.halved else None


def outline(value: int) -> int:
    """An element that a plan reads is -1, 0 or 1, or else a symbol with a sign."""
    return max(-2, min(value, 2))


@dataclass(frozen=True)
class Reading:
    """A plan's dependence on the elements of one argument: their outlines, or their very values."""

    leaf: int
    outlines: list[int] | None = None
    content: Hashable = None

    def accepts(self, leaf: Leaf, symbols: list[int]) -> bool:
        """Whether the plan holds for these elements. Adds the symbols that they define."""
        assert isinstance(leaf, OnHost)
        if self.outlines is None:
            return content_of(leaf) == self.content
        values = leaf.array.ravel().tolist()
        symbols += [abs(value) for value in values if abs(value) >= 2]
        return list(map(outline, values)) == self.outlines


def content_of(leaf: OnHost) -> Hashable:
    return tuple(leaf.array.flat) if leaf.dtype == object else leaf.array.tobytes()
