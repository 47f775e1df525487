"""Gives every value a name of its own, inlines function calls, and puts nodes in running order.

All the values of a graph are declared before any of its nodes is looked at, so the order of the
nodes in the file does not matter. The main graph is declared first and so keeps its names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from wgonnx.errors import ModelError
from wgonnx.model.functions import Function, FunctionKey, Reference, callee, check_call_depth
from wgonnx.model.graph import Graph, Node
from wgonnx.model.limits import check_graph_depth
from wgonnx.model.order import running_order

MAX_PREFIX = 200
"""Characters of a call's name that are handed down to the names inside it."""


@dataclass(frozen=True)
class _Scope:
    """What the names in one graph, or in one call of a function, stand for."""

    values: dict[str, str]
    """The file's name to ours; empty for an optional input that the caller left out."""
    parent: _Scope | None = None
    prefix: str = ""
    arguments: Mapping[str, tuple[Any, _Scope]] = field(default_factory=dict)
    """The call's attributes, each with the scope it was written in: a graph captures from it."""
    calls: int = 0
    """How many calls are being inlined around this place."""

    def find(self, name: str, reader: object) -> str:
        scope: _Scope | None = self
        while scope is not None:
            if name in scope.values:
                return scope.values[name]
            scope = scope.parent
        raise ModelError(
            f"{reader} needs {name!r}, which is never produced: "
            "no input, initializer or node has that name"
        )

    def resolve(self, value: Any) -> tuple[Any, _Scope] | None:
        """An attribute's value and its scope; None if it refers to one that was left out."""
        return self.arguments.get(value.name) if isinstance(value, Reference) else (value, self)


class Linker:
    """Links graphs into one space of names. Those in `outside` exist already and may be read."""

    def __init__(
        self, functions: Mapping[FunctionKey, Function], outside: Iterable[str] = ()
    ) -> None:
        self._functions = functions
        self._root = _Scope({name: name for name in ("", *outside)})
        self._taken = set(self._root.values)
        self._clashes: Counter[str] = Counter()

    def link(self, graph: Graph) -> Graph:
        """Return the graph with the guarantees that `wgonnx.model.graph` describes."""
        return self._graph(graph, self._root, depth=0)

    def _graph(self, graph: Graph, outer: _Scope, depth: int) -> Graph:
        check_graph_depth(depth)
        scope = replace(outer, values={}, parent=outer)
        inputs = [info.name for info in graph.inputs]
        defaults = graph.weights.keys() & inputs
        constants = [name for name in graph.weights if name and name not in defaults]
        own = _distinct([*inputs, *constants, *_produced(graph.nodes)], f"graph {graph.name!r}")
        scope.values.update((name, self._fresh(scope.prefix + name)) for name in own)

        nodes = list(self._nodes(graph.nodes, scope, depth))
        reader = f"an output of graph {graph.name!r}"
        outputs = [replace(info, name=scope.find(info.name, reader)) for info in graph.outputs]
        if not all(info.name for info in outputs):
            raise ModelError(f"{reader} is an optional input that was left out")
        return Graph(
            name=graph.name,
            inputs=tuple(replace(info, name=scope.values[info.name]) for info in graph.inputs),
            outputs=tuple(outputs),
            nodes=running_order(nodes),
            weights={scope.values[name]: value for name, value in graph.weights.items() if name},
            renamed={name: ours for name, ours in scope.values.items() if name != ours},
        )

    def _nodes(self, nodes: Iterable[Node], scope: _Scope, depth: int) -> Iterator[Node]:
        for node in nodes:
            inputs = tuple([name and scope.find(name, node) for name in node.inputs])
            outputs = tuple([name and scope.values[name] for name in node.outputs])
            arguments = {
                key: argument
                for key, value in node.attributes.items()
                if (argument := scope.resolve(value)) is not None
            }
            name = node.name and scope.prefix + node.name
            attributes: dict[str, Any] = {}
            linked = Node(node.op, node.domain, node.opset, name, inputs, outputs, attributes)
            if function := callee(node, self._functions):
                inner = self._enter(function, linked, arguments, scope)
                yield from self._inline(function, linked, inner, depth)
                continue
            for key, (value, home) in arguments.items():
                if isinstance(value, Graph):
                    value = self._graph(value, replace(home, calls=scope.calls), depth + 1)
                attributes[key] = value
            yield linked

    def _enter(
        self, function: Function, call: Node, given: dict[str, tuple[Any, _Scope]], caller: _Scope
    ) -> _Scope:
        """The scope of a call, with its inputs and attributes bound."""
        check_call_depth(caller.calls)
        if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
            raise ModelError(
                f"{call} has {len(call.inputs)} inputs and {len(call.outputs)} outputs, but the "
                f"function has {len(function.inputs)} and {len(function.outputs)}"
            )
        bound = zip_longest(function.inputs, call.inputs, fillvalue="")
        prefix = (call.name or caller.prefix + function.name)[-MAX_PREFIX:] + "/"
        scope = _Scope(dict(bound), self._root, prefix, given, caller.calls + 1)
        for key, value in function.defaults.items():
            # Defaults see no attributes, or they could multiply each other uncounted.
            if key not in given and not isinstance(value, Reference):
                given[key] = (value, replace(scope, arguments={}))
        return scope

    def _inline(self, function: Function, call: Node, scope: _Scope, depth: int) -> Iterator[Node]:
        place = f"function {function.name!r}"
        results = [pair for pair in zip(function.outputs, call.outputs, strict=False) if pair[1]]
        targets = dict(results)
        for name in _distinct([*filter(None, function.inputs), *_produced(function.nodes)], place):
            if name not in scope.values:
                scope.values[name] = targets.get(name) or self._fresh(scope.prefix + name)
        yield from self._nodes(function.nodes, scope, depth)
        for name, target in results:
            source = scope.find(name, f"an output of {place}")
            if not source:
                raise ModelError(f"{call} asks for {name!r}, an optional input that it left out")
            if source != target or name in function.inputs:
                # The function hands back one of its inputs, or one value twice.
                yield Node("Identity", "", function.opset, "", (source,), (target,), {})

    def _fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._clashes[wanted] += 1
            name = f"{wanted}#{self._clashes[wanted] + 1}"
        self._taken.add(name)
        return name


def _produced(nodes: Iterable[Node]) -> Iterator[str]:
    return (name for node in nodes for name in node.outputs if name)


def _distinct(names: list[str], place: str) -> list[str]:
    if len(set(names)) < len(names):
        [(repeated, _)] = Counter(names).most_common(1)
        raise ModelError(f"{repeated!r} is defined twice in {place}: each value needs its own name")
    return names
