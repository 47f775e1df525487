"""`wgonnx graph`: a model, or what will be dispatched for it, as GraphViz text or JSON."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from wgonnx.blame import Blame
from wgonnx.cli import plans, stages
from wgonnx.cli.dot import Drawing
from wgonnx.cli.inputs import Feeds, made_up_feeds
from wgonnx.cli.output import print_json, type_text, value_as_json
from wgonnx.compiler.capture import Request
from wgonnx.compiler.plan import Plan
from wgonnx.compiler.signature import describe, looks_of
from wgonnx.compiler.stages import Options, compile_plan
from wgonnx.compiler.trace import Environment
from wgonnx.errors import MisfitError
from wgonnx.feeds import FeedConverter
from wgonnx.gpu.adapters import list_adapters
from wgonnx.model import Graph, Model, Node, ValueInfo, load
from wgonnx.model.pruning import without_dead_nodes
from wgonnx.ops.own import operators_with
from wgonnx.ops.registry import Operators
from wgonnx.preparation import infer_values
from wgonnx.profiling import operators_of
from wgonnx.session import Session
from wgonnx.tensor import Target, switches

DEFAULT_GPU = Target(adapter="a GPU with WebGPU's default limits", caps_loops=False)


def run(args: Namespace) -> int:
    operators = operators_with(args.ops)
    model = load(args.model, operators.own)
    if args.plan or args.stage or args.default_gpu:
        _print_plans(args, model, operators)
        return 0

    model = _with_sizes(model, Feeds(args, model.graph))
    values = infer_values(model, operators)
    if args.json:
        described = [value_as_json(info) for info in values.values()]
        print_json({"nodes": _nodes_as_json(model.graph), "values": described})
    else:
        drawing = Drawing()
        _draw(drawing, model.graph, values, {}, set())
        print(drawing)
    return 0


def _print_plans(args: Namespace, model: Model, operators: Operators) -> None:
    texts: list[str] = []

    def watch(stage: str, value: object) -> None:
        if stage == args.stage:
            texts.append(stages.as_text(value))

    with made_up_feeds(args, model.graph) as (feeds, _):
        if args.default_gpu or not list_adapters():
            adapter, made = DEFAULT_GPU.adapter, [_first_plan(model, feeds, operators, watch)]
        else:
            session = Session(args.model, ops=args.ops)
            session._program.configure(watch=watch)
            session.run(feeds)  # Data may decide a branch or a size, and so the plans.
            adapter, made = session.adapter, [x.plan for x in session._program.executables]
    described = [plans.describe(plan, operators_of(model.graph)) for plan in made]
    if args.json:
        print_json({"adapter": adapter, "plans": texts if args.stage else described})
    elif args.stage:
        print("\n\n".join(f"// Plan {n}, for {adapter}\n{t}" for n, t in enumerate(texts, 1)))
    else:
        print(plans.draw(described))


def _first_plan(
    model: Model,
    feeds: Mapping[str, Any],
    operators: Operators,
    watch: Callable[[str, object], None],
) -> Plan:
    """With no device. The plans after it would depend on results, which nothing can compute."""
    graph = without_dead_nodes(model.graph)
    operators.require_supported(graph)
    state, _ = FeedConverter(graph, device=None)(feeds)
    leaves: list[Any] = []
    signature = describe(state, looks_of(state.values(), leaves), leaves)
    request = Request(Environment(operators), ((graph, 0),), signature, kept=())
    try:
        plan = compile_plan(request, Options(DEFAULT_GPU, switches.from_environment(), watch=watch))
    except MisfitError as misfit:
        raise Blame(model, operators).error_for(graph, misfit) from None
    if pause := plan.ending.pause:
        warnings.warn(f"the plans from {pause.node} on are left out: they need a GPU", stacklevel=1)
    return plan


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
