"""Tracks the flag that shaders raise for a fault in the data, such as an index out of range."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError
from wgonnx.gpu.device import Buffer
from wgonnx.gpu.recorder import Recorder
from wgonnx.runtime.pool import ScratchPool
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.values import Lease
from wgonnx.tensor import dtypes
from wgonnx.wgsl.bindings import FAULT_WORDS

MAX_UNCHECKED_RUNS = 1024
"""After so many runs in a chain that nobody has read from, we wait and look for faults."""
RECORD_BYTES = 4 * len(FAULT_WORDS)


@dataclass(eq=False)
class FaultRecord:
    """The flag as a run left it, where that run did not wait to see it."""

    flag: Lease | None
    """None once it has been seen to be down."""
    messages: dict[str, int]


class FaultTracker:
    def __init__(self, pool: ScratchPool) -> None:
        self.flag = pool.device.buffer(RECORD_BYTES)
        self._copies = Ring(pool)
        self._may_be_raised = False
        self._messages: dict[str, int] = {}
        self._unchecked: list[FaultRecord] = []

    def number(self, message: str) -> int:
        """What a shader writes in the place of this message."""
        return self._messages.setdefault(message, len(self._messages) + 1)

    def expect(self) -> None:
        """Note that a shader which can raise the flag is about to run."""
        self._may_be_raised = True

    def begin(self, recorder: Recorder, inherited: Iterable[FaultRecord]) -> None:
        """Start a run with the flag down. It answers for the runs that made its feeds too."""
        self._unchecked = [record for record in inherited if record.flag]
        if self._may_be_raised:
            recorder.clear(self.flag)
            recorder.submit()
            self._may_be_raised = False

    def read(self, recorder: Recorder, requests: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        """`recorder.read`, with the flags in the same wait. Raises the first fault."""
        if not (self._may_be_raised or self._unchecked):
            recorder.read(requests)
            return
        own = FaultRecord(Lease((self.flag,)), self._messages)
        records = self._unchecked + [own] * self._may_be_raised
        table = np.zeros((len(records), len(FAULT_WORDS)), np.uint32)
        leases = [record.flag for record in records]  # Another thread may let go of them.
        rows = zip(leases, table.view(np.uint8), strict=True)
        recorder.read([*requests, *((lease.buffers[0], row) for lease, row in rows if lease)])
        for record, row in zip(records, table.tolist(), strict=True):
            if (words := dict(zip(FAULT_WORDS, row, strict=True)))["raised"]:
                value = dtypes.wrapped([words["high"] << 32 | words["low"]], dtypes.INT64).item()
                found = f" (found {value})" * words["has_value"]
                late = "\n  That was in an earlier run, which kept its outputs and did not wait."
                message = list(record.messages)[words["number"] - 1] + found
                raise InputError(message + late * (record in self._unchecked))
            record.flag = None
        self._unchecked, self._may_be_raised = [], False

    def check(self, recorder: Recorder) -> None:
        """End a run: submit what is left, and raise any fault that no read has looked for."""
        if self._may_be_raised or self._unchecked:
            self.read(recorder, [])
        recorder.submit()

    def defer(self, recorder: Recorder) -> tuple[FaultRecord, ...]:
        """End a run without waiting. Whoever uses its results must look at these records."""
        if len(self._unchecked) >= MAX_UNCHECKED_RUNS:
            self.check(recorder)
        if self._may_be_raised:
            copy = self._copies.take([RECORD_BYTES])
            recorder.copy(self.flag, 0, copy.buffers[0], 0, RECORD_BYTES)
            recorder.clear(self.flag)
            self._unchecked.append(FaultRecord(copy, self._messages))
        recorder.submit()
        records, self._unchecked, self._may_be_raised = tuple(self._unchecked), [], False
        return records
