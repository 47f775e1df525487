"""Shares buffers between tensors that are never alive at the same time.

Whole buffers are shared, never ranges of one: WebGPU will not bind a buffer for reading and
for writing in the same dispatch.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeAlias

from wgonnx.compiler.fuse import Schedule
from wgonnx.tensor import dim
from wgonnx.wgsl.storage import Storage

Part: TypeAlias = tuple[Storage, int]

SEARCHED = 256
"""A free slot is sought among so many of the oldest and of the newest, to keep the cost linear."""


@dataclass
class Slot:
    """One buffer, and the parts of tensors that take turns in it."""

    parts: list[Part] = field(default_factory=list)
    busy: int = 0
    """A bit for each dispatch during which it holds something."""


def lifetimes(schedule: Schedule) -> dict[Storage, tuple[int, int]]:
    """The first and the last dispatch that need each storage, weights aside."""
    spans: dict[Storage, tuple[int, int]] = {}
    for number, (_, shader) in enumerate(schedule.steps):
        for storage, writes in shader.buffers:
            if not storage.weight:
                # What is read before it is written is a feed, which is there from the start.
                first = spans[storage][0] if storage in spans else number if writes else 0
                spans[storage] = first, number
    return spans


def share(schedule: Schedule, apart: Collection[Storage]) -> list[Slot]:
    """Give every storage but those `apart` a slot: largest first, each in the first free one."""
    spans = {storage: span for storage, span in lifetimes(schedule).items() if storage not in apart}
    parts = [(storage, part) for storage in spans for part in range(storage.parts)]
    parts.sort(key=lambda item: -dim.hint(item[0].part_size(item[1])))
    slots: list[Slot] = []
    for storage, part in parts:
        first, last = spans[storage]
        needed = (1 << last + 1) - (1 << first)
        searched = slots[:SEARCHED] + slots[max(SEARCHED, len(slots) - SEARCHED) :]
        slot = next((slot for slot in searched if not slot.busy & needed), None)
        if slot is None:
            slots.append(slot := Slot())
        slot.parts.append((storage, part))
        slot.busy |= needed
    return slots
