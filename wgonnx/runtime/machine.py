"""What a session owns on its device: weights, scratch buffers, and a stream of commands."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError
from wgonnx.gpu.adapters import is_software
from wgonnx.gpu.device import Buffer, Device
from wgonnx.gpu.recorder import Recorder
from wgonnx.runtime.choices import Choices
from wgonnx.runtime.values import (
    Datum,
    Fixed,
    Lease,
    OnDevice,
    OnHost,
    Room,
    map_leaves,
    unbundled,
)
from wgonnx.runtime.weights import arranged, pieces
from wgonnx.tensor import Target, Tensor, dtypes
from wgonnx.tensor.core import fingerprint
from wgonnx.tensor.views import is_arrangement
from wgonnx.wgsl.storage import Storage, packed_words

MAX_BINDINGS = 16
"""Fusing more buffers than this into one shader gains nothing, and Metal has few more."""
MIN_SCRATCH_BYTES = 64 << 10
"""Buffers are never smaller, so that a short sequence can grow for a while without new ones."""
MAX_VERDICTS = 1024
"""After so many runs in a chain that nobody has read from, we wait and look for faults."""
POISON = 0x7FC00BAD
FAULT = np.dtype([("raised", "u4"), ("number", "u4"), ("has_value", "u4"), ("value", "i8")])
"""What a shader writes to the fault flag: see wgsl/bindings.py."""


def target_of(device: Device) -> Target:
    limits = device.limits
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 30)
    family = os.environ.get("WGONNX_KERNELS") or ("cpu" if is_software(device.info) else "gpu")
    return Target(
        family=family,
        caps_loops=is_software(device.info),
        adapter=device.description,
        features=device.features,
        max_bindings=min(limits["max-storage-buffers-per-shader-stage"], MAX_BINDINGS),
        max_binding_bytes=largest // 256 * 256,
        chooser=Choices(device, family).choose,
    )


@dataclass(eq=False)
class Verdict:
    """The fault flag as a run left it, where that run did not wait to see it."""

    flag: Buffer | None
    """None once it has been seen to be down."""
    faults: dict[str, int]


class Machine:
    def __init__(self, device: Device, target: Target) -> None:
        self.device, self.target = device, target
        self.recorder = Recorder(device)
        self.poison = os.environ.get("WGONNX_POISON") == "1"
        """Whether to fill buffers with NaN bits before use, to expose reads of stale memory."""
        self.runs = 0
        """How many of the session's runs have begun."""
        self.fault_flag = device.buffer(FAULT.itemsize)
        self.may_fault = False
        """Whether a shader that can raise the flag has run since it was last seen to be down."""
        self._faults: dict[str, int] = {}
        self._verdicts: list[Verdict] = []
        # Plans hold these. When the last plan that uses one is dropped, so is its memory.
        self._weights: WeakValueDictionary[Hashable, Lease] = WeakValueDictionary()
        self._scratch: WeakSet[Buffer] = WeakSet()

    def fault_number(self, message: str) -> int:
        return self._faults.setdefault(message, len(self._faults) + 1)

    def reset(self, verdicts: Iterable[Verdict] = ()) -> None:
        """Forget what an earlier run may have left undone. `verdicts` are those of the feeds."""
        self.runs += 1
        self._verdicts = [verdict for verdict in verdicts if verdict.flag]
        self.recorder.discard()
        if self.may_fault:
            self.recorder.clear(self.fault_flag)
            self.recorder.submit()
            self.may_fault = False

    def scratch(self, sizes: Sequence[int]) -> list[Buffer]:
        """Different buffers of at least these sizes. Plans take turns, so they share them."""
        free = sorted(self._scratch, key=lambda buffer: buffer.size)
        buffers = []
        for size in sizes:
            buffer = next((buffer for buffer in free if buffer.size >= size), None)
            if buffer is None:
                self._scratch.add(buffer := self.device.buffer(max(size, MIN_SCRATCH_BYTES)))
            else:
                free.remove(buffer)
            buffers.append(buffer)
        return buffers

    def weight(
        self, storage: Storage, compute: Callable[[Tensor], Lease], advance: Callable[[int], None]
    ) -> Lease:
        """The buffers of a constant, which is uploaded or computed the first time."""
        key, size, done = fingerprint(storage.tensor), int(storage.bytes), 0
        if (lease := self._weights.get(key)) is None:
            if is_arrangement(storage.tensor):
                lease = Lease(self._buffers(self.split(size)))
                for start, elements in pieces(storage.tensor):
                    piece = storage.encode(elements)
                    self.upload(lease.buffers, piece, start * storage.bits // 8)
                    done += piece.nbytes
                    advance(piece.nbytes)
            else:
                lease = compute(storage.tensor)
                self.recorder.submit()
            self._weights[key] = lease
        advance(size - done)
        return lease

    def split(self, size: int) -> list[int]:
        """The sizes of the buffers that hold so many bytes."""
        part = self.target.max_binding_bytes
        return [min(part, size - start) for start in range(0, size, part)]

    def spoil(self, buffers: Iterable[Buffer]) -> None:
        """Fill buffers with poison, if that is asked for."""
        for buffer in buffers if self.poison else ():
            self.recorder.write(buffer, np.full(buffer.size // 4, POISON, np.uint32))

    def upload(self, buffers: Sequence[Buffer], data: NDArray[Any], offset: int = 0) -> None:
        raw = data.reshape(-1).view(np.uint8)
        part = self.target.max_binding_bytes  # A scratch buffer may be larger than its part.
        for buffer, start, length in _spans(buffers, offset, raw.size, part):
            self.recorder.write(buffer, raw[:length], start)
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
                self.recorder.copy(source, done, target, start, count)
                done += count
            offset += length

    def copied(self, value: OnDevice, sizes: Sequence[int], room: Room | None = None) -> Lease:
        """The value in new buffers of these sizes, with this spare capacity or none."""
        old, buffers = value.lease, self._buffers(sizes)
        self.spoil(buffers)
        runs = layout.runs if (layout := room or old.room) else 1
        if old.room and old.room.runs != runs:
            old = self.copied(value, self.split(value.bytes))
        length = value.bytes // runs
        source_pitch, pitch = (length if r is None else r.pitch for r in (old.room, room))
        for run in range(runs):
            self.copy(old.buffers, buffers, run * pitch, length, run * source_pitch)
        return Lease(buffers, room, halved=old.halved)

    def plain(self, value: OnDevice) -> Lease:
        """The value as shaders expect it: with no gaps, and split where this target splits."""
        lease, sizes = value.lease, self.split(value.bytes)
        if lease.room is None and _are_split_as(lease.buffers, sizes):
            return lease
        return self.copied(value, sizes)

    def extend(self, value: OnDevice, runs: int, filled: int, pitch: int) -> Lease:
        """Buffers that hold the value, and in which a plan may fill each run up to `filled`."""
        room, sizes = value.lease.room, self.split(runs * pitch)
        alike = room and (room.runs, room.pitch) == (runs, pitch)
        alike = alike and _are_split_as(value.lease.buffers, sizes)
        if room and alike and room.claim(value.bytes // runs, filled):
            return value.lease
        return self.copied(value, sizes, Room(runs, filled, pitch))

    def resident(self, leaf: OnHost | OnDevice | Fixed) -> OnDevice:
        """The value in buffers that nobody else can write to."""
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
        lease = Lease(self._buffers(self.split(data.nbytes)), halved=halved)
        self.upload(lease.buffers, data)
        return OnDevice(lease, array.dtype, array.shape, (None,) * array.ndim)

    def download(self, data: list[Datum]) -> list[Any]:
        """The same values as new arrays, after a single wait for the GPU."""
        requests: list[tuple[Buffer, NDArray[Any]]] = []

        def request(leaf: OnHost | OnDevice | Fixed) -> tuple[NDArray[Any], dtypes.DType]:
            if isinstance(leaf, OnDevice):
                array, raw = _landing(leaf)
                lease = self.plain(leaf) if leaf.lease.room else leaf.lease
                for buffer, _, length in _spans(lease.buffers, 0, raw.size):
                    requests.append((buffer, raw[:length]))
                    raw = raw[length:]
                return array, leaf.dtype
            known = _known(leaf)
            return np.array(known, order="C"), known.dtype

        pending = map_leaves(request, unbundled(data))
        if requests:
            self._read(requests)
        return list(map_leaves(lambda pair: _delivered(*pair), pending))

    def settle(self) -> None:
        """Submit what is left, and raise any fault that no download has looked for."""
        if self.may_fault or self._verdicts:
            self._read([])
        self.recorder.submit()

    def defer(self) -> tuple[Verdict, ...]:
        """Submit what is left without waiting. Whoever uses the results must look for faults."""
        if len(self._verdicts) >= MAX_VERDICTS:
            self.settle()
        if self.may_fault:
            flag = self.device.buffer(FAULT.itemsize)
            self.recorder.copy(self.fault_flag, 0, flag, 0, FAULT.itemsize)
            self.recorder.clear(self.fault_flag)
            self._verdicts.append(Verdict(flag, self._faults))
        self.recorder.submit()
        verdicts, self._verdicts, self.may_fault = tuple(self._verdicts), [], False
        return verdicts

    def _read(self, requests: list[tuple[Buffer, NDArray[Any]]]) -> None:
        verdicts = self._verdicts + [Verdict(self.fault_flag, self._faults)] * self.may_fault
        flags = np.zeros((len(verdicts), 1), FAULT)
        pairs = zip([verdict.flag for verdict in verdicts], flags, strict=True)
        self.recorder.read(requests + [(buffer, flag) for buffer, flag in pairs if buffer])
        for verdict, (flag,) in zip(verdicts, flags.tolist(), strict=True):
            raised, number, has_value, value = flag
            if raised:
                late = "\n  That was in an earlier run, which kept its outputs and did not wait."
                message = list(verdict.faults)[number - 1] + f" (found {value})" * has_value
                raise InputError(message + late * (verdict in self._verdicts))
            verdict.flag = None
        self._verdicts, self.may_fault = [], False

    def _buffers(self, sizes: Iterable[int]) -> tuple[Buffer, ...]:
        return tuple(map(self.device.buffer, sizes))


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
