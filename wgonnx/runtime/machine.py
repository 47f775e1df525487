"""What a session owns on its device: weights, scratch buffers, and a stream of commands."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError
from wgonnx.gpu.adapters import is_software
from wgonnx.gpu.device import Buffer, Device
from wgonnx.gpu.recorder import Recorder
from wgonnx.runtime.values import Datum, Leaf, Lease, OnDevice, OnHost, map_leaves
from wgonnx.tensor import Target, Tensor, dtypes
from wgonnx.tensor.core import fingerprint, postorder
from wgonnx.tensor.leaves import Constant
from wgonnx.tensor.views import View, is_arrangement
from wgonnx.wgsl.storage import Storage

MAX_BINDINGS = 16
"""Fusing more buffers than this into one shader gains nothing, and Metal has few more."""


def target_of(device: Device) -> Target:
    limits = device.limits
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 30)
    family = "cpu" if is_software(device.info) else "gpu"
    return Target(
        family=os.environ.get("WGONNX_KERNELS") or family,
        features=device.features,
        max_bindings=min(limits["max-storage-buffers-per-shader-stage"], MAX_BINDINGS),
        max_binding_bytes=largest // 256 * 256,
    )


class Machine:
    def __init__(self, device: Device, target: Target) -> None:
        self.device, self.target = device, target
        self.recorder = Recorder(device)
        self.poison = os.environ.get("WGONNX_POISON") == "1"
        """Whether to fill buffers with NaN bits before use, to expose reads of stale memory."""
        self.fault_flag = device.buffer(4)
        self.may_fault = False
        """Whether a shader that can raise the flag has run since it was last seen to be down."""
        self._faults: dict[str, int] = {}
        # Plans hold these. When the last plan that uses one is dropped, so is its memory.
        self._weights: WeakValueDictionary[Hashable, Lease] = WeakValueDictionary()
        self._scratch: WeakSet[Buffer] = WeakSet()

    def fault_number(self, message: str) -> int:
        return self._faults.setdefault(message, len(self._faults) + 1)

    def reset(self) -> None:
        """Forget what an earlier run may have left undone."""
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
                self._scratch.add(buffer := self.device.buffer(size))
            else:
                free.remove(buffer)
            buffers.append(buffer)
        return buffers

    def weight(self, storage: Storage, compute: Callable[[Tensor], Lease]) -> Lease:
        """The buffers of a constant, which is uploaded or computed the first time."""
        key = fingerprint(storage.tensor)
        if (lease := self._weights.get(key)) is None:
            if is_arrangement(storage.tensor):
                lease = Lease(tuple(map(self.device.buffer, self.split(int(storage.bytes)))))
                self.upload(lease.buffers, storage.encode(arranged(storage.tensor)))
            else:
                lease = compute(storage.tensor)
                self.recorder.submit()
            self._weights[key] = lease
        return lease

    def split(self, size: int) -> list[int]:
        """The sizes of the buffers that hold so many bytes."""
        return [length for _, _, length in self._spans(0, size)]

    def upload(self, buffers: Sequence[Buffer], data: NDArray[Any], offset: int = 0) -> None:
        raw = data.reshape(-1).view(np.uint8)
        for part, start, length in self._spans(offset, raw.size):
            self.recorder.write(buffers[part], raw[:length], start)
            raw = raw[length:]

    def copy(
        self, sources: Sequence[Buffer], targets: Sequence[Buffer], offset: int, size: int
    ) -> None:
        """Copy the first `size` bytes of one tensor's buffers into another's, at `offset`."""
        for source, _, length in self._spans(0, size):
            done = 0
            for target, start, count in self._spans(offset, length):
                self.recorder.copy(sources[source], done, targets[target], start, count)
                done += count
            offset += length

    def download(self, data: list[Datum]) -> list[Any]:
        """The same values as new arrays, after a single wait for the GPU."""
        requests: list[tuple[Buffer, NDArray[Any]]] = []

        def request(leaf: Leaf) -> tuple[NDArray[Any], dtypes.DType]:
            if isinstance(leaf, OnDevice):
                array = np.empty(leaf.shape, dtypes.on_device(leaf.dtype))
                raw = array.reshape(-1).view(np.uint8)
                for part, _, length in self._spans(0, raw.size):
                    requests.append((leaf.lease.buffers[part], raw[:length]))
                    raw = raw[length:]
                return array, leaf.dtype
            known = leaf.array if isinstance(leaf, OnHost) else arranged(leaf.tensor)
            return np.array(known, order="C"), known.dtype

        pending = map_leaves(request, data)
        if requests:
            self._read(requests)
        return list(map_leaves(lambda pair: dtypes.convert(*pair), pending))

    def finish(self) -> None:
        """Submit what is left, and raise any fault that no download has looked for."""
        if self.may_fault:
            self._read([])
        self.recorder.submit()

    def _read(self, requests: list[tuple[Buffer, NDArray[Any]]]) -> None:
        flag = np.zeros(1, np.uint32)
        self.recorder.read(requests + [(self.fault_flag, flag)] * self.may_fault)
        if flag[0]:
            raise InputError(list(self._faults)[flag[0] - 1])
        self.may_fault = False

    def _spans(self, offset: int, size: int) -> Iterator[tuple[int, int, int]]:
        """A range of a tensor's bytes, buffer by buffer: which one, where in it, how many."""
        while size:
            part, start = divmod(offset, self.target.max_binding_bytes)
            length = min(size, self.target.max_binding_bytes - start)
            yield part, start, length
            offset, size = offset + length, size - length


def arranged(tensor: Tensor) -> NDArray[Any]:
    """The elements of a view of weights."""
    if tensor.host is not None:
        return tensor.host
    arrays: dict[Tensor, NDArray[Any]] = {}
    for x in postorder([tensor]):
        if isinstance(x, Constant):
            arrays[x] = x.weight.read()
        else:
            assert isinstance(x, View)
            arrays[x] = x.arrange(*(arrays[source] for source in x.sources))
    return arrays[tensor]
