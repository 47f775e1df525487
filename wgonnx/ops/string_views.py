"""Lets the ops that only move or compare elements take strings, with no code of their own.

Given constants, most such ops work their result out on the host. So a plan calls them on every
run, with that run's values as the constants. Those whose choice depends on data use `moved`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require
from wgonnx.tensor import Tensor, Value, arange, constant, resolver, views
from wgonnx.tensor.dtypes import INT32, STRING
from wgonnx.tensor.leaves import unknown

Moves = Literal["first", "all"]
"""Which inputs of such an op may be strings."""


def has_varying_strings(inputs: Sequence[Value], moves: Moves) -> bool:
    """Whether the op is given strings, and its result is not known while tracing."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if moves == "first":
        require(all(x.dtype != STRING for x in tensors[1:]), "only its first input can be text")
    return any(x.dtype == STRING for x in tensors) and not all(x.constant for x in tensors)


def on_every_run(call: Callable[[list[Any]], Any], inputs: Sequence[Value]) -> tuple[Tensor, ...]:
    """The results of `call(inputs)`, worked out on the host once the inputs are known."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]

    def results(stand_ins: Sequence[Tensor]) -> tuple[Tensor, ...]:
        given = iter(stand_ins)
        result = call([None if x is None else next(given) for x in inputs])
        return result if isinstance(result, tuple) else (result,)

    def compute(*arrays: NDArray[Any]) -> list[Any]:
        return [y.elements for y in results(list(map(_known, arrays)))]

    shaped = results([unknown(x.shape, INT32) if x.dtype == STRING else x for x in tensors])
    types = [(STRING if y.dtype == INT32 else y.dtype, y.shape) for y in shaped]
    return tuple(resolver().apply(compute, tensors, types))


def _known(array: NDArray[Any]) -> Tensor:
    x = constant(array)
    x.elements = array  # However large it is.
    return x


def moved(move: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """`move(*xs)`, for a function that only picks elements, even if they are strings.

    Strings stay on the host. The device moves their numbers, and the host looks those up.
    """
    if xs[0].dtype != STRING:
        return move(*xs)
    starts = itertools.accumulate((x.size for x in xs), initial=0)
    numbered = [(arange(x.size) + n).reshape(x.shape) for x, n in zip(xs, starts, strict=False)]
    numbers = move(*numbered)

    def look_up(found: NDArray[Any], *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.asarray(np.concatenate([array.ravel() for array in arrays])[found], STRING)]

    tables = [views.under(x, views.Reshape) for x in xs]
    known: list[Any] = [x.elements for x in (numbers, *tables)]
    if numbers.constant and all(array is not None for array in known):
        return constant(*look_up(*known))
    return resolver().apply(look_up, [numbers, *tables], [(STRING, numbers.shape)])[0]
