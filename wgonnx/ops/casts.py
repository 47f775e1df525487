"""Changes of element type."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from wgonnx.errors import InputError, require
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, bits, casts, constant, dtypes, functions, ratios, resolver
from wgonnx.tensor.dtypes import STRING, DType


@op(lazy_strings=True)
def Cast(x: Tensor, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Limits: no complex numbers. Casts to and from strings run on the host."""
    # The first opset gave the type by its name.
    code = dict(onnx.TensorProto.DataType.items()).get(str(to), to)
    return _cast(x, dtypes.from_onnx(code), saturate, round_mode)


@op(lazy_strings=True)
def CastLike(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Limits: no complex numbers. Casts to and from strings run on the host."""
    return _cast(x, like.dtype, saturate, round_mode)


@op
def BitCast(x: Tensor, *, to: int) -> Tensor:
    """Limits: a NaN of 32 bits or fewer may lose its payload."""
    dtype = dtypes.from_onnx(to)
    for side in (x.dtype, dtype):
        dtypes.kind(side)  # Refuses strings and complex numbers.
    require(dtypes.bits(x.dtype) == dtypes.bits(dtype), f"{x.dtype} and {dtype} differ in width")
    return bits.reinterpret(x, dtype)


def _cast(x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    if x.dtype != dtype and dtype == STRING:
        return _on_host(_printed, x, STRING)
    if x.dtype != dtype and x.dtype == STRING:
        wide = dtype if dtypes.is_integer(dtype) or dtype == dtypes.FLOAT64 else dtypes.FLOAT32
        x = _on_host(partial(_parsed, dtype=wide), x, wide)
    if (whole := ratios.as_sizes(x, dtype)) is not None:
        return whole
    if dtypes.is_integer(dtype):
        x = functions.for_rounding(x)
    return casts.cast(x, dtype, saturate=bool(saturate), round_mode=round_mode)


def _on_host(convert: Callable[[NDArray[Any]], NDArray[Any]], x: Tensor, dtype: DType) -> Tensor:
    if x.constant and x.elements is not None:
        return constant(convert(x.elements))
    (y,) = resolver().apply(lambda array: [convert(array)], [x], [(dtype, x.shape)])
    return y.reshape(x.shape)


def _printed(numbers: NDArray[Any]) -> NDArray[Any]:
    if dtypes.is_float(numbers.dtype):
        texts = [_print_float(float(number)) for number in numbers.flat]
    else:
        texts = [str(int(number)) for number in numbers.flat]
    return np.array(texts, STRING).reshape(numbers.shape)


def _print_float(number: float) -> str:
    """With eight digits, as ONNX Runtime does."""
    return "NaN" if math.isnan(number) else f"{number:.8g}".replace("inf", "INF")


def _parsed(texts: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if dtypes.is_float(dtype):
        numbers = dtypes.convert(np.array([_parse(text, float) for text in texts.flat]), dtype)
    else:
        numbers = dtypes.wrapped((_parse(text, _whole) for text in texts.flat), dtype)
    return numbers.reshape(texts.shape)


def _whole(text: str) -> int:
    try:
        return int(text)  # Keeps the digits that a float would lose.
    except ValueError:
        return int(float(text))


def _parse(text: str, number: Callable[[str], Any]) -> Any:
    try:
        return number(text)
    except (ValueError, OverflowError):
        raise InputError(f"cannot read the string {text!r} as a number") from None
