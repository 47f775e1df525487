"""Drives a Loop from the host. Its body is a graph with cached plans like any other.

Carried values stay on the device, and counters on the host. So the loop waits for the GPU only
if its condition, or a branch in its body, depends on data.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wgonnx import stops
from wgonnx.compiler.pauses import RunLoop
from wgonnx.compiler.signature import Fixed
from wgonnx.errors import ModelError
from wgonnx.model import Graph, Node
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.stack import Stack, alike
from wgonnx.runtime.transfers import Transfers
from wgonnx.runtime.values import Datum, OnDevice, OnHost, bundled, varying
from wgonnx.tensor import constant, dtypes
from wgonnx.tensor.leaves import MAX_SIZES
from wgonnx.tensor.queries import trip_inputs
from wgonnx.text import shape_text

MAX_HOST_FLOATS = 5
"""So few may be settings that the body reads on the host, such as the scales of a Resize."""
_COUNTERS = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)
_GOING = Fixed.of(constant(True))


class LoopDriver:
    """`run` runs a graph on a state. `rings` keeps buffers from one run of the loop to the next."""

    def __init__(
        self,
        node: Node,
        run: Callable[[Graph, Mapping[str, Datum]], list[Datum]],
        transfers: Transfers,
        rings: Mapping[str | int, Ring],
    ) -> None:
        self.node, self._run, self._transfers, self._rings = node, run, transfers, rings

    def drive(self, loop: RunLoop, operands: list[Any], alive: Mapping[str, Datum]) -> list[Datum]:
        """After no trips at all, the scan outputs are None: only a trace can tell their types."""
        body, (trips, going, carried, *extras) = loop.body, operands
        outside = {**alive, **dict(zip(loop.extras, extras, strict=True))}
        around = {n: self._resident(n, outside[n]) for n in body.captures if n in outside}
        # Exporters carry values that never change, so these too are uploaded only once.
        pairs = zip(body.inputs[2:], carried, strict=True)
        carried = [self._resident(info.name, _carried(datum)) for info, datum in pairs]
        count = len(carried)
        stacks = [
            Stack(self._transfers, self._rings[number], f"trips_{info.name}")
            for number, info in enumerate(body.outputs[1 + count :])
        ]
        limit, condition = self._scalars([trips, going])
        counter, _, *names = (info.name for info in body.inputs)
        state: dict[str, Datum] = trip_inputs(body, None, _GOING, carried)
        state = {name: x for name, x in state.items() if name in body.last_uses} | around
        answered: Datum = []
        for trip in itertools.count() if limit is None else range(limit):
            if condition is not None and not condition:
                break
            stops.check()
            if counter in state:
                state[counter] = OnHost(np.array(trip, np.int64), (), is_sizes=True)
            going, *results = self._run(body, state)
            for place, name in enumerate(names):
                carried[place] = _following(carried[place], results[place], name)
                if name in state:
                    state[name] = carried[place]
            for stack, row in zip(stacks, results[count:], strict=True):
                self._append(stack, row)
            if trip + 1 != limit and going is not answered:
                (condition,), answered = self._scalars([going]), going
        return [*carried, *(stack.result() for stack in stacks)]

    def _scalars(self, data: list[Datum]) -> list[Any]:
        arrays = self._transfers.download(data)
        if not all(array is None or np.size(array) == 1 for array in arrays):
            raise ModelError(f"{self.node}: the trip count and the condition must be single values")
        return [None if array is None else np.asarray(array).item() for array in arrays]

    def _resident(self, name: str, datum: Datum) -> Datum:
        """A value from outside, in the form that costs least to use on every trip."""
        if not isinstance(datum, OnHost):
            return bundled(datum)
        most = MAX_HOST_FLOATS if dtypes.is_float(datum.dtype) else MAX_SIZES
        if datum.array.size <= most or datum.dtype.hasobject:
            return _counter(datum)
        data = dtypes.convert(datum.array, dtypes.on_device(datum.dtype))
        lease = self._rings[name].take(self._transfers.split(data.nbytes))
        self._transfers.upload(lease.buffers, data)
        return OnDevice(lease, datum.dtype, datum.shape, datum.labels)

    def _append(self, stack: Stack, row: Datum) -> None:
        if type(row) is not OnDevice and not isinstance(row := varying(row), OnHost):
            raise ModelError(f"{self.node}: a scan output must be a tensor")
        if stack.first and not alike(stack.first, row):
            old, new = (f"{dtypes.name(x.dtype)} {shape_text(x.shape)}" for x in (stack.first, row))
            raise ModelError(f"{self.node}: a scan output changes between trips, {old} to {new}")
        stack.append(row)


def _counter(datum: Datum) -> Datum:
    """A single integer on the host takes part in shape arithmetic, so testing it needs no wait."""
    if isinstance(datum, OnHost) and datum.array.size == 1 and datum.dtype in _COUNTERS:
        return OnHost(datum.array, datum.labels, is_sizes=True)
    return datum


def _carried(datum: Datum) -> Datum:
    """A carried value must not be baked into the body's plan: it is another one next time."""
    return _counter(varying(bundled(datum)))


def _following(old: Datum, new: Datum, name: str) -> Datum:
    """The next trip's carried value. An axis that has changed once is symbolic from then on."""
    if (
        type(old) is OnDevice
        and type(new) is OnDevice
        and (old.shape, old.labels) == (new.shape, new.labels)
    ):
        return new
    new = _carried(new)
    if not isinstance(old, OnHost | OnDevice) or not isinstance(new, OnHost | OnDevice):
        return new
    if len(old.shape) != len(new.shape):
        return new
    labels = tuple(
        old.labels[axis] or new.labels[axis] if size == old.shape[axis] else f"{name}_{axis}"
        for axis, size in enumerate(new.shape)
    )
    return new.labelled(labels)
