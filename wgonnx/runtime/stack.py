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
        self._rows = self._row_bytes = self._capacity = 0
        self._strings: list[NDArray[Any]] = []

    def append(self, row: OnHost | OnDevice) -> None:
        """Add a row, which must have the type and the shape of the first."""
        if self.first is None:
            self.first = row
            if row.dtype != dtypes.STRING:
                self._row_bytes = math.prod(row.shape) * dtypes.on_device(row.dtype).itemsize
        used, transfers = self._rows * self._row_bytes, self._transfers
        self._rows += 1
        if used + self._row_bytes > self._capacity:
            self._grow(used)
        if type(row) is OnDevice:
            transfers.copy(transfers.plain(row).buffers, self._lease.buffers, used, self._row_bytes)
        elif isinstance(row, OnHost) and row.dtype == dtypes.STRING:
            self._strings.append(row.array)
        elif isinstance(row, OnHost) and self._row_bytes:
            data = dtypes.convert(row.array, dtypes.on_device(row.dtype))
            transfers.upload(self._lease.buffers, data, used)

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

    def _grow(self, used: int) -> None:
        parts = self._transfers.split(1 << (used + self._row_bytes - 1).bit_length())
        old, self._lease = self._lease, self._ring.take(parts)
        self._capacity = sum(buffer.size for buffer in self._lease.buffers)
        if used:
            self._transfers.copy(old.buffers, self._lease.buffers, 0, used)


def alike(first: OnHost | OnDevice, second: OnHost | OnDevice) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype)
