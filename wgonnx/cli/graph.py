"""`wgonnx graph`: a model, or what will be dispatched for it, as GraphViz text or JSON."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wgonnx.cli import plans
from wgonnx.cli.dot import Drawing
from wgonnx.cli.inputs import Feeds, made_up_feeds
from wgonnx.cli.output import print_json, type_text, value_as_json
from wgonnx.model import Graph, Model, Node, ValueInfo, load
from wgonnx.preparation import infer_values
from wgonnx.profiling import operators_of
from wgonnx.session import Session


def run(args: Namespace) -> int:
    model = load(args.model)
    if args.plan:
        with made_up_feeds(args, model.graph) as (feeds, _):
            session = Session(args.model)
            session.run(feeds)  # Data may decide a branch or a size, and so the plans.
        operators = operators_of(model.graph)
        described = [plans.describe(plan, operators) for plan in session._program.plans]
        if args.json:
            print_json({"adapter": session.adapter, "plans": described})
        else:
            print(plans.draw(described))
        return 0

    model = _with_sizes(model, Feeds(args, model.graph))
    values = infer_values(model)
    if args.json:
        described = [value_as_json(info) for info in values.values()]
        print_json({"nodes": _nodes_as_json(model.graph), "values": described})
    else:
        drawing = Drawing()
        _draw(drawing, model.graph, values, {}, set())
        print(drawing)
    return 0


def _with_sizes(model: Model, feeds: Feeds) -> Model:
    inputs = tuple(map(feeds.sizes.applied, model.graph.inputs))
    return replace(model, graph=replace(model.graph, inputs=inputs))


def _nodes_as_json(graph: Graph) -> list[dict[str, Any]]:
    return [
        {
            "op": node.op,
            "domain": node.domain,
            "name": node.name,
            "inputs": node.inputs,
            "outputs": node.outputs,
            "subgraphs": {name: _nodes_as_json(inner) for name, inner in _subgraphs(node).items()},
        }
        for node in graph.nodes
    ]


def _subgraphs(node: Node) -> dict[str, Graph]:
    return {name: value for name, value in node.attributes.items() if isinstance(value, Graph)}


def _draw(
    drawing: Drawing,
    graph: Graph,
    values: Mapping[str, ValueInfo],
    makers: dict[str, object],
    weights: set[str],
) -> None:
    """Weights are listed in the nodes that read them: as nodes, they would crowd out the rest."""

    def typed(name: str) -> str:
        return type_text(values.get(name, ValueInfo(name)))

    weights.update(graph.weights)
    for info in graph.inputs:
        if info.name not in graph.weights:
            makers[info.name] = info.name
            drawing.node(info.name, [info.name], shape="ellipse")
    for node in graph.nodes:
        inputs = list(dict.fromkeys(filter(None, node.inputs)))
        stored = [f"{name}: {typed(name)}" for name in inputs if name in weights]
        drawing.node(node, [node.op, node.name, *stored])
        for name in inputs:
            if name not in weights:
                drawing.edge(makers[name], node, [name, typed(name)])
        for role, inner in _subgraphs(node).items():
            with drawing.cluster(f"{role} of {node.label}"):
                _draw(drawing, inner, values, makers, weights)
            for info in inner.outputs:
                drawing.edge((inner, info.name), node, [])
        makers.update(dict.fromkeys(filter(None, node.outputs), node))
    for name in dict.fromkeys(info.name for info in graph.outputs):
        drawing.node((graph, name), [name], shape="ellipse")
        if name in makers:
            drawing.edge(makers[name], (graph, name), [typed(name)])
