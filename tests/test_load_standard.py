"""The standard's operator bodies compute what ONNX Runtime computes for the operator itself."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from load_support import run
from wgonnx.errors import ModelError
from wgonnx.model import expand_function, has_function, load

MAP = "SequenceMap<body = b (float[3] e) => (float[3] r) <float w = {2}> { r = Sum(e, w, k) }>"

# Opset, inputs, outputs, the node.
CASES = {
    "plain": (14, "float[2, 3] x", "y", "y = HardSwish(x)"),
    "default attribute": (18, "float[2, 3] x", "y", "y = Selu<alpha = 0.5>(x)"),
    "body newer than the node": (11, "float[2, 3] x", "y", "y = Softsign(x)"),
    "older body": (13, "float[2, 3] x", "y", "y = LogSoftmax<axis = 0>(x)"),
    "newer body": (18, "float[2, 3] x", "y", "y = LogSoftmax(x)"),
    "depends on an attribute": (20, "float[2, 3] x", "y", 'y = Gelu<approximate = "tanh">(x)'),
    "depends on a type": (19, "float[2, 3] x, double[1] k", "y", "y = CastLike(x, k)"),
    "input left out": (13, "float[2, 3] x, float k", "y", 'y = Clip(x, "", k)'),
    "output left out": (
        17,
        "float[2, 3] X, float[3] Scale",
        "Mean, r",
        'Mean, "", r = LayerNormalization(X, Scale)',
    ),
    "subgraph": (17, "seq(float[3]) x, float[3] k", "y", f"y = {MAP}(x)"),
}


def build(opset, inputs, outputs, node):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {node} }}")


def expand(graph):
    [node] = graph.nodes
    declared = {info.name: info for info in graph.inputs}
    return expand_function(node, [declared.get(name) for name in node.inputs])


@pytest.mark.parametrize("case", CASES)
def test_a_body_matches_its_operator(case):
    proto = build(*CASES[case])
    graph = load(proto).graph
    body = expand(graph)
    assert has_function(graph.nodes[0])
    assert tuple(info.name for info in body.outputs) == graph.nodes[0].outputs
    assert set(body.captures) <= set(graph.nodes[0].reads)

    random = np.random.default_rng(0)
    feeds = {}
    for info in graph.inputs:
        array = np.asarray(random.normal(size=info.shape), info.dtype)
        feeds[info.name] = [array, -array] if info.type.startswith("seq") else array
    results = run(replace(graph, nodes=body.nodes), feeds)
    for result, expected in zip(results, run(proto, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_an_operator_of_another_domain_expands_into_the_default_one():
    proto = build(23, "float[1, 2, 3, 4] x", "y", "y = ai.onnx.preview.FlexAttention(x, x, x)")
    proto.opset_import.add(domain="ai.onnx.preview", version=1)
    assert {node.domain for node in expand(load(proto).graph).walk()} == {""}


def test_each_expansion_has_new_names():
    graph = load(build(*CASES["plain"])).graph
    first, second = ({node.outputs[0] for node in expand(graph).nodes} for _ in range(2))
    assert first & second == {"y"}


@pytest.mark.parametrize(("opset", "op"), [(18, "Add"), (18, "Frobnicate"), (11, "Softmax")])
def test_operators_without_a_body(opset, op):
    graph = load(build(opset, "float[3] x", "y", f"y = {op}(x)")).graph
    assert not has_function(graph.nodes[0])
    assert expand(graph) is None


@pytest.mark.parametrize(
    "node",
    [
        "y = LayerNormalization(x)",
        'y = LayerNormalization<axis = "last">(x, x)',
        "y = GroupNormalization(x, x, x)",
        "y = HardSwish(x, x)",
        "y = HardSwish()",
    ],
)
def test_a_malformed_node_is_refused(node):
    with pytest.raises(ModelError):
        expand(load(build(21, "float[3] x", "y", node)).graph)
