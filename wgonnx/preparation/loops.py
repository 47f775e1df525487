"""What holds on every trip of a Loop.

The body is traced on the carried values. Whatever it changes in them becomes unknown, and it is
traced again, until it changes nothing that is still known.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wgonnx.errors import WgonnxError
from wgonnx.preparation.facts import Condition, Facts
from wgonnx.preparation.paths import is_refusal
from wgonnx.preparation.values import (
    OPTIONAL,
    Known,
    Opaque,
    Outline,
    joined,
    outline,
    resized,
    spelled,
)
from wgonnx.tensor import Dim, Tensor, constant, dim, sizes
from wgonnx.tensor.queries import Loop, only_element, trip_inputs

if TYPE_CHECKING:
    from wgonnx.preparation.inference import Inference, Records


class FixedPoint:
    """`extras` holds what Scan and SequenceMap add to the body's surroundings."""

    def __init__(
        self,
        loop: Loop,
        facts: Facts,
        new_trace: Callable[[], Inference],
        extras: Mapping[str, Known],
    ) -> None:
        self._loop, self._facts, self._new_trace, self._extras = loop, facts, new_trace, extras
        self._symbols = facts.symbols
        self._older = len(self._symbols.ages)
        """Symbols after these belong to one trip."""

    def follow(self, carried: list[Known]) -> tuple[list[Known], Records]:
        """The loop's outputs, and the values of its body."""
        limit, starts = self._loop.limit, self._loop.starts
        runs = starts and (self._loop.trips is None or self._is_positive(limit))
        carried = list(map(_with_other_data, carried))
        while True:
            try:
                trace, (continues, *results) = self._trip(carried)
            except WgonnxError as error:
                if runs or not is_refusal(error):
                    raise
                raise WgonnxError(f"its body cannot run: {error}") from None
            pairs = zip(carried, results, strict=False)
            wider = [self._widened(old, new, trace.facts) for old, new in pairs]
            if list(map(spelled, wider)) == list(map(spelled, carried)):
                break
            carried = wider
        count: Dim = self._symbols.new(low=int(runs))
        if limit is not None and starts and only_element(continues) is True:
            count = dim.maximum(limit, 0)
        # After no trip at all, a Loop cannot know the sizes of its rows, and gives 0 for them.
        knows_rows = runs or bool(self._extras)
        last = results[: len(carried)] if runs else list(map(_as_given_back, carried, results))
        rows = [self._stacked(row, count, knows_rows) for row in results[len(carried) :]]
        return [*map(self._outside, last), *rows], trace.records

    def _trip(self, carried: list[Known]) -> tuple[Inference, list[Known]]:
        inputs = trip_inputs(self._loop.body, sizes(self._symbols.new()), constant(True), carried)
        trace = self._new_trace()
        return trace, trace.trace(self._loop.body, {**inputs, **self._extras})

    def _widened(self, old: Known, new: Known, facts: Facts) -> Known:
        def size(values: Sequence[Dim]) -> Dim:
            stays = self._varies(values[0]) or facts.equal(*values)
            return values[0] if stays else self._symbols.new()

        if spelled(old) == spelled(new) and not isinstance(old, Outline):
            return old
        wider = joined([old, new], size)
        return wider.without(self._varies) if isinstance(wider, Outline) else wider

    def _outside(self, value: Known) -> Known:
        """The value without the symbols of any one trip."""
        if isinstance(value, Outline):
            return value.without(self._varies)
        return resized(
            _with_other_data(value), lambda n: self._renamed(n) if self._varies(n) else n
        )

    def _stacked(self, row: Known, count: Dim, knows_rows: bool) -> Known:
        if not isinstance(row, Tensor):
            return Outline(getattr(row, "dtype", None))
        shape = [
            size
            if isinstance(size, int) or (knows_rows and not self._varies(size))
            else self._symbols.new()
            for size in row.shape
        ]
        return Opaque([count, *shape], row.dtype)

    def _renamed(self, size: Dim) -> Dim:
        return self._symbols.new(*dim.bounds(size))

    def _varies(self, size: Dim) -> bool:
        return self._symbols.born_since(size, self._older)

    def _is_positive(self, size: Dim | None) -> bool:
        return size is not None and self._facts.truth(Condition(size - 1, ">=")) is True


def _with_other_data(value: Known) -> Known:
    """Symbols for a tensor's elements go with the object, and must not cross into another trip."""
    if isinstance(value, list):
        return [_with_other_data(item) for item in value] or value
    return Opaque(value.shape, value.dtype) if isinstance(value, Opaque) else value


def _as_given_back(carried: Known, result: Known) -> Known:
    """A body may take an optional and give a plain value, which is then the loop's type too."""
    if isinstance(carried, Outline) and OPTIONAL not in outline(result).containers:
        return replace(carried, containers=outline(result).containers)
    return carried
