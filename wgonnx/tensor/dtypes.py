"""Element types: NumPy's names for them, and how a shader holds each.

Every element takes one 32-bit word on the device, or two if it has 64 bits. Narrower floats
are computed as float32. Only float16 tensors, and large weights of narrow types, are packed.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, TypeAlias, get_args

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from wgonnx.errors import ModelError, UnsupportedError, require
from wgonnx.tensor import dim
from wgonnx.tensor.dim import Dim

DType: TypeAlias = np.dtype[Any]
Kind = Literal["f32", "i32", "u32", "i64", "u64", "bool", "f64"]
KINDS: tuple[Kind, ...] = get_args(Kind)

BOOL, STRING = np.dtype(bool), np.dtype(object)
FLOAT16, FLOAT32, FLOAT64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INT8, INT32, INT64 = np.dtype("int8"), np.dtype("int32"), np.dtype("int64")
UINT8, UINT32, UINT64 = np.dtype("uint8"), np.dtype("uint32"), np.dtype("uint64")
SEQUENCE = np.dtype([("sequence", object)])
"""Marks a sequence whose items a trace does not see."""

float_info: Any = ml_dtypes.finfo
_iinfo: Any = ml_dtypes.iinfo

_WGSL = {"bool": "u32", "i64": "vec2u", "u64": "vec2u", "f64": "vec2u"}
_DEVICE: dict[Kind, DType] = {
    "f32": FLOAT32,
    "i32": INT32,
    "u32": UINT32,
    "i64": INT64,
    "u64": UINT64,
    "bool": UINT32,
    "f64": FLOAT64,
}


def from_onnx(code: Any) -> DType:
    """The dtype for a number of ONNX's TensorProto.DataType."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, TypeError):
        raise ModelError(f"{code!r} is not an ONNX element type") from None


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def is_whole(dtype: DType) -> bool:
    return dtype == BOOL or is_integer(dtype)


def is_number(dtype: DType) -> bool:
    return is_whole(dtype) or is_float(dtype)


@cache
def bits(dtype: DType) -> int:
    if is_float(dtype):
        return int(float_info(dtype).bits)
    return int(_iinfo(dtype).bits) if is_integer(dtype) else 8 * dtype.itemsize


@cache
def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value of this type."""
    require(is_number(dtype), f"it takes numbers, not {name(dtype)} values")
    if is_float(dtype):
        floats = float_info(dtype)
        return float(floats.min), float(floats.max)
    if dtype == BOOL:
        return 0, 1
    integers = _iinfo(dtype)
    return int(integers.min), int(integers.max)


@cache
def kind(dtype: DType) -> Kind:
    """The arithmetic that a shader uses for this type."""
    if is_float(dtype):
        return "f64" if dtype == FLOAT64 else "f32"
    if dtype == BOOL:
        return "bool"
    if not is_integer(dtype):
        raise UnsupportedError(f"the GPU cannot compute with {name(dtype)} tensors")
    if dtype.name.startswith("u"):
        return "u64" if bits(dtype) == 64 else "u32"
    return "i64" if bits(dtype) == 64 else "i32"


def wgsl(dtype: DType) -> str:
    """The type of one element in a shader. One of 64 bits is (low word, high word)."""
    return _WGSL.get(kind(dtype), kind(dtype))


@cache
def on_device(dtype: DType) -> DType:
    """The type whose bytes a buffer holds."""
    return _DEVICE[kind(dtype)]


def working(dtype: DType) -> DType:
    """The float type in which an op does its sums and ratios of such values."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def fills_quads(dtype: DType, count: Dim) -> bool:
    """Whether so many elements can always be moved as vec4s."""
    return dim.multiple_of(count, 4) and on_device(dtype).itemsize == 4


def packed_bits(dtype: DType) -> int | None:
    """The width at which a large weight of this type is stored, if it is below a word."""
    packs = dtype in (FLOAT16, BFLOAT16) or (is_integer(dtype) and bits(dtype) < 32)
    return bits(dtype) if packs else None


def map_of(values: DType) -> DType:
    """The type of dicts on the host. A vector of them is ONNX's sequence of maps."""
    return np.dtype([(f"map to {values}", object)])


def map_values(dtype: DType) -> DType | None:
    """The type of a map's values, or None if this is no map."""
    kind, _, values = name(dtype).partition(" to ")
    return np.dtype(values) if kind == "map" else None


def name(dtype: DType) -> str:
    return dtype.names[0] if dtype.names else "string" if dtype == STRING else dtype.name


def convert(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """A C-contiguous array of this type; the same one if it is so already."""
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    with np.errstate(all="ignore"):
        return array.astype(dtype, order="C")


def wrapped(integers: Iterable[int], dtype: DTypeLike) -> NDArray[Any]:
    """Python's unbounded integers as a vector of this type, wrapping around as a shader would."""
    words = np.array([int(value) % 2**64 for value in integers], np.uint64)
    return convert(words.view(np.int64), dtype)
