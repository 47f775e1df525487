"""`Array`: a tensor that stays on the GPU between runs."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from wgonnx.compiler.guards import Guards
from wgonnx.compiler.signature import Labels
from wgonnx.errors import InputError
from wgonnx.gpu.device import Buffer, Device, device_for, device_of
from wgonnx.gpu.queue import COPY_SRC, STORAGE
from wgonnx.runtime.context import Context
from wgonnx.runtime.executable import stored
from wgonnx.runtime.faults import FaultRecord
from wgonnx.runtime.target import target_of
from wgonnx.runtime.values import Lease, OnDevice, OnHost
from wgonnx.tensor import dim, dtypes
from wgonnx.tensor.dtypes import FLOAT32, FLOAT64, DType
from wgonnx.tensor.leaves import Input
from wgonnx.text import shape_text

if TYPE_CHECKING:
    from wgpu import GPUBuffer, GPUDevice


class Array:
    """A tensor on the device, which any session on that device takes as a feed.

    `Session.run(feeds, keep=...)` returns these, and `Array(data)` uploads one. It never changes
    value, and its memory is freed when it is dropped.
    """

    _device: Device
    _value: OnDevice
    _fault_records: tuple[FaultRecord, ...] = ()
    """The fault flags of the runs that led to it, which nobody may have looked at yet."""
    _rounded: Array | None = None
    """Of float64: the float32 copy whose buffer has been handed out."""

    def __init__(
        self, data: ArrayLike, dtype: DTypeLike | None = None, *, device: GPUDevice | None = None
    ) -> None:
        try:
            array = np.asarray(data, dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"the data cannot be read as an array: {error}") from None
        _require_numbers(array.dtype)
        self._device = device_for(device)
        with self._context() as context:
            self._value = context.transfers.resident(OnHost(array, (None,) * array.ndim))

    @classmethod
    def from_buffer(
        cls, buffer: GPUBuffer, shape: Iterable[int], dtype: DTypeLike = np.float32
    ) -> Self:
        """An Array over your buffer, with no copy. See `Array.buffer` for the layout.

        The buffer needs the usages STORAGE and COPY_SRC. wgonnx never writes to it. You may, and
        a run sees whatever you have submitted before it.
        """
        device = device_of(buffer)
        try:
            sizes, element = tuple(map(operator.index, shape)), np.dtype(dtype)
        except TypeError as error:
            raise InputError(f"{shape!r} and {dtype!r} are no shape and type: {error}") from None
        _require_numbers(element)
        if any(size < 0 for size in sizes):
            raise InputError(f"the shape {shape_text(sizes)} has a negative size")
        if ~buffer.usage & (STORAGE | COPY_SRC):
            raise InputError("the buffer must be created with the usages STORAGE and COPY_SRC")
        lease = Lease((Buffer(buffer, buffer.size),), halved=element == FLOAT64, shared=True)
        value = OnDevice(lease, element, sizes, (None,) * len(sizes))
        if buffer.size < value.bytes:
            raise InputError(
                f"{element} {shape_text(sizes)} takes {value.bytes:,} bytes on the device, "
                f"but the buffer has {buffer.size:,}"
            )
        return cls._of(device, value)

    @classmethod
    def _of(cls, device: Device, value: OnDevice, records: tuple[FaultRecord, ...] = ()) -> Self:
        array = cls.__new__(cls)
        array._device, array._value, array._fault_records = device, value, records
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def device(self) -> GPUDevice:
        return self._device.raw

    @property
    def buffer(self) -> GPUBuffer:
        """Its elements, in row-major order from offset 0, for your own shaders to read.

        Each takes one word: f32 for all floats, i32 or u32 for integers of up to 32 bits, and u32
        for bool. A 64-bit integer takes two, the low one first. The buffer may be longer than the
        data, and has the usages STORAGE and COPY_SRC. wgonnx never writes to it again.
        For float64 it is a rounded copy, and the Array keeps all its digits.
        """
        value = self._value
        if value.dtype == FLOAT64 and not value.lease.halved and value.bytes:
            if self._rounded is None:
                with self._context() as context:
                    value = _in_words(value, FLOAT32, context)
                self._rounded = self._of(self._device, value)
            return self._rounded.buffer
        if value.dtype != FLOAT64 and value.lease.halved and value.bytes:
            with self._context() as context:
                value = _in_words(value, value.dtype, context)
            self._value = value
        if value.lease.capacity is not None or len(value.lease.buffers) != 1:
            with self._context() as context:
                if value.bytes > (limit := self._device.limits["max-buffer-size"]):
                    raise InputError(f"{self} does not fit this device's {limit:,} bytes a buffer")
                value = value.held_by(context.transfers.copied(value, [value.bytes]))
            self._value = value  # Only now that the copy has been submitted.
        value.lease.detach()
        value.lease.shared = True
        return value.lease.buffers[0].raw

    def numpy(self) -> NDArray[Any]:
        """Wait for the GPU, and return a new array. Raises the error of a run that has failed."""
        with self._context() as context:
            context.faults.begin(context.recorder, self._fault_records)
            array: NDArray[Any] = context.transfers.download([self._leaf(self._value.labels)])[0]
            context.faults.check(context.recorder)
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an Array is on the GPU, so it cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"Array({self.dtype} {shape_text(self.shape)})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an Array lives on its GPU, and cannot be pickled: use its .numpy()")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _leaf(self, labels: Labels) -> OnDevice | OnHost:
        """As a plan takes it. Empty tensors never reach the device."""
        value = self._value
        if 0 in value.shape:
            return OnHost(np.empty(value.shape, value.dtype), labels)
        if value.lease.shared:
            self._device.require_usable(value.lease.buffers[0])
        return OnDevice(value.lease, value.dtype, value.shape, labels)

    @contextmanager
    def _context(self) -> Iterator[Context]:
        """One of its own, so that an Array neither waits for a session nor keeps one alive."""
        with self._device.in_use():
            context = Context.open(self._device, target_of(self._device))
            yield context
            context.recorder.submit()


def _in_words(value: OnDevice, dtype: DType, context: Context) -> OnDevice:
    """Floats with a word for each element. Its size is a symbol, so all share one pipeline."""
    guards, size = Guards(), math.prod(value.shape)
    shape = [guards.symbol("size", size) if size > 1 else size]
    with dim.consulting(guards):
        x = Input(shape, value.dtype, 0, halved=value.lease.halved).cast(dtype)
    return OnDevice(stored(x, context, value, guards=guards), dtype, value.shape, value.labels)


def _require_numbers(dtype: DType) -> None:
    if not dtypes.is_number(dtype):
        raise InputError(f"an Array holds numbers or bools, not {dtype} values")
