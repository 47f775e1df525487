"""Finding elements in a fixed list of keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require
from wgonnx.tensor import Function, Out, Tensor, constant, dtypes, full, launch, resolver
from wgonnx.tensor.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING


def _host_bits(x: NDArray[Any]) -> NDArray[Any]:
    bits = x.view(INT64) if x.dtype == FLOAT64 else x.astype(FLOAT32).view(INT32)
    return np.where(np.isnan(x), -1, np.where(x == 0, 0, bits))


_bits = Function(
    "bits",
    "select(select(bitcast<i32>({0}), 0, (bitcast<u32>({0}) << 1u) == 0u), -1, is_nan({0}))",
    arrays=_host_bits,
    result=INT32,
)
"""Integers that are equal where floats are, and for all NaNs."""
_long_bits = Function(
    "bits",
    f64="select(select({0}, vec2u(), is_zero_f64({0})), ~vec2u(), is_nan_f64({0}))",
    arrays=_host_bits,
    result=INT64,
)


class Index:
    """The positions of keys. The last of equal keys counts, and a miss gives `len(keys)`."""

    def __init__(self, keys: NDArray[Any]) -> None:
        self.dtype, self.size = keys.dtype, keys.size
        keys = _host_bits(keys) if dtypes.is_float(keys.dtype) else keys
        self._positions = {key: number for number, key in enumerate(keys.ravel().tolist())}
        if self.dtype != STRING:
            ordered = sorted(self._positions)
            self._keys = constant(ordered, INT64)
            self._order = constant([*(self._positions[key] for key in ordered), self.size], INT32)

    def find(self, x: Tensor) -> Tensor:
        """An int32 for each element of `x`. Strings are looked up on the host."""
        mine, theirs = _family(self.dtype), _family(x.dtype)
        require(mine == theirs, f"its keys are {mine}, but its input holds {theirs}")
        if self.dtype == STRING:
            (found,) = resolver().apply(self._find_strings, [x], [(INT32, x.shape)])
            return found.reshape(x.shape)
        if not self.size:
            return full(x.shape, 0, INT32)
        if dtypes.is_float(x.dtype):
            x = _long_bits(x.cast(FLOAT64)) if self.dtype == FLOAT64 else _bits(x.cast(FLOAT32))
        places = launch(
            "ml/search.wgsl",
            items=x.size,
            x=x.cast(INT64).flatten(),
            keys=self._keys,
            y=Out([x.size], INT32),
            count=self._keys.size,
        )
        return self._order.take(0, places).reshape(x.shape)

    def _find_strings(self, strings: NDArray[Any]) -> Sequence[NDArray[Any]]:
        found = [self._positions.get(string, self.size) for string in strings.flat]
        return [np.array(found, INT32).reshape(strings.shape)]


def _family(dtype: dtypes.DType) -> str:
    return "strings" if dtype == STRING else "floats" if dtypes.is_float(dtype) else "integers"


def looked_up(values: Tensor, positions: Tensor) -> Tensor:
    """The elements of a constant vector at positions that are in range; strings on the host."""
    if values.dtype != STRING:
        return values.take(0, positions)
    strings = values.elements
    assert strings is not None
    (found,) = resolver().apply(lambda at: [strings[at]], [positions], [(STRING, positions.shape)])
    return found
