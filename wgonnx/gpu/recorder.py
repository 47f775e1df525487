"""Records a session's commands, and is the one place that submits them or waits for the GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wgonnx.gpu.device import COPY_DST, MAP_READ, UNIFORM_ALIGNMENT, Buffer, Device
from wgonnx.gpu.shortcuts import dispatch_recorder

PIECE_BYTES = 32 << 20
"""Transfers go in pieces of this size, since each needs as much staging memory again."""
WORK_PER_SUBMIT = 1 << 32
"""Multiply-adds: tens of milliseconds on an integrated GPU, well under any driver's watchdog."""


class Command(NamedTuple):
    """One dispatch, ready to record."""

    pipeline: Any
    bind_group: Any
    columns: int
    rows: int
    steps: int | None
    work: int
    dispatch: Any
    """What it stands for in the plan, for profiles."""


class Recorder:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._queue = device.raw.queue
        self._encoder: Any = None
        self._pass: Any = None
        self._work = 0
        self._staged = 0
        self._staging: Buffer | None = None

    def dispatch(self, commands: Iterable[Command]) -> None:
        count, record = 0, dispatch_recorder()
        for pipeline, bind_group, columns, rows, steps, work, _ in commands:
            for step in range(1 if steps is None else steps):
                if self._work and self._work + work > WORK_PER_SUBMIT:
                    self.submit()
                if self._pass is None:
                    self._pass = self._begin_pass()
                if steps is not None:
                    numbers = self.device.step_numbers(steps)
                    self._pass.set_bind_group(1, numbers, [step * UNIFORM_ALIGNMENT])
                record(self._pass, pipeline, bind_group, columns, rows)
                self._work += work
                count += 1
        self.device.counts["dispatches"] += count

    def copy(self, source: Buffer, start: int, target: Buffer, offset: int, size: int) -> None:
        self._open().copy_buffer_to_buffer(source.raw, start, target.raw, offset, size)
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
            self._queue.write_buffer(buffer.raw, offset + start, piece)
            self._staged += piece.size
            if self._staged >= PIECE_BYTES:
                self.wait()

    def read(self, requests: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        """Fill each contiguous array from the start of its buffer. Small ones share one wait."""
        batch: list[tuple[Buffer, int, NDArray[np.uint8]]] = []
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

    def _read_batch(self, batch: list[tuple[Buffer, int, NDArray[np.uint8]]], total: int) -> None:
        # An interrupted map leaves the buffer unusable, so we hold on to it only after a success.
        staging, self._staging = self._staging, None
        if staging is None or staging.size < total:
            staging = self.device.buffer(1 << (total - 1).bit_length(), MAP_READ | COPY_DST)
        offset = 0
        for buffer, start, piece in batch:
            self.copy(buffer, start, staging, offset, piece.size)
            offset += piece.size
        self.submit()
        staging.raw.map_sync("READ_NOSYNC", 0, total)
        mapped = np.frombuffer(staging.raw.read_mapped(copy=False), np.uint8)
        offset = 0
        for _, _, piece in batch:
            piece[:] = mapped[offset : offset + piece.size]
            offset += piece.size
        del mapped
        staging.raw.unmap()
        self._staging, self._staged = staging, 0
        self.device.counts.update({"readbacks": 1, "bytes read": total})

    def submit(self) -> None:
        if self._encoder is not None:
            encoder = self._open()
            self.discard()
            self._queue.submit([encoder.finish()])
            self.device.counts["submits"] += 1

    def wait(self) -> None:
        """Block until the GPU has done everything, pending writes included."""
        self._open()
        self.submit()
        self._queue.on_submitted_work_done_sync()
        self._staged = 0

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
