"""The memory stage: shares buffers between tensors that are never alive at the same time.

Whole buffers are shared, never ranges of one: WebGPU will not bind a buffer for reading and
for writing in the same dispatch.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from wgonnx.compiler.generate import Shaders
from wgonnx.tensor import Target, dim
from wgonnx.tensor.leaves import Input
from wgonnx.wgsl.storage import Storage

Part: TypeAlias = tuple[Storage, int]

SEARCHED = 256
"""A free slot is sought among so many of the oldest and of the newest, to keep the cost linear."""


@dataclass(frozen=True)
class MemoryPlan:
    """Where each storage gets its buffers. Those of the schedule's outputs are new in each run."""

    shaders: Shaders
    slots: tuple[tuple[Part, ...], ...]
    """For each scratch buffer, the parts of tensors that take turns in it."""
    weights: tuple[Storage, ...]
    uploaded: Mapping[Storage, int]
    """The numbers of the arguments that arrive as arrays, and are written to their slots."""
    borrowed: Mapping[Storage, int]
    """The numbers of the arguments that bring their buffers along."""


def plan_memory(shaders: Shaders, _: Target) -> MemoryPlan:
    used = dict.fromkeys(storage for _, shader in shaders.steps for storage, _ in shader.buffers)
    inputs = {storage: x for storage in used if isinstance(x := storage.tensor, Input)}
    uploaded = {storage: x.number for storage, x in inputs.items() if x.on_host}
    borrowed = {storage: x.number for storage, x in inputs.items() if not x.on_host}
    apart = {*borrowed, *shaders.schedule.outputs}
    slots = _share({s: span for s, span in lifetimes(shaders).items() if s not in apart})
    return MemoryPlan(shaders, slots, tuple(s for s in used if s.weight), uploaded, borrowed)


def lifetimes(shaders: Shaders) -> dict[Storage, tuple[int, int]]:
    """The first and the last dispatch that need each storage, weights aside."""
    spans: dict[Storage, tuple[int, int]] = {}
    for number, (_, shader) in enumerate(shaders.steps):
        for storage, writes in shader.buffers:
            if not storage.weight:
                # What is read before it is written is a feed, which is there from the start.
                first = spans[storage][0] if storage in spans else number if writes else 0
                spans[storage] = first, number
    return spans


def _share(spans: Mapping[Storage, tuple[int, int]]) -> tuple[tuple[Part, ...], ...]:
    """Give every part a slot: largest first, each in the first free one."""
    parts = [(storage, part) for storage in spans for part in range(storage.parts)]
    parts.sort(key=lambda item: -dim.hint(item[0].part_size(item[1])))
    slots: list[list[Part]] = []
    busy: list[int] = []  # For each slot, a bit for each dispatch during which it is in use.
    for storage, part in parts:
        first, last = spans[storage]
        needed, known = (1 << last + 1) - (1 << first), range(len(slots))
        searched = itertools.chain(known[:SEARCHED], known[SEARCHED:][-SEARCHED:])
        if (number := next((n for n in searched if not busy[n] & needed), len(slots))) not in known:
            slots.append([])
            busy.append(0)
        slots[number].append((storage, part))
        busy[number] |= needed
    return tuple(map(tuple, slots))
