"""Traces one plan. When an op asks for data that only the GPU has, the plan ends there.

The next plan starts at the same node, with the answer among its arguments, so the op is called
again and this time gets what it asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.compiler.batching import all_trips
from wgonnx.compiler.dry import empty_scans
from wgonnx.compiler.guards import Guards
from wgonnx.compiler.trace import Cursor, Tracer, Weights
from wgonnx.errors import InputError, MisfitError, WgonnxError
from wgonnx.gpu import stops
from wgonnx.model import Graph, Node
from wgonnx.runtime.loop import Loop
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.plan import Action, Pause, Plan, Runner
from wgonnx.runtime.sequences import TracedBundle
from wgonnx.runtime.signature import Reading, Signature, content_of, outline
from wgonnx.runtime.values import Bundle, Datum, Fixed, Leaf, OnHost, map_leaves
from wgonnx.tensor import Dim, Tensor, Value, dim, dtypes, sizes
from wgonnx.tensor.core import Rewriter, postorder
from wgonnx.tensor.launches import Call, Launch
from wgonnx.tensor.leaves import MAX_SIZES, Input, Sizes
from wgonnx.tensor.queries import Blank, hosted_by

ANSWER = "\0answer "
"""Begins the names under which a node's answers wait in scope. No ONNX value is named so."""
MAX_INTRICACY = 200
"""A size can double in length with every node. One that is past this is tied to its value."""


class _Paused(Exception):  # noqa: N818 (it is no error)
    def __init__(self, answer: str, action: Action, arguments: list[Value]) -> None:
        self.answer, self.action, self.arguments = answer, action, arguments


