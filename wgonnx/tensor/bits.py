"""Reads the bits of one element type as another.

A shader holds the narrow floats as float32, so their bits are worked out from their values.
"""

from __future__ import annotations

import numpy as np

from wgonnx.tensor import dtypes, functions, maths
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT32, UINT64, DType
from wgonnx.tensor.elementwise import Function
from wgonnx.tensor.functions import where
from wgonnx.tensor.leaves import constant

_word_of = Function("bits", "bitcast<u32>({0})", result=UINT32)
_words_of = Function("bits", f64="{0}", result=UINT64)

_DECODERS = {
    FLOAT64: Function("from bits", u64="{0}", result=FLOAT64),
    FLOAT32: Function("from bits", u32="bitcast<f32>({0})", result=FLOAT32),
    BFLOAT16: Function("from bits", u32="bitcast<f32>({0} << 16u)", result=BFLOAT16),
    FLOAT16: Function("from bits", u32="unpack2x16float({0}).x", result=FLOAT16),
}


def reinterpret(x: Tensor, dtype: DType) -> Tensor:
    """The same bits as another type of the same width."""
    if x.dtype == dtype:
        return x
    if x.constant and x.elements is not None and dtypes.bits(dtype) >= 8 and dtype != dtypes.BOOL:
        return constant(x.elements.view(dtype))
    return from_bits(_bits_of(x) if dtypes.is_float(x.dtype) else x, dtype)


def from_bits(codes: Tensor, dtype: DType) -> Tensor:
    """The elements whose bits are the low bits of these integers."""
    if not dtypes.is_float(dtype):
        return codes.cast(dtype)
    if dtype in _DECODERS:
        return _DECODERS[dtype](codes.cast(UINT64 if dtype == FLOAT64 else UINT32))
    return _every_value(dtype).take(0, codes.cast(dtypes.INT32) & (2 ** dtypes.bits(dtype) - 1))


def _every_value(dtype: DType) -> Tensor:
    return constant(np.arange(2 ** dtypes.bits(dtype), dtype=np.uint8).view(dtype))


def _bits_of(x: Tensor) -> Tensor:
    if x.dtype == FLOAT64:
        return _words_of(x)
    dtype, info = x.dtype, dtypes.float_info(x.dtype)
    if dtype in (FLOAT16, BFLOAT16):
        x = x.cast(FLOAT32).cast(dtype)  # Arithmetic has left more bits than the type has.
    word, dropped = _word_of(x), 23 - info.nmant
    if info.nexp == 8:
        return maths.shift_right(word, dropped)
    size = functions.absolute(x.cast(FLOAT32))
    normal = maths.shift_right(word & 0x7FFFFFFF, dropped) - ((126 + info.minexp) << info.nmant)
    subnormal = (size * (1 / float(info.smallest_subnormal))).cast(UINT32)
    codes = where(size < float(info.smallest_normal), subnormal, normal)
    infinite, nan = dtypes.convert(np.array([np.inf, np.nan]), dtype).view(f"u{dtype.itemsize}")
    codes = where(maths.is_nan(x), int(nan), where(maths.is_infinite(x), int(infinite), codes))
    return codes | maths.shift_left(maths.shift_right(word, 31), info.bits - 1)
