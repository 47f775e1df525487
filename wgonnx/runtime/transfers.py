"""Moves tensors to the device, within it and back. A large one lies in several buffers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.compiler.signature import Fixed
from wgonnx.compiler.stages import Options
from wgonnx.gpu.device import Buffer
from wgonnx.gpu.recorder import Recorder
from wgonnx.runtime.faults import FaultTracker
from wgonnx.runtime.values import Bundle, Capacity, Datum, Gaps, Lease, OnDevice, OnHost
from wgonnx.tensor import dtypes
from wgonnx.tensor.boxes import arranged
from wgonnx.wgsl.storage import packed_words

POISON = 0x7FC00BAD


class Transfers:
    def __init__(self, recorder: Recorder, faults: FaultTracker, options: Options) -> None:
        self._recorder, self._faults = recorder, faults
        self._part_bytes, self._poisons = options.target.max_binding_bytes, options.poison

    def buffers(self, sizes: Iterable[int]) -> tuple[Buffer, ...]:
        return tuple(map(self._recorder.device.buffer, sizes))

    def split(self, size: int) -> list[int]:
        """The sizes of the buffers that hold so many bytes."""
        part = self._part_bytes
        return [min(part, size - start) for start in range(0, size, part)]

    def poison(self, buffers: Iterable[Buffer]) -> None:
        """Fill buffers with poison, if that is asked for."""
        for buffer in buffers if self._poisons else ():
            self._recorder.write(buffer, np.full(buffer.size // 4, POISON, np.uint32))

    def upload(self, buffers: Sequence[Buffer], data: NDArray[Any], offset: int = 0) -> None:
        raw = data.reshape(-1).view(np.uint8)
        if 0 < raw.size <= self._part_bytes - offset:
            self._recorder.write(buffers[0], raw, offset)
            return
        # A scratch buffer may be larger than its part.
        for buffer, start, length in _spans(buffers, offset, raw.size, self._part_bytes):
            self._recorder.write(buffer, raw[:length], start)
            raw = raw[length:]

    def copy(
        self,
        sources: Sequence[Buffer],
        targets: Sequence[Buffer],
        offset: int,
        size: int,
        first: int = 0,
    ) -> None:
        """Copy `size` bytes from `first` in one tensor's buffers to `offset` in another's."""
        if first + size <= sources[0].size and offset + size <= targets[0].size:
            self._recorder.copy(sources[0], first, targets[0], offset, size)
            return
        for source, done, length in _spans(sources, first, size):
            for target, start, count in _spans(targets, offset, length):
                self._recorder.copy(source, done, target, start, count)
                done += count
            offset += length

    def copied(self, value: OnDevice, sizes: Sequence[int]) -> Lease:
        """The value in new buffers of these sizes, with no gaps."""
        runs = spare.gaps.runs if (spare := value.lease.capacity) else 1
        length = value.bytes // runs
        return Lease(self._runs(value, sizes, runs, 0, length, length), halved=value.lease.halved)

    def _runs(
        self, value: OnDevice, sizes: Sequence[int], runs: int, begin: int, end: int, pitch: int
    ) -> tuple[Buffer, ...]:
        """New buffers, in which these bytes of each run hold how that run of the value begins."""
        old, buffers = value.lease, self.buffers(sizes)
        if old.capacity and old.capacity.gaps.runs != runs:
            old = self.copied(value, self.split(value.bytes))
        old_pitch = old.capacity.gaps.pitch if old.capacity else value.bytes // runs
        first, last = old.span or (0, old_pitch)
        if last - first >= end - begin:  # Otherwise the zeros of new buffers are wanted.
            self.poison(buffers)
        length = min(last - first, end - begin)
        for run in range(runs if length else 0):
            self.copy(old.buffers, buffers, run * pitch + begin, length, run * old_pitch + first)
        return buffers

    def plain(self, value: OnDevice) -> Lease:
        """The value as shaders expect it: with no gaps, and split where this target splits."""
        lease, size = value.lease, value.bytes
        # Shaders may load a whole vec4.
        is_whole = size <= self._part_bytes and size <= lease.buffers[0].size // 16 * 16
        if lease.capacity is None and (is_whole or _are_split_as(lease.buffers, self.split(size))):
            return lease
        return self.copied(value, self.split(size))

    def extend(
        self, value: OnDevice, runs: int, begin: int, start: int, shown: int, stop: int, pitch: int
    ) -> Lease:
        """Buffers that hold the value, and in which a plan may go on with it: see `Append`."""
        old, gaps = value.lease, (runs, pitch, self._part_bytes)
        buffers, spare = old.buffers, old.capacity
        fits = spare and spare.gaps == gaps and old.span == (begin, start)
        if not (spare and fits and spare.claim(start, stop)):
            buffers = self._runs(value, self.split(runs * pitch), runs, begin, start, pitch)
            spare = Capacity(Gaps(*gaps), stop)
        return Lease(buffers, spare, halved=old.halved, span=(shown, stop))

    def resident(self, leaf: OnHost | OnDevice | Fixed) -> OnDevice:
        """The value in buffers that the user cannot write to."""
        if isinstance(leaf, OnDevice):
            if not leaf.lease.shared:
                return leaf
            return leaf.held_by(self.copied(leaf, self.split(leaf.bytes)))
        array = _known(leaf)
        if halved := array.dtype == dtypes.FLOAT16:
            data = packed_words(array, 16)
        else:
            data = dtypes.convert(array, dtypes.on_device(array.dtype))
        lease = Lease(self.buffers(self.split(data.nbytes)), halved=halved)
        self.upload(lease.buffers, data)
        return OnDevice(lease, array.dtype, array.shape, (None,) * array.ndim)

    def download(self, data: list[Datum]) -> list[Any]:
        """The same values as new arrays, after a single wait for the GPU."""
        requests: list[tuple[Buffer, NDArray[np.uint8]]] = []

        pending = [self._request(datum, requests) for datum in data]
        if requests:
            self._faults.read(self._recorder, requests)
        return [_delivered(item) for item in pending]

    def _request(self, x: Datum, requests: list[tuple[Buffer, NDArray[np.uint8]]]) -> Any:
        """For each tensor, the array that it is to be read into, and its type."""
        if isinstance(x, OnDevice):
            array, raw = _landing(x)
            buffers = (self.plain(x) if x.lease.capacity else x.lease).buffers
            for buffer in buffers:
                requests.append((buffer, raw[: buffer.size]))
                raw = raw[buffer.size :]
            return array, x.dtype
        if isinstance(x, OnHost | Fixed):
            known = _known(x)
            return np.array(known, order="C"), known.dtype
        items = x.items if isinstance(x, Bundle) else x
        return None if items is None else [self._request(item, requests) for item in items]


def _spans(
    buffers: Sequence[Buffer], offset: int, size: int, part: int | None = None
) -> Iterator[tuple[Buffer, int, int]]:
    """A range of a tensor's bytes, buffer by buffer: which one, where in it, how many."""
    for buffer in buffers:
        held = part or buffer.size
        if (length := min(size, held - offset)) > 0:
            yield buffer, offset, length
            size -= length
        offset = max(0, offset - held)


