"""Drives a Loop from the host. Its body is a graph with cached plans like any other.

Carried values stay on the device, and counters on the host. So the loop waits for the GPU only
if its condition, or a branch in its body, depends on data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgonnx.errors import ModelError
from wgonnx.model import Graph, Node, ValueInfo
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.plan import Runner
from wgonnx.runtime.values import Datum, Fixed, Lease, OnDevice, OnHost, Ring, map_leaves
from wgonnx.tensor import dtypes


class Loop:
    """Called with the trip count, the condition, the carried values, and those of `extras`."""

    def __init__(self, machine: Machine, node: Node, body: Graph, extras: Sequence[str]) -> None:
        self.node, self.body, self.extras = node, body, extras
        self._read = {name for inner in body.nodes for name in inner.reads}
        self._read.update(info.name for info in body.outputs)
        self._rings = [Ring(machine.device) for _ in body.outputs]

    def __call__(
        self, runner: Runner, arguments: list[Any], alive: Mapping[str, Datum]
    ) -> list[Datum]:
        machine, body = runner.machine, self.body
        trips, going, carried, *extras = arguments
        around = {name: alive[name] for name in body.captures if name in alive}
        around.update(zip(self.extras, extras, strict=True))
        around = {name: map_leaves(_counter, datum) for name, datum in around.items()}
        carried = map_leaves(_varying, carried)
        count = len(carried)
        stacks = [_Stack(machine, ring, self.node) for ring in self._rings[1 + count :]]
        limit, condition = machine.download([trips, going])
        still: Datum = OnHost(np.array(True), (), is_sizes=True)
        for trip in itertools.count() if limit is None else range(limit.item()):
            if condition is not None and not condition.item():
                break
            values = [OnHost(np.array(trip, np.int64), (), is_sizes=True), still, *carried]
            state = {
                info.name: value
                for info, value in zip(body.inputs, values, strict=True)
                if info.name in self._read
            }
            verdict, *results = runner.run(body, state | around)
            carried = [
                _following(old, map_leaves(_varying, new), info.name)
                for old, new, info in zip(carried, results, body.inputs[2:], strict=False)
            ]
            for stack, row in zip(stacks, results[count:], strict=True):
                stack.append(row)
            if going is not None or limit is None:
                (condition,) = machine.download([verdict])
        declared = body.outputs[1 + count :]
        return [*carried, *(stack.result(i) for stack, i in zip(stacks, declared, strict=True))]


def _counter(leaf: Any) -> Any:
    """A single integer on the host takes part in shape arithmetic, so testing it needs no wait."""
    if isinstance(leaf, OnHost) and leaf.array.size == 1 and leaf.dtype in _COUNTERS:
        return replace(leaf, is_sizes=True)
    return leaf


_COUNTERS = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)


def _varying(leaf: Any) -> Any:
    """A carried constant must not be baked into the body's plan: it is another one next time."""
    if isinstance(leaf, Fixed) and (array := leaf.tensor.host) is not None:
        leaf = OnHost(array, (None,) * array.ndim)
    return _counter(leaf)


def _following(old: Datum, new: Datum, name: str) -> Datum:
    """The next trip's carried value. An axis that has changed once is symbolic from then on."""
    if not isinstance(old, OnHost | OnDevice) or not isinstance(new, OnHost | OnDevice):
        return new
    if len(old.shape) != len(new.shape):
        return new
    labels = tuple(
        f"{name}_{axis}"
        if old.labels[axis] or new.labels[axis] or size != old.shape[axis]
        else None
        for axis, size in enumerate(new.shape)
    )
    return new if labels == new.labels else replace(new, labels=labels)


class _Stack:
    """A scan output: one row from each trip, gathered in a buffer that doubles as it fills."""

    def __init__(self, machine: Machine, ring: Ring, node: Node) -> None:
        self._machine, self._ring, self._node = machine, ring, node
        self._first: OnHost | OnDevice | None = None
        self._lease = Lease(())
        self._rows = 0

    def append(self, datum: Datum) -> None:
        row = map_leaves(_varying, datum)
        if not isinstance(row, OnHost | OnDevice):
            raise ModelError(f"{self._node}: a scan output must be a tensor")
        first = self._first = self._first or row
        if (row.shape, row.dtype) != (first.shape, first.dtype):
            shapes = f"from {list(first.shape)} to {list(row.shape)}"
            raise ModelError(f"{self._node}: a scan output changes between trips, {shapes}")
        stored = dtypes.on_device(row.dtype)
        size = math.prod(row.shape) * stored.itemsize
        used = self._rows * size
        self._rows += 1
        if size == 0:
            return
        if used + size > sum(buffer.size for buffer in self._lease.buffers):
            old, parts = self._lease, self._machine.split(1 << (used + size - 1).bit_length())
            self._lease = self._ring.take(parts, parts)
            self._machine.copy(old.buffers, self._lease.buffers, 0, used)
        if isinstance(row, OnHost):
            self._machine.upload(self._lease.buffers, dtypes.convert(row.array, stored), used)
        else:
            self._machine.copy(row.lease.buffers, self._lease.buffers, used, size)

    def result(self, declared: ValueInfo) -> Datum:
        label = f"trips_{declared.name}"
        if (first := self._first) is None:
            shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
            empty = np.empty([0, *shape], declared.dtype or np.float32)
            return OnHost(empty, (label, *[None] * len(shape)))
        shape, labels = [self._rows, *first.shape], (label, *first.labels)
        if 0 in shape:
            return OnHost(np.empty(shape, first.dtype), labels)
        return OnDevice(self._lease, first.dtype, tuple(shape), labels)