class Capture(Tracer):
    """`blame` is the error for shapes that do not fit: the feeds' fault, or the model's."""

    def __init__(
        self,
        machine: Machine,
        weights: Weights,
        signature: Signature,
        blame: type[WgonnxError],
        guards: Guards,
    ) -> None:
        super().__init__({}, weights)
        self._machine, self._signature, self._blame = machine, signature, blame
        self._guards = guards
        self._symbols = [self._guards.symbol(label, size) for label, size in signature.symbols]
        self._readings: list[Reading] = []
        self._read: dict[int, Tensor] = {}
        self._asked = 0

    def plan(
        self, cursor: Cursor, state: Mapping[str, Datum], kept: Collection[int] | None
    ) -> Plan:
        with dim.consulting(self._guards), hosted_by(self):
            numbers = iter(range(len(self._signature.leaves)))
            for name, datum in state.items():
                self.scope[name] = map_leaves(lambda leaf: self._admit(leaf, next(numbers)), datum)
            alive: dict[str, Value] = {}
            try:
                results, pause = self.run(cursor), None
            except _Paused as stop:
                results, pause = stop.arguments, Pause(tuple(self.frames), stop.answer, stop.action)
                names = self.live_names() + [n for n in self.scope if n.startswith(ANSWER)]
                alive = {name: self.scope[name] for name in names}
            self.scope.clear()  # A traced bundle refers back to us, and would keep our buffers.
            plan = (self._machine, self._signature, self._guards, self._readings)
            return Plan(*plan, results, alive, pause, kept)

    def _admit(self, leaf: Leaf, number: int) -> Tensor:
        if isinstance(leaf, Fixed):
            return leaf.tensor
        shape = [
            size if size >= 0 else self._symbols[~size] for size in self._signature.axes[number]
        ]
        if isinstance(leaf, Bundle):
            return TracedBundle(shape, number, lambda *ask: self._pause(self._next_answer(), *ask))
        halved = leaf.dtype == dtypes.FLOAT16 if isinstance(leaf, OnHost) else leaf.lease.halved
        x = Input(shape, leaf.dtype, number, halved)
        return self._symbolic(x) if isinstance(leaf, OnHost) and leaf.is_sizes else x

    def call(self, node: Node) -> list[Value] | Graph:
        stops.check()
        self._asked = 0
        results = super().call(node)
        for number in range(self._asked):
            self.scope.pop(f"{ANSWER}{number}", None)
        if isinstance(results, Graph):
            return results
        # Each edit copies a sequence, and all those copies would take quadratic memory.
        for name in node.inputs:
            if isinstance(self.scope.get(name), list) and not self.is_read_later(name):
                self.scope[name] = None
        return list(map(_tamed, results))

    def explained(self, node: Node, error: WgonnxError) -> WgonnxError:
        explained = super().explained(node, error)
        if not isinstance(error, MisfitError):
            return explained
        values = ", ".join(f"{atom.text} = {size}" for atom, size in self._guards.symbols.items())
        blame = InputError if self._readings else self._blame
        return blame(f"{explained}\n  where {values}" if values else str(explained))

    # What ops may ask: see wgonnx.tensor.queries.Host.

    def integers(self, x: Tensor) -> list[Dim]:
        answer = self._next_answer()
        known = self._from_feeds(x)
        if known is None:
            (fetched,) = self._pause(answer, _download, [x])
            known = self._symbolic(fetched)
        assert known.host is not None
        return list(known.host.ravel().tolist())

    def array(self, x: Tensor) -> NDArray[Any]:
        answer = self._next_answer()
        if x.host is not None:
            return np.array([int(size) for size in x.host.flat], x.dtype).reshape(x.host.shape)
        if self._feed(x) is None:
            (x,) = self._pause(answer, _download, [x])
        feed = self._feed(x)
        assert feed is not None
        assert isinstance(x, Input)
        for size in x.shape:
            int(size)  # The content says nothing of the shape, so pin that too.
        self._readings.append(Reading(x.number, content=content_of(feed)))
        return feed.array.copy()

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        fetched, *kept = self._pause(self._next_answer(), _download_first, [x, *keep])
        known = self._symbolic(fetched).host
        assert known is not None
        # The kept tensors come back with new symbols for their sizes. The op knows the old ones.
        return known.item(), [new.reshape(old.shape) for new, old in zip(kept, keep, strict=True)]

    def apply(
        self, function: Callable[..., Sequence[Any]], xs: Sequence[Tensor], blanks: Sequence[Blank]
    ) -> list[Tensor]:
        node = self.node

        def action(runner: Runner, arguments: list[Datum], _: object) -> list[Datum]:
            try:
                arrays = function(*runner.machine.download(arguments))
            except WgonnxError as error:
                raise type(error)(f"{node}: {error}") from error.__cause__
            return [
                OnHost(np.asarray(array, dtype), _labels(node, shape))
                for array, (dtype, shape) in zip(arrays, blanks, strict=True)
            ]

        return self._pause(self._next_answer(), action, list(xs))

    def loop(
        self,
        body: Graph,
        trips: Tensor | None,
        going: Tensor | None,
        carried: Sequence[Value],
        scope: Mapping[str, Value] | None = None,
    ) -> list[Value]:
        scope = scope or {}
        limits = [x if x is None else self._from_feeds(x, x) for x in (trips, going)]
        if (count := _sure_trips(*limits)) is not None:
            batched = all_trips(body, count, carried, {**self.scope, **scope}, self.weights)
            if batched is not None:
                return batched
        action = Loop(self._machine, self.node, body, list(scope))
        arguments = [*limits, list(carried), *scope.values()]
        results = self._pause(self._next_answer(), action, arguments)
        if None in results[len(carried) :]:
            return [*carried, *empty_scans(body, carried, {**self.scope, **scope}, self.weights)]
        return results

    def _next_answer(self) -> str:
        self._asked += 1
        return f"{ANSWER}{self._asked - 1}"

    def _pause(self, answer: str, action: Action, arguments: list[Value]) -> list[Any]:
        results = self.scope.get(answer)
        if not isinstance(results, list):
            raise _Paused(answer, action, arguments)
        return results

    def _feed(self, x: Tensor) -> OnHost | None:
        leaf = self._signature.leaves[x.number] if isinstance(x, Input) else None
        return leaf if isinstance(leaf, OnHost) else None

    def _symbolic(self, x: Tensor) -> Tensor:
        """An argument that is on the host, with a symbol for each of its elements."""
        feed = self._feed(x)
        if feed is None:
            return x
        assert isinstance(x, Input)
        if x.number not in self._read:
            values = feed.array.ravel().tolist()
            self._readings.append(Reading(x.number, list(map(outline, values))))
            elements = [
                value
                if abs(value) < 2
                else self._guards.symbol("n", abs(value)) * (value // abs(value))
                for value in values
            ]
            shape = [int(size) for size in x.shape]
            self._read[x.number] = sizes(np.array(elements, object).reshape(shape), x.dtype)
        return self._read[x.number]

    def _from_feeds(self, x: Tensor, otherwise: Tensor | None = None) -> Tensor | None:
        """`x` as the host can work it out from small integer feeds, which saves a wait."""
        if x.host is not None or self._feed(x) is not None:
            return self._symbolic(x)
        steps = postorder([x])
        for step in steps:
            small = dim.hint(step.size) <= MAX_SIZES and not dtypes.is_float(step.dtype)
            remote = isinstance(step, Input) and self._feed(step) is None
            if not small or remote or isinstance(step, Launch | Call):
                return otherwise
        (known,) = Rewriter(self._symbolic)([x])
        return otherwise if known.host is None else known


def _tamed(value: Value) -> Value:
    if type(value) is Sizes and _are_intricate(value.host.flat):
        fixed = np.array([int(size) for size in value.host.flat], object)
        return sizes(fixed.reshape(value.host.shape), value.dtype)
    if isinstance(value, Tensor) and _are_intricate(value.shape):
        return value.reshape([int(size) for size in value.shape])
    return value


def _are_intricate(values: Iterable[Dim]) -> bool:
    return any(isinstance(x, dim.Expr) and dim.intricacy(x) > MAX_INTRICACY for x in values)


def _sure_trips(trips: Tensor | None, going: Tensor | None) -> Dim | None:
    """The trip count, if the host knows it and knows that the loop starts."""
    starts = going is None or (going.host is not None and going.host.tolist() in (True, [True]))
    if not starts or trips is None or trips.host is None or trips.host.size != 1:
        return None
    count: Dim = trips.host.item()
    return count if trips.dtype == dtypes.INT64 else None


def _labels(node: Node, shape: Sequence[Dim | None]) -> tuple[str | None, ...]:
    return tuple(
        None if isinstance(size, int) else f"{node.op}_{axis}" if size is None else str(size)
        for axis, size in enumerate(shape)
    )


def _download(runner: Runner, arguments: list[Datum], _: object) -> list[Datum]:
    return [OnHost(a, (None,) * a.ndim) for a in runner.machine.download(arguments)]


def _download_first(runner: Runner, arguments: list[Datum], alive: object) -> list[Datum]:
    return [*_download(runner, arguments[:1], alive), *arguments[1:]]
