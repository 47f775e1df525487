"""Walks a graph and calls each node's op on lazy tensors. Shapes and types fall out of that.

An op may answer with a graph in place of its results, as If does with the branch it takes. That
graph is spliced in, so its work fuses with what surrounds it. The place that a trace has reached
is a `Cursor`, from which a later trace can go on.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import TypeAlias
from weakref import WeakSet

from wgonnx import stops
from wgonnx.compiler.narrowing import went_through_float32
from wgonnx.errors import MisfitError, ModelError, WgonnxError, require
from wgonnx.model import Graph, Node, Weight
from wgonnx.model.limits import check_shape
from wgonnx.ops.registry import Operators
from wgonnx.tensor import Tensor, Value, dim, dtypes
from wgonnx.tensor.core import ORIGIN
from wgonnx.tensor.leaves import Constant
from wgonnx.text import shape_text

Cursor: TypeAlias = tuple[tuple[Graph, int], ...]
"""The graphs that have been entered, outermost first, each with the node it has reached."""

SHOWN_VALUES = 8


class Environment:
    """What all traces of a model share: its ops, and the initializers of the graphs entered."""

    def __init__(self, operators: Operators) -> None:
        self.operators = operators
        self.weights: dict[str, Weight] = {}
        self._tensors: dict[str, Tensor] = {}
        self.narrowing_ops: dict[str, str] = {}
        """Those that were seen to compute float64 in float32, each with such a node's label."""
        self._entered: WeakSet[Graph] = WeakSet()

    def enter(self, graph: Graph) -> None:
        if graph not in self._entered:
            self.weights.update(graph.weights)
            self._entered.add(graph)

    def constant(self, name: str) -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = Constant(self.weights[name])
        return self._tensors[name]


class Tracer:
    def __init__(self, scope: MutableMapping[str, Value], environment: Environment) -> None:
        self.scope, self.environment = scope, environment
        self.frames: list[tuple[Graph, int]] = []

    def __getitem__(self, name: str) -> Value:
        if not name:
            return None
        return self.scope[name] if name in self.scope else self.environment.constant(name)

    @property
    def node(self) -> Node:
        graph, position = self.frames[-1]
        return graph.nodes[position]

    def run(self, cursor: Cursor) -> list[Value]:
        """Trace from the cursor to the end, and return the outermost graph's outputs."""
        self.frames = list(cursor)
        for graph, _ in cursor:
            self.environment.enter(graph)
        while True:
            graph, position = self.frames[-1]
            results: list[Value] | Graph
            if position < len(graph.nodes):
                results = self.call(self.node)
            else:
                results = [self[info.name] for info in graph.outputs]
                self.frames.pop()
                if not self.frames:
                    return results
            if isinstance(results, Graph):
                self.environment.enter(results)
                self.frames.append((results, 0))
            else:
                self._define(self.node, results)
                graph, position = self.frames.pop()
                self.frames.append((graph, position + 1))

    def call(self, node: Node) -> list[Value] | Graph:
        inputs = [self[name] for name in node.inputs]
        with self.blaming(node):
            results = self.environment.operators.call(node, inputs)
        if isinstance(results, list) and went_through_float32(results, inputs):
            self.environment.narrowing_ops.setdefault(node.op, node.label)
        return results

    def live_names(self) -> list[str]:
        """The values in scope that the present node, or any after it, may still need."""
        reads = set(self.node.reads)
        return [name for name in self.scope if name in reads or self.is_read_later(name)]

    def is_read_later(self, name: str) -> bool:
        return any(graph.last_uses.get(name, 0) > at for graph, at in self.frames)

    def _define(self, node: Node, results: list[Value]) -> None:
        with self.blaming(node):
            require_outputs(node, len(results))
            for name, value in zip(node.outputs, results, strict=False):
                if isinstance(value, Tensor):
                    check_shape(list(map(dim.hint, value.shape)), "its result", MisfitError)
                if name:
                    self.scope[name] = value

    @contextmanager
    def blaming(self, node: Node) -> Iterator[None]:
        """Attribute new tensors, and any failure, to this node."""
        stops.check()
        token = ORIGIN.set((node.label,))
        try:
            yield
        except WgonnxError as error:
            raise self.explained(node, error) from error.__cause__
        finally:
            ORIGIN.reset(token)

    def explained(self, node: Node, error: WgonnxError) -> WgonnxError:
        """The error with its node and that node's inputs."""
        names = self.environment.operators.input_names(node)
        rows = [
            (role, repr(name), _described(self[name]))
            for role, name in zip(names, node.inputs, strict=True)
            if name in self.scope or name in self.environment.weights  # Or a pause dropped it.
        ]
        widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
        table = "".join(f"\n  {a:{widths[0]}}  {b:{widths[1]}}  {c}" for a, b, c in rows)
        kind = ModelError if isinstance(error, MisfitError) else type(error)
        return kind(f"{node}: {error}{table}")


def require_outputs(node: Node, count: int) -> None:
    require(not any(node.outputs[count:]), f"it lists {len(node.outputs)} outputs, but has {count}")


def _described(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    if not isinstance(value, Tensor):
        return "no value" if value is None else "a value whose shape is not known"
    text = f"{dtypes.name(value.dtype):7} {shape_text(value.shape)}"
    if value.elements is not None and value.elements.size <= SHOWN_VALUES:
        text += f" = {value.elements.tolist()}"
    return text
