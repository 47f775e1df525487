"""A model's local functions, and how large the model will be once they are inlined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wgonnx.errors import ModelError
from wgonnx.model.graph import Graph, Node
from wgonnx.model.limits import MAX_FUNCTION_DEPTH, MAX_NODES, check_graph_depth

FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""

NAMES_PER_NODE = 16
"""So many inputs, outputs and attributes cost about as much to copy as one more node."""


@dataclass(frozen=True)
class Reference:
    """Stands, inside a function, for the value that the caller gives to this attribute."""

    name: str


@dataclass(frozen=True, eq=False)
class Function:
    """A body of nodes to be copied in wherever it is called."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    opset: int
    """Its version of the default domain."""
    defaults: Mapping[str, Any] = field(default_factory=dict)


def callee(node: Node, functions: Mapping[FunctionKey, Function]) -> Function | None:
    """The function that this node calls, if it is a call."""
    return functions.get((node.domain, node.op, node.overload))


def check_call_depth(depth: int) -> None:
    """Refuse a call that is made from within `depth` others, if that is too many."""
    if depth >= MAX_FUNCTION_DEPTH:
        raise ModelError(f"functions are nested past the limit of {MAX_FUNCTION_DEPTH} levels")


def check_expansion(graph: Graph, functions: Mapping[FunctionKey, Function]) -> None:
    """Refuse recursion, and a graph that would grow too large, without inlining anything."""
    count = _Census(functions).nodes(graph.nodes, depth=0)[None]
    if count > MAX_NODES:
        raise ModelError(
            f"the model has {count:,} nodes once its functions are inlined; "
            f"the limit is {MAX_NODES:,}"
        )


class _Census:
    """Counts each function once, however often it is called.

    A function may be handed a graph as an attribute, so its size is a formula: the key None
    counts its own nodes, and an attribute's name counts the copies it makes of that attribute.
    """

    def __init__(self, functions: Mapping[FunctionKey, Function]) -> None:
        self._functions = functions
        self._sizes: dict[Function, Counter[str | None]] = {}
        self._calls: list[Function] = []

    def nodes(self, nodes: Iterable[Node], depth: int) -> Counter[str | None]:
        check_graph_depth(depth)
        size: Counter[str | None] = Counter()
        for node in nodes:
            names = len(node.inputs) + len(node.outputs) + len(node.attributes)
            size[None] += 1 + names // NAMES_PER_NODE
            function = callee(node, self._functions)
            body = None if function is None else self._function(function, depth)
            if body is not None:
                size[None] += body[None]
            for name, value in node.attributes.items():
                self._add(size, value, 1 if body is None else body[name], depth)
        return size

    def _function(self, function: Function, depth: int) -> Counter[str | None]:
        if function in self._sizes:
            return self._sizes[function]
        if function in self._calls:
            cycle = [*self._calls[self._calls.index(function) :], function]
            path = " -> ".join(call.name for call in cycle)
            raise ModelError(f"function {function.name!r} is recursive: {path}")
        check_call_depth(len(self._calls))
        self._calls.append(function)
        size = self.nodes(function.nodes, depth)
        size[None] += (len(function.inputs) + len(function.defaults)) // NAMES_PER_NODE
        for name, value in function.defaults.items():
            self._add(size, value, size[name], depth)
        self._sizes[self._calls.pop()] = size
        return size

    def _add(self, size: Counter[str | None], value: Any, copies: int, depth: int) -> None:
        if isinstance(value, Reference):
            size[value.name] += copies
        elif isinstance(value, Graph):
            names = len(value.inputs) + len(value.outputs) + len(value.weights)
            size[None] += copies * (names // NAMES_PER_NODE)
            for key, count in self.nodes(value.nodes, depth + 1).items():
                size[key] += copies * count
