"""Drives a Loop from the host. Its body is a graph with cached plans like any other.

Carried values stay on the device, and counters on the host. So the loop waits for the GPU only
if its condition, or a branch in its body, depends on data.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgonnx.errors import ModelError
from wgonnx.gpu import stops
from wgonnx.model import Graph, Node
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.plan import Runner
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.sequences import bundled
from wgonnx.runtime.stack import Stack, alike
from wgonnx.runtime.values import Datum, OnDevice, OnHost, varying
from wgonnx.tensor import dtypes
from wgonnx.tensor.leaves import MAX_SIZES

_COUNTERS = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)
_GOING = OnHost(np.array(True), (), is_sizes=True)


class Loop:
    """Called with the trip count, the condition, the carried values, and those of `extras`.

    After no trips at all, the scan outputs are None: only a trace can tell their types.
    """

    def __init__(self, machine: Machine, node: Node, body: Graph, extras: Sequence[str]) -> None:
        self.node, self.body, self.extras = node, body, extras
        self._machine = machine
        self._read = {name for inner in body.nodes for name in inner.reads}
        self._read.update(info.name for info in body.outputs)
        self._rings: dict[str | int, Ring] = defaultdict(lambda: Ring(machine))
        """By the name of a value from outside, or by the number of a scan output."""

    def __call__(
        self, runner: Runner, arguments: list[Any], alive: Mapping[str, Datum]
    ) -> list[Datum]:
        machine, body = self._machine, self.body
        trips, going, carried, *extras = arguments
        outside = {**alive, **dict(zip(self.extras, extras, strict=True))}
        around = {n: self._resident(n, outside[n]) for n in body.captures if n in outside}
        # Exporters carry values that never change, so these too are uploaded only once.
        pairs = zip(body.inputs[2:], carried, strict=True)
        carried = [self._resident(info.name, _carried(datum)) for info, datum in pairs]
        count = len(carried)
        stacks = [
            Stack(machine, self._rings[number], f"trips_{info.name}")
            for number, info in enumerate(body.outputs[1 + count :])
        ]
        limit, condition = self._scalars([trips, going])
        if not isinstance(limit, int | None):
            raise ModelError(f"{self.node}: its trip count must be an integer, not {limit!r:.60}")
        for trip in itertools.count() if limit is None else range(limit):
            if condition is not None and not condition:
                break
            stops.check()
            values = [OnHost(np.array(trip, np.int64), (), is_sizes=True), _GOING, *carried]
            state = {
                info.name: value
                for info, value in zip(body.inputs, values, strict=True)
                if info.name in self._read
            }
            verdict, *results = runner.run(body, state | around)
            carried = [
                _following(old, _carried(new), info.name)
                for old, new, info in zip(carried, results, body.inputs[2:], strict=False)
            ]
            for stack, row in zip(stacks, results[count:], strict=True):
                self._append(stack, varying(row))
            if trip + 1 != limit:
                (condition,) = self._scalars([verdict])
        return [*carried, *(stack.result() for stack in stacks)]

    def _scalars(self, data: list[Datum]) -> list[Any]:
        arrays = self._machine.download(data)
        if not all(array is None or np.size(array) == 1 for array in arrays):
            raise ModelError(f"{self.node}: the trip count and the condition must be single values")
        return [None if array is None else np.asarray(array).item() for array in arrays]

    def _resident(self, name: str, datum: Datum) -> Datum:
        """A value from outside, in the form that costs least to use on every trip."""
        if not isinstance(datum, OnHost):
            return bundled(datum)
        if datum.array.size <= MAX_SIZES or datum.dtype.hasobject:
            return _counter(datum)
        data = dtypes.convert(datum.array, dtypes.on_device(datum.dtype))
        room = 1 << (data.nbytes - 1).bit_length()
        needed, ample = self._machine.split(data.nbytes), self._machine.split(room)
        lease = self._rings[name].take(needed, ample[: len(needed)])
        self._machine.upload(lease.buffers, data)
        return OnDevice(lease, datum.dtype, datum.shape, datum.labels)

    def _append(self, stack: Stack, row: Datum) -> None:
        if not isinstance(row, OnHost | OnDevice):
            raise ModelError(f"{self.node}: a scan output must be a tensor")
        if stack.first and not alike(stack.first, row):
            old, new = (f"{dtypes.name(x.dtype)} {list(x.shape)}" for x in (stack.first, row))
            raise ModelError(f"{self.node}: a scan output changes between trips, {old} to {new}")
        stack.append(row)


def _counter(datum: Datum) -> Datum:
    """A single integer on the host takes part in shape arithmetic, so testing it needs no wait."""
    if isinstance(datum, OnHost) and datum.array.size == 1 and datum.dtype in _COUNTERS:
        return replace(datum, is_sizes=True)
    return datum


def _carried(datum: Datum) -> Datum:
    """A carried value must not be baked into the body's plan: it is another one next time."""
    return _counter(varying(bundled(datum)))


def _following(old: Datum, new: Datum, name: str) -> Datum:
    """The next trip's carried value. An axis that has changed once is symbolic from then on."""
    if not isinstance(old, OnHost | OnDevice) or not isinstance(new, OnHost | OnDevice):
        return new
    if len(old.shape) != len(new.shape):
        return new
    labels = tuple(
        old.labels[axis] or new.labels[axis] if size == old.shape[axis] else f"{name}_{axis}"
        for axis, size in enumerate(new.shape)
    )
    return new if labels == new.labels else replace(new, labels=labels)