def _are_split_as(buffers: Sequence[Buffer], sizes: Sequence[int]) -> bool:
    *whole, last = sizes
    if len(buffers) < len(sizes) or any(b.size != n for b, n in zip(buffers, whole, strict=False)):
        return False
    return buffers[len(whole)].size // 16 * 16 >= last


def _landing(value: OnDevice) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """An array to read the value into, and its bytes, which are read in whole words."""
    if not value.lease.halved:
        array = np.empty(value.shape, dtypes.on_device(value.dtype))
        return array, array.reshape(-1).view(np.uint8)
    held = dtypes.FLOAT32 if value.dtype == dtypes.FLOAT64 else value.dtype
    halves = np.empty(value.bytes // held.itemsize, held)
    return halves[: math.prod(value.shape)].reshape(value.shape), halves.view(np.uint8)


def _delivered(pending: Any) -> Any:
    """A map is a dict, and a vector of maps is a list of them."""
    if type(pending) is not tuple:
        return pending and list(map(_delivered, pending))
    array, dtype = pending
    if dtype.names:
        return array[dtype.names[0]].tolist()
    return array if array.dtype == dtype else dtypes.convert(array, dtype)


def _known(leaf: OnHost | Fixed) -> NDArray[Any]:
    return leaf.array if isinstance(leaf, OnHost) else arranged(leaf.tensor)
