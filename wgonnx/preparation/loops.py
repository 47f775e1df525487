"""What holds on every trip of a Loop.

The body is traced on the carried values. Whatever it changes in them becomes unknown, and it is
traced again, until it changes nothing that is still known.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wgonnx.errors import WgonnxError
from wgonnx.model import Graph, ValueInfo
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

if TYPE_CHECKING:
    from wgonnx.preparation.inference import Inference, Records


class Loop:
    """`scope` holds what Scan and SequenceMap add to the body's surroundings."""

    def __init__(
        self,
        body: Graph,
        facts: Facts,
        new_trace: Callable[[], Inference],
        scope: Mapping[str, Known] | None,
    ) -> None:
        self._body, self._facts, self._new_trace, self._scope = body, facts, new_trace, scope
        self._symbols = facts.symbols
        self._older = len(self._symbols.ages)
        """Symbols after these belong to one trip."""

    def follow(
        self, trips: Known, going: Known, carried: list[Known]
    ) -> tuple[list[Known], Records]:
        """The loop's outputs, and the values of its body."""
        limit = _number(trips)
        starts = going is None or _is_true(going)
        runs = starts and (trips is None or self._is_positive(limit))
        carried = list(map(_with_other_data, carried))
        while True:
            try:
                trace, (verdict, *results) = self._trip(carried)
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
        if limit is not None and starts and _is_true(verdict):
            count = dim.maximum(limit, 0)
        # After no trip at all, a Loop cannot know the sizes of its rows, and gives 0 for them.
        knows_rows = runs or self._scope is not None
        last = results[: len(carried)] if runs else list(map(_as_given_back, carried, results))
        rows = [self._stacked(row, count, knows_rows) for row in results[len(carried) :]]
        return [*map(self._outside, last), *rows], trace.records

    def _trip(self, carried: list[Known]) -> tuple[Inference, list[Known]]:
        counter, going, *_ = self._body.inputs
        trip = sizes(self._symbols.new()).reshape(_unit_shape(counter))
        values = [trip, constant(True).reshape(_unit_shape(going)), *carried]
        inputs = {info.name: x for info, x in zip(self._body.inputs, values, strict=True)}
        trace = self._new_trace()
        return trace, trace.trace(self._body, {**inputs, **(self._scope or {})})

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
        return size is not None and self._facts.verdict(Condition(size - 1, ">=")) is True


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


def _number(x: Known) -> Dim | None:
    if isinstance(x, Tensor) and x.host is not None and x.host.size == 1:
        number: Dim = x.host.item()
        return number
    return None


def _is_true(x: Known) -> bool:
    return _number(x) is True


def _unit_shape(info: ValueInfo) -> list[int]:
    """The counter and the condition are scalars, but some bodies declare them as vectors."""
    return [1] * len(info.shape or ())
