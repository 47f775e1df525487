"""Changes to a model's protobuf that keep its meaning: names, order, and dead nodes.

The file is edited rather than written anew from the loaded graph, so that all which we do not
understand stays as it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from onnx import GraphProto, NodeProto, helper

from wgonnx.model import Graph, Node
from wgonnx.model.order import running_order
from wgonnx.model.skeleton import text
from wgonnx.preparation.findings import unused_name


def subgraphs(node: NodeProto) -> dict[str, GraphProto]:
    return {text(item.name): item.g for item in node.attribute[:] if item.HasField("g")}


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and all those inside it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node).values():
            yield from graphs_in(inner)


def stored_names(graph: GraphProto) -> list[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [tensor.name for tensor in (*graph.initializer, *sparse)]


def own_names(graph: GraphProto) -> list[str]:
    made = (name for node in graph.node for name in node.output[:] if name)
    return [*(info.name for info in graph.input), *stored_names(graph), *made]


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and the values that its subgraphs take from outside."""
    names = [name for name in node.input[:] if name]
    for graph in subgraphs(node).values():
        own = set(own_names(graph))
        inner = [name for other in graph.node for name in reads(other)]
        names += [name for name in (*inner, *(i.name for i in graph.output)) if name not in own]
    return names


def rename(graph: GraphProto, names: Mapping[str, str], loaded: Graph | None = None) -> None:
    """Give values new names. With `loaded`, subgraphs take the loader's, which are unique."""

    def new(name: str) -> str:
        return names.get(text(name), text(name))

    sparse = (tensor.values for tensor in graph.sparse_initializer)
    for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
        named.name = new(named.name)
    makers = {name: node for node in loaded.nodes for name in node.outputs} if loaded else {}
    for node in graph.node:
        node.input[:], node.output[:] = map(new, node.input[:]), map(new, node.output[:])
        maker = makers.get(next(filter(None, node.output[:]), ""))
        for key, inner in subgraphs(node).items():
            # The call of a local function is not among the loaded nodes.
            twin = maker.attributes.get(key) if maker and maker.op == node.op_type else None
            twin = twin if isinstance(twin, Graph) else None
            outer = dict(names)
            for name in own_names(inner):
                outer.pop(text(name), None)
            rename(inner, outer | dict(twin.renamed if twin else {}), twin)


def give_own_outputs(main: GraphProto) -> None:
    """Runtimes let a subgraph hand back a value from outside, but the standard does not."""
    graphs = list(graphs_in(main))
    taken = {name for graph in graphs for name in own_names(graph)}
    for graph in graphs[1:]:
        own = set(own_names(graph))
        for info in graph.output:
            if info.name not in own:
                outer, info.name = info.name, unused_name(f"{info.name}_copy", taken)
                graph.node.append(helper.make_node("Identity", [outer], [info.name]))


def tidy(graph: GraphProto) -> None:
    """Put nodes in running order, and drop the nodes and weights that no output depends on."""
    for proto in graph.node:
        for inner in subgraphs(proto).values():
            tidy(inner)
    protos = {
        Node(proto.op_type, "", 0, "", tuple(reads(proto)), tuple(proto.output[:]), {}): proto
        for proto in graph.node
    }
    needed = {info.name for info in (*graph.input, *graph.output)}
    live = []
    for node in reversed(running_order(list(protos))):
        if not needed.isdisjoint(node.outputs):
            live.append(protos[node])
            needed.update(node.inputs)
    refill(graph.node, live[::-1])
    once = {tensor.name: tensor for tensor in graph.initializer if tensor.name in needed}
    refill(graph.initializer, once.values())
    refill(
        graph.sparse_initializer, [t for t in graph.sparse_initializer if t.values.name in needed]
    )


def refill(field: Any, messages: Iterable[Any]) -> None:
    """Replace the content of a repeated field, by messages that may come from it."""
    kept: Sequence[Any] = list(messages)
    if len(kept) != len(field) or any(a is not b for a, b in zip(kept, field, strict=True)):
        del field[:]
        field.extend(kept)
