"""The one way to a device's queue, which all its sessions share.

Any error in a submit ends the process, so whatever can fail is made to fail in `finish` first.

macOS may kill a submit and still report success. So each ends by copying a token of its own into
a ring of marks. Every readback brings the ring along, and a missing token gives the loss away.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# WebGPU's buffer usage flags, named here so that importing this module does not import wgpu.
MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE = 1, 4, 8, 64, 128

MARKS = 1024
"""The size of the ring, and so the most submits that go by without a wait."""
RECEIPT_BYTES = 4 * MARKS
MAX_BYTES_AHEAD = 512 << 20
"""A dropped buffer lives until its work is done, so only this much is made without a wait."""


class Queue:
    """`max_work_ahead` is how much work may be submitted without a wait."""

    def __init__(self, device: Any, max_work_ahead: int) -> None:
        self._raw, self._max_work_ahead = device.queue, max_work_ahead
        self._lock = threading.Lock()
        self._submitted = self._confirmed = 0
        self._work_ahead = self._bytes_ahead = 0
        self._marks = device.create_buffer(size=RECEIPT_BYTES, usage=COPY_SRC | COPY_DST)
        self._tokens = device.create_buffer(size=RECEIPT_BYTES + 4, usage=COPY_SRC | COPY_DST)
        self.write(self._tokens, 0, np.array([*map(_token, range(MARKS + 1))], np.uint32))

    @property
    def is_far_ahead(self) -> bool:
        """Whether the host should let the GPU catch up, to bound memory and the time to stop."""
        return (
            self._submitted - self._confirmed >= MARKS - 1
            or self._work_ahead > self._max_work_ahead
            or self._bytes_ahead > MAX_BYTES_AHEAD
        )

    def note_allocation(self, size: int) -> None:
        self._bytes_ahead += size

    def write(self, buffer: Any, offset: int, data: NDArray[Any]) -> None:
        """Takes effect ahead of the next submit."""
        # A failed write loses the device. That must not happen between a finish and its submit.
        with self._lock:
            self._raw.write_buffer(buffer, offset, data)

    def submit(self, encoder: Any, work: int, receipt: Any = None) -> range:
        """Returns the numbers of the submits that the start of `receipt` will vouch for."""
        with self._lock:
            number = self._submitted
            token, mark = 4 * (number % (MARKS + 1)), 4 * (number % MARKS)
            encoder.copy_buffer_to_buffer(self._tokens, token, self._marks, mark, 4)
            if receipt is not None:
                encoder.copy_buffer_to_buffer(self._marks, 0, receipt, 0, RECEIPT_BYTES)
            self._raw.submit([encoder.finish()])
            self._submitted += 1
            self._work_ahead += work
            return range(max(self._confirmed, self._submitted - MARKS), self._submitted)

    def confirm(self, numbers: range, receipt: Sequence[int]) -> bool:
        """Whether all these submits ran to their end."""
        if any(receipt[number % MARKS] != _token(number) for number in numbers):
            return False
        self._confirmed = max(self._confirmed, numbers.stop)
        self._work_ahead = self._bytes_ahead = 0
        return True


def _token(number: int) -> int:
    """There is one more token than marks, so a mark differs from that of the round before."""
    return 1 + number % (MARKS + 1)
