"""Stacks tensors along a new first axis, by copying each into a buffer that doubles as it fills."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.runtime.ring import Ring
from wgonnx.runtime.transfers import Transfers
from wgonnx.runtime.values import Lease, OnDevice, OnHost
from wgonnx.tensor import dtypes


class Stack:
    """`label` names the new axis. The buffers come from `ring`, so a second run makes none."""

    def __init__(self, transfers: Transfers, ring: Ring, label: str) -> None:
        self._transfers, self._ring, self._label = transfers, ring, label
        self.first: OnHost | OnDevice | None = None
        self._lease = Lease(())
        self._rows = 0
        self._strings: list[NDArray[Any]] = []

    def append(self, row: OnHost | OnDevice) -> None:
        """Add a row, which must have the type and the shape of the first."""
        self.first = self.first or row
        self._rows += 1
        if isinstance(row, OnHost) and row.dtype == dtypes.STRING:
            self._strings.append(row.array)
        elif 0 not in row.shape:
            self._store(row)

    def result(self) -> OnHost | OnDevice | None:
        """None if there are no rows, since their type is then unknown."""
        if (first := self.first) is None:
            return None
        shape, labels = (self._rows, *first.shape), (self._label, *first.labels)
        if self._strings:
            return OnHost(np.stack(self._strings), labels)
        if 0 in shape:
            return OnHost(np.empty(shape, first.dtype), labels)
        return OnDevice(self._lease, first.dtype, shape, labels)

    def _store(self, row: OnHost | OnDevice) -> None:
        transfers, stored = self._transfers, dtypes.on_device(row.dtype)
        size = math.prod(row.shape) * stored.itemsize
        used = (self._rows - 1) * size
        if used + size > sum(buffer.size for buffer in self._lease.buffers):
            old, parts = self._lease, transfers.split(1 << (used + size - 1).bit_length())
            self._lease = self._ring.take(parts, parts)
            transfers.copy(old.buffers, self._lease.buffers, 0, used)
        if isinstance(row, OnHost):
            transfers.upload(self._lease.buffers, dtypes.convert(row.array, stored), used)
        else:
            transfers.copy(transfers.plain(row).buffers, self._lease.buffers, used, size)


def alike(first: OnHost | OnDevice, second: OnHost | OnDevice) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype)
