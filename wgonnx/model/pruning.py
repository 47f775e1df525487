"""Cuts a graph down to what some of its values need."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence
from dataclasses import replace

from wgonnx.errors import InputError
from wgonnx.model.graph import Graph, Node, ValueInfo


def prune(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The graph with these values as its outputs, and only what they need. All inputs stay."""
    known = {name: ValueInfo(name) for node in graph.nodes for name in node.outputs if name}
    for name, weight in graph.weights.items():
        known[name] = ValueInfo(name, weight.dtype, weight.shape)
    known.update((info.name, info) for info in (*graph.inputs, *graph.outputs))
    for name in outputs:
        if not isinstance(name, str) or name not in known:
            raise _unknown(name, known, graph)
    graph = replace(graph, outputs=tuple(known[name] for name in outputs))
    return _without_repeated_searches(without_dead_nodes(graph))


def _without_repeated_searches(graph: Graph) -> Graph:
    """PyTorch exports a NonZero for each `x[mask]`, and each would wait for the GPU."""
    found: dict[tuple[str, ...], tuple[str, ...]] = {}
    nodes = []
    for node in graph.nodes:
        searches = (node.domain, node.op) == ("", "NonZero")
        first = found.setdefault(node.inputs, node.outputs) if searches else node.outputs
        nodes.append(node if first == node.outputs else replace(node, op="Identity", inputs=first))
    return replace(graph, nodes=tuple(nodes))


def without_dead_nodes(graph: Graph) -> Graph:
    """Drop the nodes and weights that no output depends on, in subgraphs too."""
    needed = {info.name for info in (*graph.inputs, *graph.outputs) if info.name}
    live = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            live.append(_with_lean_subgraphs(node))
            needed.update(live[-1].reads)
    weights = {name: weight for name, weight in graph.weights.items() if name in needed}
    return replace(graph, nodes=tuple(reversed(live)), weights=weights)


def _with_lean_subgraphs(node: Node) -> Node:
    lean = {
        name: without_dead_nodes(value)
        for name, value in node.attributes.items()
        if isinstance(value, Graph)
    }
    return replace(node, attributes={**node.attributes, **lean}) if lean else node


def _unknown(name: object, known: Collection[str], graph: Graph) -> InputError:
    if close := difflib.get_close_matches(str(name), known):
        hint = f"Did you mean {' or '.join(map(repr, close))}?"
    else:
        hint = f"Its outputs are {[info.name for info in graph.outputs]}."
    return InputError(f"the model has no output or value named {name!r}.\n  {hint}")
