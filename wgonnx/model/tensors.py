"""Turns the ways in which ONNX stores a tensor into a Weight, checking its size on the way."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from wgonnx.errors import ModelError, UnsupportedError, require
from wgonnx.model.graph import Weight
from wgonnx.model.limits import check_shape
from wgonnx.model.storage import Span

# By name, because older releases of onnx lack some of these types.
_PACKED_BITS = {
    "INT2": 2,
    "UINT2": 2,
    "INT4": 4,
    "UINT4": 4,
    "FLOAT4E2M1": 4,
    "FLOAT6E2M3": 6,
    "FLOAT6E3M2": 6,
}


@cache
def numpy_dtype(element_type: int) -> np.dtype[Any]:
    """The NumPy type for one of ONNX's element type codes."""
    require(element_type != TensorProto.UNDEFINED, "its element type is undefined")
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise UnsupportedError(f"its element type, number {element_type}, is unknown") from None


def byte_size(tensor: TensorProto) -> int:
    """How many bytes of raw data the tensor's type and shape call for."""
    shape = tensor.dims[:]
    check_shape(shape)
    return _bytes_for(math.prod(shape) * _bits(tensor.data_type))


def raw_weight(tensor: TensorProto, payload: Span) -> Weight:
    """A tensor whose elements lie back to back, little-endian, in `payload`."""
    dtype, shape = numpy_dtype(tensor.data_type), tuple(tensor.dims[:])
    require(not dtype.hasobject, "strings cannot be stored as raw data")
    needed = byte_size(tensor)
    if payload.length != needed:
        raise ModelError(
            f"{dtype} {list(shape)} takes {needed:,} bytes, but it has {payload.length:,}"
        )
    bits = _bits(tensor.data_type)
    row = math.prod(shape[1:])

    def elements(start: int, stop: int) -> NDArray[Any]:
        # Any eight elements fill a whole number of bytes, so start on a multiple of eight.
        skip = start % 8 if bits < 8 else 0
        fetched = payload.read((start - skip) * bits // 8, _bytes_for(stop * bits))
        data = np.frombuffer(fetched, np.uint8)
        if bits < 8:
            data = _unpack(data, bits)[skip : skip + stop - start]
        return data != 0 if dtype == np.bool_ else data.view(dtype)

    def read_rows(start: int, stop: int) -> NDArray[Any]:
        return elements(start * row, stop * row).reshape(stop - start, *shape[1:])

    def read_runs(starts: range, count: int) -> NDArray[Any]:
        size = dtype.itemsize
        offsets = range(starts.start * size, starts.stop * size, starts.step * size)
        return np.frombuffer(payload.read_runs(offsets, count * size), dtype)

    runs = read_runs if bits >= 8 and dtype != np.bool_ else None
    return Weight(
        dtype, shape, lambda: elements(0, math.prod(shape)).reshape(shape), read_rows, runs
    )


def typed_weight(tensor: TensorProto) -> Weight:
    """A tensor whose elements are listed in a field such as `int64_data`."""
    dtype, shape = numpy_dtype(tensor.data_type), tuple(tensor.dims[:])
    check_shape(shape)
    try:
        if dtype.hasobject:
            # NumPy's own string type, which onnx goes through, drops trailing NULs.
            array = np.array([item.decode() for item in tensor.string_data], dtype).reshape(shape)
        else:
            array = numpy_helper.to_array(tensor)
    except UnicodeDecodeError:
        raise ModelError("it holds a string that is not UTF-8") from None
    except ValueError:
        field = helper.tensor_dtype_to_field(tensor.data_type)
        count = len(getattr(tensor, field))
        raise ModelError(f"{dtype} {list(shape)} does not fit its {count} values") from None
    array.flags.writeable = False
    return Weight.of(array)


def sparse_weight(values: Weight, indices: Weight, shape: tuple[int, ...]) -> Weight:
    """A tensor that is zero except at `indices`. It is made dense only when it is read."""
    check_shape(shape)
    require(len(values.shape) == 1, "its sparse values are not a list")
    require(indices.dtype.kind == "i", f"its sparse indices are {indices.dtype}, not integers")
    places = _flat_places(indices.read().astype(np.int64), values.shape[0], shape)
    row = math.prod(shape[1:])

    def elements(start: int, stop: int) -> NDArray[Any]:
        dense = np.zeros(stop - start, values.dtype)
        if values.dtype.hasobject:
            dense[:] = ""
        inside = (start <= places) & (places < stop)
        dense[places[inside] - start] = values.read()[inside]
        return dense

    def read_rows(start: int, stop: int) -> NDArray[Any]:
        return elements(start * row, stop * row).reshape(stop - start, *shape[1:])

    return Weight(
        values.dtype, shape, lambda: elements(0, math.prod(shape)).reshape(shape), read_rows
    )


def _flat_places(indices: NDArray[Any], count: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Sparse indices are either flat already, or one row of coordinates for each value."""
    if indices.shape == (count,):
        indices, shape = indices[:, None], (math.prod(shape),)
    require(indices.shape == (count, len(shape)), "its sparse indices do not match its values")
    require(((indices >= 0) & (indices < shape)).all(), "a sparse index is out of range")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.asarray(indices @ np.array(strides, np.int64))


@cache
def _bits(element_type: int) -> int:
    whole_bytes = numpy_dtype(element_type).itemsize
    return _PACKED_BITS.get(TensorProto.DataType.Name(element_type), 8 * whole_bytes)


def _bytes_for(bits: int) -> int:
    return (bits + 7) // 8


def _unpack(data: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """Give each element a byte of its own. Elements are packed from the lowest bit up."""
    if 8 % bits == 0:
        mask = np.uint8(2**bits - 1)
        return np.stack([data >> shift & mask for shift in range(0, 8, bits)], axis=1).ravel()
    stream = np.unpackbits(data, bitorder="little", count=data.size * 8 // bits * bits)
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").ravel()
