"""ONNX Runtime's `OrtValue`. Any device but 'cpu' means our adapter."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper

from wgonnx.array import Array
from wgonnx.capi.families import of_both
from wgonnx.errors import InputError, UnsupportedError
from wgonnx.tensor import dtypes
from wgonnx.tensor.dtypes import DType
from wgonnx.text import shape_text

ElementType = DTypeLike | int
"""NumPy's type, or ONNX's number for it."""

_DLPACK_HOST = (1, 0)


class OrtValue:
    """A NumPy array, an `Array` on the GPU, a list of either, or None."""

    def __init__(self, data: Any) -> None:
        self._data = data

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """On the host it shares the array's memory, if that is contiguous."""
        return cls(np.asarray(numpy_obj, order="C") if is_host(device_type) else Array(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        """The array's bits, read as another type of the same width."""
        dtype = _of_whole_bytes(_dtype(onnx_element_type))
        if dtype.itemsize != data.itemsize:
            raise misuse(f"the bits of {data.dtype} values cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> Self:
        """Filled with zeros."""
        zeros = np.zeros(_shape(shape), _dtype(element_type))
        return cls.ortvalue_from_numpy(zeros, memory_info.name if memory_info else device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        """Over the memory of a tensor on the host, or of its capsule."""
        try:
            capsule = data.__dlpack__() if hasattr(data, "__dlpack__") else data
            array = np.from_dlpack(_Capsule(capsule))
        except (BufferError, RuntimeError, ValueError) as error:
            raise misuse(f"DLPack works on the host, with NumPy's types: {error}") from None
        if not array.flags.c_contiguous:
            raise misuse("a tensor that is shared through DLPack must be contiguous")
        # NumPy makes it read-only, but a run may have to write to it.
        return cls._at(array.ctypes.data, array.dtype, array.shape, owner=array)

    @classmethod
    def _at(
        cls, pointer: int, element_type: ElementType, shape: Sequence[int], owner: object = None
    ) -> Self:
        """Over the caller's memory on the host. It keeps that memory's `owner` alive."""
        dtype, sizes = _of_whole_bytes(_dtype(element_type)), _shape(shape)
        if not (size := math.prod(sizes) * dtype.itemsize):
            return cls(np.empty(sizes, dtype))
        if not pointer or pointer < 0:
            raise misuse(f"{pointer!r} is no pointer to {dtype} {shape_text(sizes)}")
        memory: Any = (ctypes.c_byte * size).from_address(pointer)
        memory.owner = owner
        return cls(np.ndarray(sizes, dtype, memory))

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self._tensor)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """A value on the GPU gives a copy on the host."""
        if options.get("copy") is False and not is_host(self.device_name()):
            raise BufferError("a value on the GPU cannot be read without a copy")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Take the elements of a tensor of the same type and size."""
        old, new = self._tensor, data._tensor if isinstance(data, OrtValue) else np.asarray(data)
        if new.dtype != old.dtype or math.prod(new.shape) != math.prod(old.shape):
            raise misuse(f"cannot update a value of {described(old)} with {described(new)}")
        if not isinstance(old, Array):
            old[...] = np.asarray(new).reshape(old.shape)
        elif isinstance(new, Array) and new.shape == old.shape:
            self._data = new  # An Array never changes, so it can be shared.
        else:
            self._data = Array(np.asarray(new).reshape(old.shape))

    def data_ptr(self) -> int:
        if isinstance(self._tensor, Array):
            raise no_gpu_pointers()
        _of_whole_bytes(self._tensor.dtype)
        return self._tensor.ctypes.data

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def element_type(self) -> int:
        tensor = self._data[0] if self.is_tensor_sequence() and self._data else self._tensor
        return helper.np_dtype_to_tensor_dtype(tensor.dtype)

    def data_type(self) -> str:
        tensor = f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"
        return f"seq({tensor})" if self.is_tensor_sequence() else tensor

    def tensor_size_in_bytes(self) -> int:
        return -(-math.prod(self._tensor.shape) * dtypes.bits(self._tensor.dtype) // 8)

    def device_name(self) -> str:
        return "webgpu" if isinstance(self._data, Array) else "cpu"

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | Array)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list) and not any(isinstance(x, dict) for x in self._data)

    def is_sparse_tensor(self) -> bool:
        return False

    @property
    def _tensor(self) -> NDArray[Any] | Array:
        if not isinstance(self._data, np.ndarray | Array):
            raise misuse(f"this OrtValue holds no tensor, but a {type(self._data).__name__}")
        return self._data


class _Capsule:
    """NumPy takes a DLPack capsule only from an object that offers it."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise misuse(f"cannot copy {len(src)} values into {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def is_host(device_type: str) -> bool:
    return device_type.lower() == "cpu"


def described(tensor: NDArray[Any] | Array) -> str:
    return f"{dtypes.name(tensor.dtype)} {shape_text(tensor.shape)}"


def misuse(fault: str, *kinds: type[Exception]) -> Exception:
    """ONNX Runtime's values and bindings raise RuntimeError."""
    return of_both(InputError(fault), "InvalidArgument", RuntimeError, *kinds)


def no_gpu_pointers() -> Exception:
    fault = "WebGPU has no pointers to GPU memory: bind an OrtValue, or a pointer on the 'cpu'"
    return of_both(UnsupportedError(fault), "Fail", RuntimeError)


def _dtype(element_type: ElementType) -> DType:
    try:
        if isinstance(element_type, int):
            dtype = np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
        else:
            dtype = np.dtype(element_type)
    except (KeyError, TypeError):
        raise misuse(f"{element_type!r} is no element type of NumPy or ONNX") from None
    if not dtypes.is_number(dtype):
        raise misuse(f"such a value holds numbers or bools, not {dtypes.name(dtype)} values")
    return dtype


def _of_whole_bytes(dtype: DType) -> DType:
    """ONNX Runtime packs narrower types, and NumPy does not."""
    if not dtypes.is_number(dtype) or dtypes.bits(dtype) % 8:
        raise misuse(f"{dtypes.name(dtype)} values cannot be shared as memory: pass an array")
    return dtype


def _shape(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if min(sizes, default=0) < 0:
        raise misuse(f"the shape {shape_text(sizes)} has a negative size")
    return sizes
