"""Records a session's commands, cuts them into short submits, and waits for their results."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wgonnx import stops
from wgonnx.gpu.device import UNIFORM_ALIGNMENT, Buffer, Device
from wgonnx.gpu.queue import COPY_DST, MAP_READ, RECEIPT_BYTES
from wgonnx.gpu.shortcuts import dispatch_recorder, wait_for

PIECE_BYTES = 32 << 20
"""Transfers go in pieces of this size, since each needs as much staging memory again."""
WORK_PER_BYTE = 4
"""GPUs do about this many multiply-adds in the time that they take to move a byte."""
WORK_PER_COMMAND = 1 << 20
"""Multiply-adds in the ten microseconds that even an empty dispatch or copy may take."""

Piece = tuple[Buffer, int, NDArray[np.uint8]]
"""Where some bytes lie on the device, and where they are to go."""


class Command(NamedTuple):
    """One dispatch, ready to record."""

    pipeline: Any
    bind_group: Any
    columns: int
    rows: int
    repeats: tuple[int, int] | None
    """How many steps it takes, and in how many slices each; None if its shader asks for neither."""
    work: int
    """The multiply-adds of one slice of one step."""
    dispatch: Any
    """What it stands for in the plan, for profiles."""


class Recorder:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._queue = device.queue
        self._encoder: Any = None
        self._pass: Any = None
        self._work = 0
        self._staged = 0
        self._staging: Buffer | None = None

    def dispatch(self, commands: Iterable[Command]) -> None:
        count, record, budget = 0, dispatch_recorder(), self.device.work_per_submit
        for pipeline, bind_group, columns, rows, repeats, work, _ in commands:
            for numbers in (None,) if repeats is None else itertools.product(*map(range, repeats)):
                if self._work and self._work + work > budget:
                    self.submit()
                if self._pass is None:
                    self._pass = self._begin_pass()
                if numbers and repeats:
                    offsets = [number * UNIFORM_ALIGNMENT for number in numbers]
                    self._pass.set_bind_group(1, self.device.step_numbers(max(repeats)), offsets)
                record(self._pass, pipeline, bind_group, columns, rows)
                self._work += work
                count += 1
        self.device.counts["dispatches"] += count

    def copy(self, source: Buffer, start: int, target: Buffer, offset: int, size: int) -> None:
        if self._work > self.device.work_per_submit:
            self.submit()
        self._open().copy_buffer_to_buffer(source.raw, start, target.raw, offset, size)
        self._work += WORK_PER_COMMAND + 2 * WORK_PER_BYTE * size
        self.device.counts["copies"] += 1

    def clear(self, buffer: Buffer) -> None:
        self._open().clear_buffer(buffer.raw)

    def write(self, buffer: Buffer, data: NDArray[Any], offset: int = 0) -> None:
        """Write a contiguous array of whole words, after all that has been recorded."""
        self.submit()  # The queue does its writes ahead of the next submit, wherever they came.
        raw = data.reshape(-1).view(np.uint8)
        self.device.counts["bytes written"] += raw.size
        for start in range(0, raw.size, PIECE_BYTES):
            piece = raw[start : start + PIECE_BYTES]
            self._queue.write(buffer.raw, offset + start, piece)
            self._staged += piece.size
            if self._staged >= PIECE_BYTES:
                self.wait()

    def read(self, requests: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        """Fill each contiguous array from the start of its buffer. Small ones share one wait."""
        batch: list[Piece] = []
        total = 0
        for buffer, array in requests:
            raw = array.reshape(-1).view(np.uint8)
            for start in range(0, raw.size, PIECE_BYTES):
                piece = raw[start : start + PIECE_BYTES]
                if total + piece.size > PIECE_BYTES:
                    self._read_batch(batch, total)
                    batch, total = [], 0
                batch.append((buffer, start, piece))
                total += piece.size
        if batch:
            self._read_batch(batch, total)

    def _read_batch(self, batch: list[Piece], total: int) -> None:
        self._fetch(batch, total)
        self.device.counts.update({"readbacks": 1, "bytes read": total})

    def _fetch(self, batch: list[Piece], total: int) -> None:
        """Submit, wait, make sure that everything has run, and fill the pieces."""
        # An interrupted map leaves the buffer unusable, so we hold on to it only after a success.
        staging, self._staging = self._staging, None
        if staging is None or staging.size < RECEIPT_BYTES + total:
            size = RECEIPT_BYTES + (1 << (total - 1).bit_length())
            staging = self.device.buffer(size, MAP_READ | COPY_DST)
        offset = RECEIPT_BYTES
        for buffer, start, piece in batch:
            self.copy(buffer, start, staging, offset, piece.size)
            offset += piece.size
        submits = self._send(receipt=staging.raw)
        wait_for(staging.raw.map_async("READ_NOSYNC", 0, offset))
        mapped = np.frombuffer(staging.raw.read_mapped(copy=False), np.uint8)
        if not self._queue.confirm(submits, mapped[:RECEIPT_BYTES].data.cast("I")):
            self.device.loss = "the driver cut some of its work short"
        offset = RECEIPT_BYTES
        for _, _, piece in batch:
            piece[:] = mapped[offset : offset + piece.size]
            offset += piece.size
        del mapped
        staging.raw.unmap()
        self._staging, self._staged = staging, 0
        self.device.require_alive()

    def submit(self) -> None:
        """Hand over what has been recorded. This waits only if the GPU may be far behind."""
        if self._encoder is None:
            return
        if self._queue.is_far_ahead:
            self.wait()
        else:
            self._send()

    def wait(self) -> None:
        """Block until the GPU has done everything, pending writes included."""
        self._fetch([], 0)
        self.device.counts["waits"] += 1

    def _send(self, receipt: Any = None) -> range:
        stops.check()
        encoder, work = self._open(), self._work
        self.discard()
        self.device.counts["submits"] += 1
        return self._queue.submit(encoder, work, receipt)

    def discard(self) -> None:
        """Forget what was recorded and not submitted."""
        self._encoder = self._pass = None
        self._work = 0

    def _begin_pass(self) -> Any:
        return self._open().begin_compute_pass()

    def _open(self) -> Any:
        """The command encoder, with no pass open."""
        if self._pass is not None:
            current, self._pass = self._pass, None
            current.end()
        if self._encoder is None:
            self._encoder = self.device.raw.create_command_encoder()
        return self._encoder
