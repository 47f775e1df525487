"""Records a session's commands, cuts them into short submits, and waits for their results.

The GPU runs one submit while the next is recorded. A third waits for the first, and so does the
second when another session wants the device.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx import stops
from wgonnx.gpu.calls import Command, Encoder, Flight
from wgonnx.gpu.device import UNIFORM_ALIGNMENT, Buffer, Device, with_headroom
from wgonnx.gpu.pace import WORK_PER_BYTE, WORK_PER_COMMAND
from wgonnx.gpu.queue import COPY_DST, MAP_READ, RECEIPT_BYTES, vouches_for
from wgonnx.wgsl.shader import GRID_WIDTH

PIECE_BYTES = 32 << 20
"""Transfers go in pieces of this size, since each needs as much staging memory again."""
MAX_PASSES = 64
"""In a submit. Each takes three of the 4,096 command buffers that Metal allows all sessions."""
MAX_FLIGHTS = 128
MAX_FRESH_BYTES = 512 << 20
"""A dropped buffer lives until its work is done, so only this much is made without a wait."""
FIRST_COMMANDS, COMMANDS_GROWTH = 64, 4
"""An idle GPU gets so many dispatches to start on. Each submit after that holds more of them."""

Piece = tuple[Buffer, int, NDArray[np.uint8]]
"""Where some bytes lie on the device, and where they are to go."""


class Recorder:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._queue, self._pace, self._counts = device.queue, device.queue.pace, device.counts
        self._encoder: Encoder | None = None
        self._in_pass = False
        self._passes = self._work = 0
        self._room = self._most_commands = FIRST_COMMANDS
        self._flights: deque[Flight] = deque()
        self._work_ahead, self._landed = 0, 0.0
        self._staged = 0
        self._staging: Buffer | None = None

    def dispatch(self, commands: Sequence[Command]) -> None:
        first, budget = 0, self._pace.budget
        for number, command in enumerate(commands):
            is_full = not self._room or (self._work and self._work + command.work > budget)
            if is_full or command.steps is not None:
                self._record(commands[first:number])
                first = number
                if command.steps is not None:
                    self._repeat(command, command.steps)
                    first += 1
                    continue
                self.submit()
            self._work += command.work
            self._room -= 1
        self._record(commands[first:])

    def _record(self, commands: Sequence[Command]) -> None:
        if commands:
            self._pass().dispatch(commands)
            self._counts["dispatches"] += len(commands)

    def _repeat(self, command: Command, steps: int) -> None:
        """A dispatch that takes several steps, or that may be too long for one submit."""
        slices = 1
        if workgroups := command.sliceable:
            slices = most_slices(command.work, workgroups, self._pace.budget)
            columns = -(-workgroups // slices)
            slices, work = -(-workgroups // columns), command.work * columns // workgroups
            command = replace(command, columns=columns, rows=1, work=work)
        table = self.device.step_numbers(max(steps, slices))
        for step in range(steps):
            for part in range(slices):
                if self._work and self._work + command.work > self._pace.budget:
                    self.submit()
                encoder = self._pass()
                encoder.number(table, [step * UNIFORM_ALIGNMENT, part * UNIFORM_ALIGNMENT])
                encoder.dispatch([command])
                self._work += command.work
        self._counts["dispatches"] += steps * slices

    def copy(self, source: Buffer, start: int, target: Buffer, offset: int, size: int) -> None:
        self._between_passes().copy(source.raw, start, target.raw, offset, size)
        self._work += WORK_PER_COMMAND + 2 * WORK_PER_BYTE * size
        self._counts["copies"] += 1
        if self._passes >= MAX_PASSES or self._work > self._pace.budget:
            self.submit()

    def clear(self, buffer: Buffer) -> None:
        self._between_passes().clear(buffer.raw)

    def write(self, buffer: Buffer, data: NDArray[Any], offset: int = 0) -> None:
        """Write a contiguous array of whole words, after all that has been recorded."""
        self.submit()  # The queue does its writes ahead of the next submit, wherever they came.
        raw = data.reshape(-1).view(np.uint8)
        self._counts["bytes written"] += raw.size
        for start in range(0, raw.size, PIECE_BYTES):
            piece = raw[start : start + PIECE_BYTES]
            self.device.require_room(self._staged + piece.size)
            self._queue.write(buffer.raw, offset + start, piece)
            self._staged += piece.size
            if self._staged >= PIECE_BYTES:
                self.wait()

    def read(self, requests: Sequence[tuple[Buffer, NDArray[np.uint8]]]) -> None:
        """Fill each vector of bytes from the start of its buffer. Small ones share one wait."""
        batch: list[Piece] = []
        total = 0
        for buffer, raw in requests:
            for start in range(0, raw.size, PIECE_BYTES):
                piece = raw[start : start + PIECE_BYTES]
                if total + piece.size > PIECE_BYTES:
                    self._fetch(batch, total)
                    batch, total = [], 0
                batch.append((buffer, start, piece))
                total += piece.size
        if batch:
            self._fetch(batch, total)

    def wait(self) -> None:
        """Block until the GPU has done everything, pending writes included."""
        self._fetch([], 0)

    def _fetch(self, batch: list[Piece], total: int) -> None:
        """Submit, wait, make sure that everything has run, and fill the pieces."""
        # An interrupted map leaves the buffer unusable, so we hold on to it only after a success.
        staging, self._staging, size = self._staging, None, RECEIPT_BYTES + total
        if staging is None or staging.size < size:
            staging = self.device.buffer(RECEIPT_BYTES + with_headroom(total), MAP_READ | COPY_DST)
        encoder, offset = self._between_passes(), RECEIPT_BYTES
        for buffer, start, piece in batch:
            encoder.copy(buffer.raw, start, staging.raw, offset, piece.size)
            offset += piece.size
        queue, flight = self._queue, self._send(staging.raw, size)
        self._catch_up(0, 0)
        self._landed = queue.wait(flight, since=self._landed, maps=True)
        mapped, offset = queue.calls.mapped(staging.raw, size), RECEIPT_BYTES
        if queue.runs_shaders and not vouches_for(flight, mapped):
            self.device.loss = "the driver cut some of its work short"
        for _, _, piece in batch:
            piece.data[:] = mapped[offset : offset + piece.size]
            offset += piece.size
        del mapped
        queue.calls.unmap(staging.raw)
        self._staging, self._staged, queue.fresh_bytes = staging, 0, 0
        self._room = self._most_commands = FIRST_COMMANDS
        self._counts["readbacks" if batch else "waits"] += 1
        self._counts["bytes read"] += total
        self._counts["copies"] += len(batch)
        if self.device.loss:
            self.device.require_alive()

    def submit(self) -> None:
        """Hand over what has been recorded. This waits only if the GPU may be far behind."""
        if self._encoder is None:
            return
        if self._queue.fresh_bytes > MAX_FRESH_BYTES:
            self.wait()
        else:
            self._flights.append(flight := self._send())
            self._work_ahead += flight.work

    def _send(self, staging: Any = None, size: int = 0) -> Flight:
        stops.check()
        if self._flights:
            # Some drivers block in a submit until the one before has run, and keep others out.
            is_shared = len(self.device.users) > 1 or self._queue.last is not self._flights[-1]
            self._catch_up(self._pace.budget // (8 if is_shared else 1), MAX_FLIGHTS)
        if not self._passes:  # Without a pass, nothing would show that it went missing.
            self._pass()
        encoder, passes, work = self._between_passes(), self._passes, self._work
        if not self._room:
            self._most_commands *= COMMANDS_GROWTH
        self.discard()
        self._counts["submits"] += 1
        return self._queue.submit(encoder, passes, work, staging, size)

    def _catch_up(self, work: int, flights: int) -> None:
        """Wait until no more than so much of our work, in so many submits, may still be running."""
        while self._flights and (self._work_ahead > work or len(self._flights) > flights):
            self._landed = self._queue.wait(self._flights[0], since=self._landed)
            self._work_ahead -= self._flights.popleft().work

    def discard(self) -> None:
        """Forget what was recorded and not submitted."""
        self._encoder, self._in_pass = None, False
        self._passes, self._work, self._room = 0, 0, self._most_commands

    def _pass(self) -> Encoder:
        """The encoder, with a pass open."""
        if self._encoder is None:
            self._encoder = self._new_encoder()
        if not self._in_pass:
            self._begin_pass(self._encoder)
            self._in_pass = True
            self._passes += 1
        return self._encoder

    def _between_passes(self) -> Encoder:
        if self._encoder is None:
            self._encoder = self._new_encoder()
        if self._in_pass:
            self._in_pass = False
            self._encoder.dispatch([self._queue.tick])
            self._encoder.end_pass()
        return self._encoder

    def _new_encoder(self) -> Encoder:
        return self._queue.calls.encoder()

    def _begin_pass(self, encoder: Encoder) -> None:
        encoder.begin_pass()


def most_slices(work: int, workgroups: int, budget: int) -> int:
    """Into how many a dispatch is cut. Each is one row of the grid."""
    return max(min(-(-work // budget), workgroups, GRID_WIDTH), -(-workgroups // GRID_WIDTH))
