"""The trace stage. When an op asks for data that only the GPU has, the plan ends there.

The next plan starts at the same node, with the answer among its arguments, so the op is called
again and this time gets what it asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from wgonnx.compiler.arguments import Arguments, is_on_host
from wgonnx.compiler.batching import all_trips
from wgonnx.compiler.computation import Computation
from wgonnx.compiler.dry import empty_scans
from wgonnx.compiler.guards import Guards
from wgonnx.compiler.pauses import Action, Download, HostCall, Pause, RunLoop
from wgonnx.compiler.plan import Ending, Kept, split
from wgonnx.compiler.signature import Labels, Signature
from wgonnx.compiler.trace import Cursor, Environment, Tracer
from wgonnx.errors import Detour, MisfitError, WgonnxError
from wgonnx.model import Graph, Node
from wgonnx.tensor import Dim, Tensor, Value, constant, dim
from wgonnx.tensor.leaves import Sizes
from wgonnx.tensor.queries import Loop, ResultType, only_element, pinned, resolving

ANSWER = "\0answer "
"""Begins the names under which a node's answers wait in scope. No ONNX value is named so."""
MAX_INTRICACY = 200
"""A size can double in length with every node. One that is past this is pinned to its value."""


class Request(NamedTuple):
    """What to trace."""

    environment: Environment
    cursor: Cursor
    signature: Signature
    kept: Kept
    is_wary: bool = False
    """Whether guards have broken so often that simple sizes are no longer worth them."""


def capture(request: Request, guards: Guards) -> tuple[Computation, Ending]:
    tracer = _Capture(request, guards)
    try:
        with resolving(tracer):
            return split(tracer.run(request.cursor), {}, None, request.kept)
    except _Paused as stop:
        pause, results = stop.args
    names = tracer.live_names() + [name for name in tracer.scope if name.startswith(ANSWER)]
    return split(results, {name: tracer.scope[name] for name in names}, pause, request.kept)


class _Paused(Detour):
    """Its arguments are the Pause, and the values that its action works on."""


class _Capture(Tracer):
    """The tracer of one plan, and the `Resolver` of its ops."""

    def __init__(self, request: Request, guards: Guards) -> None:
        self._guards, self._arguments = guards, Arguments(request.signature, guards)
        scope = {name: self._arguments.value(x) for name, x in request.signature.arguments}
        super().__init__(scope, request.environment)
        self._asked = 0

    def call(self, node: Node) -> list[Value] | Graph:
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
        return list(map(_pinned_if_intricate, results))

    def explained(self, node: Node, error: WgonnxError) -> WgonnxError:
        explained = super().explained(node, error)
        if not isinstance(error, MisfitError):
            return explained
        values = ", ".join(f"{atom.text} = {size}" for atom, size in self._guards.symbols.items())
        message = f"{explained}\n  where {values}" if values else str(explained)
        nodes = [graph.nodes[position] for graph, position in reversed(self.frames)]
        return MisfitError(message, nodes, read_values=bool(self._guards.on_values))

    def pause(self, action: Action, operands: list[Value]) -> list[Any]:
        """End the plan here. When the next plan calls the op again, return the action's results."""
        answer = self._next_answer()
        if not isinstance(results := self.scope.get(answer), list):
            raise _Paused(Pause(tuple(self.frames), answer, action), operands)
        return results

    def integers(self, x: Tensor) -> list[Dim]:
        known = self._arguments.worked_out(x)
        known = self._arguments.symbolic(self._downloaded(known, known.elements is None))
        assert known.elements is not None
        return list(known.elements.ravel().tolist())

    def common_value(self, x: Tensor) -> Dim | None:
        return only_element(self._arguments.common_value(x))

    def array(self, x: Tensor) -> NDArray[Any]:
        x = self._downloaded(x, x.elements is None and not is_on_host(x))
        return self._arguments.exact(x) if x.elements is None else pinned(x)

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        fetched, *kept = self.pause(Download(), [x, *keep])
        known = self._arguments.symbolic(fetched).elements
        assert known is not None
        # The kept tensors come back with new symbols for their sizes. The op knows the old ones.
        return known.item(), [new.reshape(old.shape) for new, old in zip(kept, keep, strict=True)]

    def apply(
        self,
        function: Callable[..., Sequence[Any]],
        xs: Sequence[Tensor],
        types: Sequence[ResultType],
    ) -> list[Tensor]:
        labelled = [(dtype, _labels(self.node, shape)) for dtype, shape in types]
        return self.pause(HostCall(function, labelled), list(xs))

    def loop(self, loop: Loop) -> list[Value]:
        limits = loop.trips, loop.going
        trips, going = (x if x is None else self._arguments.worked_out(x) for x in limits)
        loop, scope = loop._replace(trips=trips, going=going), {**self.scope, **loop.extras}
        if (batched := all_trips(loop, scope, self.environment)) is not None:
            return batched
        operands: list[Value] = [trips, going, list(loop.carried), *loop.extras.values()]
        results = self.pause(RunLoop(loop.body, list(loop.extras)), operands)
        if None in results[len(loop.carried) :]:
            return [*loop.carried, *empty_scans(loop, scope, self.environment)]
        return results

    def _next_answer(self) -> str:
        self._asked += 1
        return f"{ANSWER}{self._asked - 1}"

    def _downloaded(self, x: Tensor, is_needed: bool) -> Tensor:
        """A question uses up an answer's name either way, since a pause can make `x` known."""
        if is_needed:
            (x,) = self.pause(Download(), [x])
        else:
            self._next_answer()
        return x


def _pinned_if_intricate(value: Value) -> Value:
    if type(value) is Sizes and _are_intricate(value.elements.flat):
        return constant(pinned(value))
    if isinstance(value, Tensor) and _are_intricate(value.shape):
        return value.reshape([int(size) for size in value.shape])
    return value


def _are_intricate(values: Iterable[Dim]) -> bool:
    return any(isinstance(x, dim.Expr) and dim.intricacy(x) > MAX_INTRICACY for x in values)


def _labels(node: Node, shape: Sequence[Dim | None]) -> Labels:
    return tuple(
        None if isinstance(size, int) else f"{node.op}_{axis}" if size is None else str(size)
        for axis, size in enumerate(shape)
    )
