"""Traces one trip of a Loop with no data: to batch its trips, or to type its empty results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.compiler.trace import Environment, Tracer
from wgonnx.errors import InputError, ModelError, UnsupportedError
from wgonnx.model import ValueInfo
from wgonnx.tensor import Dim, Tensor, Value, constant, dtypes, full
from wgonnx.tensor.leaves import unknown
from wgonnx.tensor.queries import Loop, ResultType, resolving, trip_inputs
from wgonnx.tensor.sequences import HeldSequence

RETRIED_LEVELS = 3
"""Levels of nested loops that get a second attempt. Each doubles the traces of those within."""


def one_trip(
    loop: Loop, counter: Tensor, scope: dict[str, Value], environment: Environment, answers: Any
) -> list[Value] | None:
    """The body's outputs, or None if an op refuses. `answers` is the `Resolver` of its ops."""
    scope |= trip_inputs(loop.body, counter, constant(True), loop.carried)
    try:
        with resolving(answers):
            return Tracer(scope, environment).run(((loop.body, 0),))
    except (ModelError, InputError, UnsupportedError):
        return None


def empty_scans(
    loop: Loop, scope: Mapping[str, Value], environment: Environment, level: int = 0
) -> list[Tensor]:
    """The scan outputs with no rows. If the body cannot be traced, they are as it declares them."""
    loop, first = loop._replace(carried=list(map(_listed, loop.carried))), 1 + len(loop.carried)
    scope = {name: _listed(scope[name]) for name in loop.body.captures if name in scope}
    # A loop over the rows of an empty tensor needs one of them to look at.
    attempts = [dict(scope), {name: _not_empty(value) for name, value in scope.items()}]
    for values in attempts if level < RETRIED_LEVELS else attempts[:1]:
        zeros = _Zeros(values, environment, level)
        results = one_trip(loop, constant(0, dtypes.INT64), values, environment, zeros)
        if results and all(isinstance(row, Tensor) for row in results[first:]):
            return [_no_rows(row) for row in results[first:] if isinstance(row, Tensor)]
    return [_no_rows(_as_declared(info)) for info in loop.body.outputs[first:]]


@dataclass(frozen=True)
class _Zeros:
    """A `Resolver` that takes every value that the body asks for to be zero."""

    scope: dict[str, Value]
    environment: Environment
    level: int

    def integers(self, x: Tensor) -> list[Dim]:
        return [0] * int(x.size)

    def common_value(self, x: Tensor) -> Dim | None:
        return None

    def array(self, x: Tensor) -> NDArray[Any]:
        return np.full([int(size) for size in x.shape], "" if x.dtype.hasobject else 0, x.dtype)

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        return 0, list(keep)

    def apply(self, function: object, xs: object, types: Sequence[ResultType]) -> list[Tensor]:
        return [unknown([size or 0 for size in shape], dtype) for dtype, shape in types]

    def loop(self, loop: Loop) -> list[Value]:
        scans = empty_scans(loop, {**self.scope, **loop.extras}, self.environment, self.level + 1)
        count = max(loop.limit or 0, 0)
        return [*loop.carried, *(unknown([count, *x.shape[1:]], x.dtype) for x in scans)]


def _listed(value: Value) -> Value:
    """Editing a held sequence would run the body's work, so a list of its first item stands in."""
    if not isinstance(value, HeldSequence):
        return value
    length = int(value.shape[0])
    return [value.item(0)] * length if length else []


def _not_empty(value: Value) -> Value:
    if not isinstance(value, Tensor) or value.size != 0:
        return value
    return unknown([size or 1 for size in value.shape], value.dtype)


def _as_declared(info: ValueInfo) -> Tensor:
    shape = [size if isinstance(size, int) else 0 for size in info.shape or ()]
    return unknown(shape, dtypes.FLOAT32 if info.dtype is None else info.dtype)


def _no_rows(row: Tensor) -> Tensor:
    return full([0, *row.shape], 0, row.dtype)
