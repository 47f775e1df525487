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
from wgonnx.runtime.values import Capacity, Datum, Lease, OnDevice, OnHost, unbundled
from wgonnx.tensor import dtypes
from wgonnx.tensor.boxes import arranged
from wgonnx.tensor.sequences import map_leaves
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
        for source, done, length in _spans(sources, first, size):
            for target, start, count in _spans(targets, offset, length):
                self._recorder.copy(source, done, target, start, count)
                done += count
            offset += length

    def copied(self, value: OnDevice, sizes: Sequence[int], spare: Capacity | None = None) -> Lease:
        """The value in new buffers of these sizes, with this spare capacity or none."""
        old, buffers = value.lease, self.buffers(sizes)
        self.poison(buffers)
        runs = layout.runs if (layout := spare or old.capacity) else 1
        if old.capacity and old.capacity.runs != runs:
            old = self.copied(value, self.split(value.bytes))
        length = value.bytes // runs
        source_pitch, pitch = (c.pitch if c else length for c in (old.capacity, spare))
        for run in range(runs):
            self.copy(old.buffers, buffers, run * pitch, length, run * source_pitch)
        return Lease(buffers, spare, halved=old.halved)

    def plain(self, value: OnDevice) -> Lease:
        """The value as shaders expect it: with no gaps, and split where this target splits."""
        lease, sizes = value.lease, self.split(value.bytes)
        if lease.capacity is None and _are_split_as(lease.buffers, sizes):
            return lease
        return self.copied(value, sizes)

    def extend(self, value: OnDevice, runs: int, filled: int, pitch: int) -> Lease:
        """Buffers that hold the value, and in which a plan may fill each run up to `filled`."""
        spare, sizes = value.lease.capacity, self.split(runs * pitch)
        alike = spare and (spare.runs, spare.pitch) == (runs, pitch)
        alike = alike and _are_split_as(value.lease.buffers, sizes)
        if spare and alike and spare.claim(value.bytes // runs, filled):
            return value.lease
        return self.copied(value, sizes, Capacity(runs, filled, pitch))

    def resident(self, leaf: OnHost | OnDevice | Fixed) -> OnDevice:
        """The value in buffers that the user cannot write to."""
        if isinstance(leaf, OnDevice):
            if not any(buffer.shared for buffer in leaf.lease.buffers):
                return leaf
            lease = self.copied(leaf, self.split(leaf.bytes))
            return OnDevice(lease, leaf.dtype, leaf.shape, leaf.labels)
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
        requests: list[tuple[Buffer, NDArray[Any]]] = []

        def request(leaf: OnHost | OnDevice | Fixed) -> tuple[NDArray[Any], dtypes.DType]:
            if isinstance(leaf, OnDevice):
                array, raw = _landing(leaf)
                lease = self.plain(leaf) if leaf.lease.capacity else leaf.lease
                for buffer, _, length in _spans(lease.buffers, 0, raw.size):
                    requests.append((buffer, raw[:length]))
                    raw = raw[length:]
                return array, leaf.dtype
            known = _known(leaf)
            return np.array(known, order="C"), known.dtype

        pending = map_leaves(request, unbundled(data))
        if requests:
            self._faults.read(self._recorder, requests)
        return list(map_leaves(lambda pair: _delivered(*pair), pending))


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
    return buffers[len(whole)].size // 16 * 16 >= last  # Shaders may load a whole vec4.


def _landing(value: OnDevice) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """An array to read the value into, and its bytes, which are read in whole words."""
    if not value.lease.halved:
        array = np.empty(value.shape, dtypes.on_device(value.dtype))
        return array, array.reshape(-1).view(np.uint8)
    halves = np.empty(value.bytes // 2, value.dtype)
    return halves[: math.prod(value.shape)].reshape(value.shape), halves.view(np.uint8)


def _delivered(array: NDArray[Any], dtype: dtypes.DType) -> Any:
    """A map is a dict, and a vector of maps is a list of them."""
    return array[dtype.names[0]].tolist() if dtype.names else dtypes.convert(array, dtype)


def _known(leaf: OnHost | Fixed) -> NDArray[Any]:
    return leaf.array if isinstance(leaf, OnHost) else arranged(leaf.tensor)
