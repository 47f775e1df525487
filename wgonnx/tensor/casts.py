"""Conversions between element types."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgonnx.errors import UnsupportedError
from wgonnx.tensor import dtypes
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from wgonnx.tensor.elementwise import Function

# For each kind of result, the expression from f32, i32, u32, i64, u64 and bool.
_CONVERSIONS = {
    "f32": ("{0}", "f32({0})", "f32({0})", "i64_to_f32({0})", "u64_to_f32({0})", "f32({0})"),
    "i32": ("f32_to_i32({0})", "{0}", "i32({0})", "i32({0}.x)", "i32({0}.x)", "i32({0})"),
    "u32": ("f32_to_64({0}).x", "u32({0})", "{0}", "{0}.x", "{0}.x", "{0}"),
    "i64": ("f32_to_64({0})", "i32_to_64({0})", "vec2u({0}, 0u)", "{0}", "{0}", "vec2u({0}, 0u)"),
    "bool": (
        "u32((bitcast<u32>({0}) << 1u) != 0u)",
        *["u32({0} != 0)"] * 2,
        *["u32(any({0} != vec2u()))"] * 2,
        "{0}",
    ),
}
_CONVERSIONS["u64"] = _CONVERSIONS["i64"]

_ROUNDINGS = {FLOAT32: "{}", FLOAT64: "{}", FLOAT16: "round_f16({})", BFLOAT16: "round_bf16({})"}


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    dtype = np.dtype(dtype)
    return x if x.dtype == dtype else _cast_to(dtype)(x)


@cache
def _cast_to(dtype: DType) -> Function:
    codes = _CONVERSIONS[dtypes.kind(dtype)]
    if dtypes.is_float(dtype):
        if dtype not in _ROUNDINGS:
            raise UnsupportedError(f"cannot cast to {dtype}")
        codes = tuple(_ROUNDINGS[dtype].format(code) for code in codes)

    def keep(size: Any) -> Any:
        return size

    sizes: Any = bool if dtype == BOOL else keep if dtypes.kind(dtype)[0] == "i" else None
    kinds: dict[str, Any] = dict(zip(dtypes.KINDS, codes, strict=True))
    return Function(
        f"cast to {dtype}",
        **kinds,
        host=lambda array: dtypes.convert(array, dtype),
        sizes=sizes if dtype == BOOL or dtypes.bits(dtype) >= 32 else None,
        result=dtype,
    )
