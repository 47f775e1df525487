"""`wgonnx info`: what a model holds, and whether wgonnx can run it. It needs no GPU."""

from __future__ import annotations

import math
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from wgonnx.cli.output import print_facts, print_json, print_table, type_text, value_as_json
from wgonnx.errors import InputError, ModelError
from wgonnx.model import Graph, Model, Node, ValueInfo, Weight, load
from wgonnx.model.pruning import without_dead_nodes
from wgonnx.ops.own import operators_with
from wgonnx.ops.registry import Operators
from wgonnx.preparation import infer_values
from wgonnx.preparation.findings import examine
from wgonnx.tensor import dtypes
from wgonnx.text import byte_size, plain_lines

DEFAULT_DOMAIN = "ai.onnx"


def run(args: Namespace) -> int:
    operators = operators_with(args.ops)
    model = load(args.model, operators.own)
    graph, live = model.graph, without_dead_nodes(model.graph)
    values, faults = _traced(model, live, operators)
    lacks = operators.unsupported(live)
    inputs = [info for info in graph.inputs if info.name not in graph.weights]
    outputs = [_best_known(info, values) for info in graph.outputs]
    weights = list(_weights(graph))
    counts = Counter(f"{node.domain}.{node.op}".lstrip(".") for node in graph.walk())
    report: dict[str, Any] = {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "ir_version": model.ir_version,
        "opsets": {domain or DEFAULT_DOMAIN: opset for domain, opset in model.opsets.items()},
        "metadata": dict(model.metadata),
        "inputs": list(map(value_as_json, inputs)),
        "outputs": list(map(value_as_json, outputs)),
        "operators": dict(counts.most_common()),
        "weights": {
            "tensors": len(weights),
            "elements": sum(math.prod(weight.shape) for weight in weights),
            "bytes": sum(map(_bytes, weights)),
        },
        "string_nodes": [
            {"op": node.op, "name": node.label}
            for node in live.walk()
            if _has_strings(node, values)
        ],
        "unsupported": [{"needs": lack, "nodes": nodes} for lack, nodes in lacks.items()],
        "faults": faults,
        "runnable": not lacks and not faults,
    }
    if args.json:
        print_json(report)
    else:
        _print(report, inputs, outputs)
    return 0 if report["runnable"] else 1


def _traced(
    model: Model, live: Graph, operators: Operators
) -> tuple[Mapping[str, ValueInfo], list[str]]:
    """Every value's type, and what stands in the way of a run besides missing operators."""
    try:
        findings = examine(live, model.ir_version, operators, lenient=False)
    except (ModelError, InputError) as error:
        return infer_values(model, operators), [str(error)]
    return findings.infos, findings.obstacles


def _best_known(declared: ValueInfo, values: Mapping[str, ValueInfo]) -> ValueInfo:
    found = values.get(declared.name, declared)
    return found if declared.shape is None and found.dtype is not None else declared


def _weights(graph: Graph) -> Iterator[Weight]:
    """Initializers, and tensors in attributes, such as a Constant's."""
    yield from graph.weights.values()
    for node in graph.nodes:
        yield from (value for value in node.attributes.values() if isinstance(value, Weight))
        for inner in node.subgraphs:
            yield from _weights(inner)


def _bytes(weight: Weight) -> int:
    if weight.dtype == dtypes.STRING:
        return sum(len(item.encode()) for item in weight.read().flat)
    return -(-math.prod(weight.shape) * dtypes.bits(weight.dtype) // 8)


def _has_strings(node: Node, values: Mapping[str, ValueInfo]) -> bool:
    known = (values[name] for name in (*node.inputs, *node.outputs) if name in values)
    return any("string" in info.type for info in known)


def _print(report: dict[str, Any], inputs: list[ValueInfo], outputs: list[ValueInfo]) -> None:
    weights = report["weights"]
    print_facts(
        {
            "Producer": report["producer"],
            "IR version": report["ir_version"],
            "Opsets": ", ".join(f"{domain} {opset}" for domain, opset in report["opsets"].items()),
            "Nodes": f"{sum(report['operators'].values()):,}",
            "Weights": f"{byte_size(weights['bytes'])}: {weights['elements']:,} values "
            f"in {weights['tensors']:,} tensors",
        }
    )
    for role, infos in (("Input", inputs), ("Output", outputs)):
        print_table((role, "Type"), [(info.name, type_text(info)) for info in infos])
    print_table(("Operator", "Nodes"), report["operators"].items(), right="Nodes")
    strings = [(node["op"], node["name"]) for node in report["string_nodes"]]
    print_table(("Touches strings, on the host", "Node"), strings)
    lacks = [(e["needs"], len(e["nodes"]), e["nodes"][0]) for e in report["unsupported"]]
    print_table(("Unsupported", "Nodes", "First node"), lacks, right="Nodes")
    for fault in report["faults"]:
        print(plain_lines(fault), end="\n\n")
    print(f"wgonnx {'can' if report['runnable'] else 'cannot'} run this model.")
