"""One stretch of a graph, from a cursor to the end or to where the host must step in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from wgonnx.compiler.appends import in_place
from wgonnx.compiler.fuse import fuse
from wgonnx.compiler.guards import Guards
from wgonnx.compiler.lower import lower
from wgonnx.compiler.trace import Cursor
from wgonnx.model import Graph
from wgonnx.patterns import recognise
from wgonnx.runtime.executable import Executable
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.signature import Reading, Signature
from wgonnx.runtime.values import (
    Datum,
    Fixed,
    Labels,
    Leaf,
    Lease,
    OnDevice,
    OnHost,
    leaves_of,
    map_leaves,
)
from wgonnx.tensor import Dim, Tensor, Value, dtypes
from wgonnx.tensor.leaves import Input, Sizes


class Runner(Protocol):
    machine: Machine

    def run(self, graph: Graph, state: Mapping[str, Datum]) -> list[Datum]: ...


Action: TypeAlias = Callable[[Runner, list[Datum], Mapping[str, Datum]], list[Datum]]
"""The host's work between two plans. It gets its arguments, and the values that are alive."""


@dataclass(frozen=True)
class Pause:
    """Why a plan stops short. The action's results join the state under the name `answer`."""

    cursor: Cursor
    answer: str
    action: Action


Maker: TypeAlias = Callable[[Sequence[Leaf], list[int], list[Lease]], Leaf]


class Plan:
    """`results` are the graph's outputs or, at a pause, the arguments of its action.

    `kept` has the positions of the outputs that the user keeps on the device. It is None if they
    are not for the user, and then, as at a pause, float16 takes a word for each element.
    """

    def __init__(
        self,
        machine: Machine,
        signature: Signature,
        guards: Guards,
        readings: Sequence[Reading],
        results: list[Value],
        alive: Mapping[str, Value],
        pause: Pause | None,
        kept: Collection[int] | None,
    ) -> None:
        self.pause, self._readings = pause, readings
        self._dims: list[Dim] = []
        self._computed: list[Tensor] = []
        delivers = kept is not None and pause is None
        self._on_host = on_host = {
            number for number, leaf in enumerate(signature.leaves) if isinstance(leaf, OnHost)
        }
        self._results = map_leaves(self._maker if delivers else self._wide_maker, results)
        self._alive = {name: map_leaves(self._keeper, value) for name, value in alive.items()}

        lasting = set() if pause else set(leaves_of([results[number] for number in kept or ()]))
        numbers = [number for number, x in enumerate(self._computed) if x in lasting]
        outputs = recognise(self._computed) if machine.target.fuses else self._computed
        outputs, appends = in_place(outputs, numbers, on_host)
        self._appends = [
            (append.output, append.argument, self._span([append.runs, append.filled, append.pitch]))
            for append in appends
        ]
        halved = set(range(len(outputs)) if delivers else ())
        halved -= {append.output for append in appends if not append.halved}
        schedule = fuse(lower(outputs, machine.target), machine.target, halved=halved)
        self.executable = Executable(machine, schedule, guards, on_host)
        self._computed = []
        self._holds, self._evaluate = guards.checker(), guards.evaluator(self._dims)
        self._symbols: tuple[int, ...] | None = None
        self._sizes: list[int] = []

    def bind(self, signature: Signature) -> tuple[int, ...] | None:
        """The values of its symbols for these arguments, or None if it does not hold for them."""
        values = signature.sizes
        if not all(r.accepts(signature.leaves[r.leaf], values) for r in self._readings):
            return None
        symbols = tuple(values)
        return symbols if symbols == self._symbols or self._holds(*symbols) else None

    def run(
        self, symbols: tuple[int, ...], leaves: Sequence[Leaf]
    ) -> tuple[list[Datum], dict[str, Datum]]:
        if symbols != self._symbols:
            self._sizes, self._symbols = self._evaluate(*symbols), symbols
        extended = {}
        for output, argument, span in self._appends:
            old = leaves[argument]
            assert isinstance(old, OnDevice)
            extended[output] = self.executable.machine.extend(old, *self._sizes[span])
        leases = self.executable.run(symbols, leaves, extended)

        def make(maker: Maker) -> Leaf:
            return maker(leaves, self._sizes, leases)

        alive = {name: map_leaves(make, makers) for name, makers in self._alive.items()}
        return map_leaves(make, self._results), alive

    def _keeper(self, x: Tensor) -> Maker:
        """Constants cross a pause as they are, to be fused and packed where they are used."""
        return _always(Fixed(x)) if x.constant else self._maker(x)

    def _wide_maker(self, x: Tensor) -> Maker:
        """The host's actions copy buffers about, so they get a word for each element."""
        is_halved = isinstance(x, Input) and x.halved and x.number not in self._on_host
        return self._maker(x.stored() if is_halved else x)

    def _maker(self, x: Tensor) -> Maker:
        """How a run comes by the value of `x`."""
        dtype = x.dtype
        if x.constant and x.host is not None:
            return _always(Fixed(x))
        if isinstance(x, Input):
            argument = x.number
            return lambda leaves, sizes, leases: leaves[argument]
        shape = self._span(x.shape)
        labels: Labels = tuple(None if isinstance(size, int) else str(size) for size in x.shape)
        if isinstance(x, Sizes):
            elements = self._span(list(x.host.flat))
            return lambda leaves, sizes, leases: OnHost(
                dtypes.wrapped(sizes[elements], dtype).reshape(sizes[shape]), labels, is_sizes=True
            )
        if x.size == 0:
            return lambda leaves, sizes, leases: OnHost(np.empty(sizes[shape], dtype), labels)
        dtypes.kind(dtype)  # Refuses strings, with the reason.
        number = len(self._computed)
        self._computed.append(x)
        return lambda leaves, sizes, leases: OnDevice(
            leases[number], dtype, tuple(sizes[shape]), labels
        )

    def _span(self, values: Sequence[Dim]) -> slice:
        self._dims += values
        return slice(len(self._dims) - len(values), len(self._dims))


def _always(leaf: Leaf) -> Maker:
    return lambda leaves, sizes, leases: leaf
