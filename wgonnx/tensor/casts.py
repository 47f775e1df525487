"""Conversions between element types."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from wgonnx.errors import require
from wgonnx.tensor import dtypes, functions
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dim import Dim
from wgonnx.tensor.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from wgonnx.tensor.elementwise import Function, Map

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
"""A power of two, with no sign and no zero."""

# For each kind of result, the expression from f32, i32, u32, i64, u64 and bool.
_CONVERSIONS = {
    "f32": ("{0}", "f32({0})", "f32({0})", "i64_to_f32({0})", "u64_to_f32({0})", "f32({0})"),
    "i32": ("f32_to_i32({0})", "{0}", "i32({0})", "i32({0}.x)", "i32({0}.x)", "i32({0})"),
    "u32": ("f32_to_64({0}).x", "u32({0})", "{0}", "{0}.x", "{0}.x", "{0}"),
    "i64": ("f32_to_64({0})", "i32_to_64({0})", "vec2u({0}, 0u)", "{0}", "{0}", "vec2u({0}, 0u)"),
    "f64": (
        "f32_to_f64({0})",
        "i64_to_f64(i32_to_64({0}))",
        "u64_to_f64(vec2u({0}, 0u))",
        "i64_to_f64({0})",
        "u64_to_f64({0})",
        "ONE_F64 * {0}",
    ),
    "bool": (
        "u32((bitcast<u32>({0}) << 1u) != 0u)",
        *["u32({0} != 0)"] * 2,
        *["u32(any({0} != vec2u()))"] * 2,
        "{0}",
    ),
}
_CONVERSIONS["u64"] = _CONVERSIONS["i64"]
_FROM_FLOAT64 = {
    "f32": "f64_to_f32({0})",
    "i32": "f64_to_i32({0})",
    "u32": "f64_to_64({0}).x",
    "i64": "f64_to_64({0})",
    "u64": "f64_to_64({0})",
    "bool": "u32(!is_zero_f64({0}))",
    "f64": "{0}",
}

_ROUNDINGS = {FLOAT32: "{}", FLOAT64: "{}", FLOAT16: "round_f16({})", BFLOAT16: "round_bf16({})"}
_NUDGES = {"down": 0, "nearest": 0x400000, "up": 0x7FFFFF}


def cast(x: Tensor, dtype: DTypeLike, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """As ONNX's Cast: `saturate` matters only for float8 types, and `round_mode` for E8M0."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype == E8M0:
        require(round_mode in _NUDGES, f"round_mode must be up, down or nearest: {round_mode!r}")
        return _cast_to_e8m0(saturate, round_mode)(x)
    if dtypes.is_float(dtype) and dtype not in _ROUNDINGS:
        return _cast_to_minifloat(dtype, saturate or dtypes.bits(dtype) < 8)(x)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtypes.bits(dtype) < 8:
        # ONNX leaves floats that are out of range undefined. Its reference makes them zero.
        whole, (low, high) = cast(x, INT32), dtypes.limits(dtype)
        x = functions.where((whole >= low) & (whole <= high), whole, 0)
    return _cast_to(dtype)(x)


def is_cast(x: Tensor) -> TypeGuard[Map]:
    """Whether `x` is a cast to any type but the floats of 8 bits and fewer."""
    return isinstance(x, Map) and x.function is _cast_to(x.dtype)


@cache
def _cast_to(dtype: DType) -> Function:
    def cast_size(size: Dim) -> Dim:
        return bool(size) if dtype == BOOL else size

    def cast_array(array: Any) -> Any:
        if dtypes.is_float(array.dtype) and dtypes.is_integer(dtype):
            low, high = dtypes.limits(dtype)
            whole = np.trunc(array.astype(FLOAT64))
            if not ((whole >= low) & (whole < high + 1)).all():
                return None  # Each processor has its own answer for those.
        return dtypes.convert(array, dtype)

    return _conversion(
        dtype,
        _ROUNDINGS.get(dtype, "{}"),
        arrays=cast_array,
        sizes=cast_size if dtype in (BOOL, INT32, INT64) else None,
    )


@cache
def _cast_to_minifloat(dtype: DType, saturate: bool) -> Function:
    info = dtypes.float_info(dtype)
    largest, step = float(info.max), float(info.smallest_subnormal)
    has_infinity = np.isinf(dtypes.convert(np.array(np.inf), dtype))
    beyond = largest if saturate else "infinity()" if has_infinity else "not_a_number()"
    rounding = f"round_minifloat({{}}, {info.nmant}u, {step}, {1 / step})"
    rounding = f"overflow_to({rounding}, {largest}, {beyond})"
    if dtype.name.endswith("uz"):
        rounding = f"without_negative_zero({rounding})"
    if info.bits < 8:
        rounding = f"without_nan({rounding})"

    def on_arrays(array: Any) -> Any:
        floats = array.astype(FLOAT32)
        return dtypes.convert(np.clip(floats, -largest, largest) if saturate else floats, dtype)

    return _conversion(dtype, rounding, arrays=on_arrays)


@cache
def _cast_to_e8m0(saturate: bool, round_mode: str) -> Function:
    return _conversion(E8M0, f"round_e8m0({{}}, {_NUDGES[round_mode]}u, {str(saturate).lower()})")


def _conversion(dtype: DType, rounding: str, **twins: Any) -> Function:
    kind = dtypes.kind(dtype)
    # NumPy rounds a float64 to float16 at once, and ml_dtypes to its types by way of float32.
    from_float64 = "f64_to_sticky_f32({0})" if dtype == FLOAT16 else _FROM_FLOAT64[kind]
    codes = map(rounding.format, (*_CONVERSIONS[kind], from_float64))
    kinds: dict[str, Any] = dict(zip(dtypes.KINDS, codes, strict=True))
    return Function(f"cast to {dtype}", **kinds, **twins, result=dtype)
