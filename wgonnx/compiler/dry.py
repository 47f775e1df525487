"""Finds the types and shapes of a Loop's scan outputs when it makes no trip, by tracing it dry."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.compiler.trace import Tracer, Weights
from wgonnx.errors import WgonnxError
from wgonnx.model import Graph, ValueInfo
from wgonnx.tensor import Dim, Tensor, Value, constant, dtypes, full
from wgonnx.tensor.queries import Blank, hosted_by
from wgonnx.tensor.sequences import HeldSequence

RETRIED_LEVELS = 3
"""Of nested loops, only so many get a second attempt: each doubles the traces of those within."""


def empty_scans(
    body: Graph,
    carried: Sequence[Value],
    scope: Mapping[str, Value],
    weights: Weights,
    level: int = 0,
) -> list[Value]:
    """The scan outputs with no rows. If the body cannot be traced, they are as it declares them."""
    carried = list(map(_listed, carried))
    scope = {name: _listed(scope[name]) for name in body.captures if name in scope}
    # A loop over the rows of an empty tensor needs one of them to look at.
    attempts = [dict(scope), {name: _not_empty(value) for name, value in scope.items()}]
    for values in attempts if level < RETRIED_LEVELS else attempts[:1]:
        guesser = _Guesser(values, weights, level)
        with suppress(WgonnxError), hosted_by(guesser):
            rows = guesser.first_trip(body, carried)[len(carried) :]
            if all(isinstance(row, Tensor) for row in rows):
                return [_no_rows(row) for row in rows if isinstance(row, Tensor)]
    return [_no_rows(_as_declared(info)) for info in body.outputs[1 + len(carried) :]]


class _Guesser:
    """A `Host` with no data. It takes every value that the body asks for to be zero."""

    def __init__(self, scope: dict[str, Value], weights: Weights, level: int) -> None:
        self._scope, self._weights, self._level = scope, weights, level

    def first_trip(self, body: Graph, carried: Sequence[Value]) -> list[Value]:
        names = [info.name for info in body.inputs]
        values = [constant(0, dtypes.INT64), constant(True), *carried]
        self._scope.update(zip(names, values, strict=True))
        return Tracer(self._scope, self._weights).run(((body, 0),))[1:]

    def integers(self, x: Tensor) -> list[Dim]:
        return [0] * int(x.size)

    def array(self, x: Tensor) -> NDArray[Any]:
        return np.zeros([int(size) for size in x.shape], x.dtype)

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        return 0, list(keep)

    def apply(
        self, function: Callable[..., Sequence[Any]], xs: Sequence[Tensor], blanks: Sequence[Blank]
    ) -> list[Tensor]:
        return [_unknown([size or 0 for size in shape], dtype) for dtype, shape in blanks]

    def loop(
        self,
        body: Graph,
        trips: Tensor | None,
        going: Tensor | None,
        carried: Sequence[Value],
        scope: Mapping[str, Value] | None = None,
    ) -> list[Value]:
        around = {**self._scope, **(scope or {})}
        scans = empty_scans(body, carried, around, self._weights, self._level + 1)
        count = 0 if trips is None or trips.host is None else max(trips.host.item(), 0)
        stacks = [x for x in scans if isinstance(x, Tensor)]
        return [*carried, *(_unknown([count, *x.shape[1:]], x.dtype) for x in stacks)]


def _unknown(shape: Sequence[Dim], dtype: dtypes.DType) -> Tensor:
    x = Tensor(shape, dtype)
    x.constant = False
    return x


def _listed(value: Value) -> Value:
    """Editing a held sequence would run the body's work, so a list of its first item stands in."""
    if not isinstance(value, HeldSequence):
        return value
    length = int(value.shape[0])
    return [value.item(0)] * length if length else []


def _not_empty(value: Value) -> Value:
    if not isinstance(value, Tensor) or value.size != 0:
        return value
    return _unknown([size or 1 for size in value.shape], value.dtype)


def _as_declared(info: ValueInfo) -> Tensor:
    shape = [size if isinstance(size, int) else 0 for size in info.shape or ()]
    return _unknown(shape, dtypes.FLOAT32 if info.dtype is None else info.dtype)


def _no_rows(row: Tensor) -> Tensor:
    return full([0, *row.shape], 0, row.dtype)
