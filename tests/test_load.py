"""Loading graphs: sources, declarations, order, names, local functions and pruning."""

import numpy as np
import onnx
import pytest
from onnx import helper

from load_support import parse, run, write
from wgonnx.errors import InputError
from wgonnx.model import ValueInfo, load, prune

X = np.array([-2.0, 0.5, 3.0], np.float32)
RELU = "g (float[3] x) => (float[3] y) { y = Relu(x) }"

SOURCES = {
    "str": str,
    "path": lambda path: path,
    "bytes": lambda path: path.read_bytes(),
    "bytearray": lambda path: bytearray(path.read_bytes()),
    "memoryview": lambda path: memoryview(path.read_bytes()),
    "proto": onnx.load,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_source_loads(kind, tmp_path):
    path = write(parse(RELU), tmp_path / "model.onnx")
    [node] = load(SOURCES[kind](path)).graph.nodes
    assert (node.op, node.opset, node.inputs, node.outputs) == ("Relu", 18, ("x",), ("y",))


@pytest.mark.parametrize(
    "source", [None, 3, ["a.onnx"], onnx.GraphProto(), "", "a\0b", "\ud800", "https://a.invalid/m"]
)
def test_other_arguments_are_refused(source):
    with pytest.raises(InputError):
        load(source)


def test_what_the_file_says_about_itself_is_kept():
    proto = parse(RELU)
    proto.producer_name, proto.model_version, proto.graph.doc_string = "exporter", 7, "about"
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    helper.set_model_props(proto, {"labels": "cat,dog"})
    model = load(proto)
    assert (model.producer_name, model.version, model.graph_description) == ("exporter", 7, "about")
    assert model.metadata == {"labels": "cat,dog"}
    assert model.opsets == {"": 18, "local": 1}
    assert model.graph.nodes[0].domain == ""


@pytest.mark.parametrize(
    ("declaration", "dtype", "shape", "spelling"),
    [
        ("int64[batch, 0, ?, -1, 4]", np.int64, ("batch", 0, None, None, 4), "tensor(int64)"),
        ("float", np.float32, (), "tensor(float)"),
        ("string[]", object, None, "tensor(string)"),
        ("optional(seq(double[2]))", np.float64, (2,), "optional(seq(tensor(double)))"),
        ("seq(map(int64, float))", np.float32, (), "seq(map(int64,tensor(float)))"),
        ("", None, None, ""),
    ],
)
def test_declared_types(declaration, dtype, shape, spelling):
    graph = load(parse(f"g ({declaration} x) => (x) {{}}")).graph
    assert graph.inputs == (ValueInfo("x", dtype and np.dtype(dtype), shape, spelling),)


@pytest.mark.parametrize("typed", [True, False])
def test_attributes_become_plain_values(typed):
    proto = parse('g (x) => (y) { y = Op<i=1, f=0.5, s="a", n=[1, 2], t=["a", "b"]>(x) }')
    for attribute in [] if typed else proto.graph.node[0].attribute:
        attribute.ClearField("type")
    [node] = load(proto).graph.nodes
    assert node.attributes == {"i": 1, "f": 0.5, "s": "a", "n": (1, 2), "t": ("a", "b")}


def test_the_first_format_needs_no_opset_import():
    proto = parse(RELU)
    proto.ir_version = 2
    del proto.opset_import[:]
    assert load(proto).graph.nodes[0].opset == 1


def test_names_need_not_be_utf8():
    data = parse("g (qq) => (y) { y = Relu(qq) }").SerializeToString().replace(b"qq", b"\xff\xfe")
    assert load(data).graph.nodes[0].inputs == (r"\xff\xfe",)


@pytest.mark.parametrize(
    ("nodes", "order"),
    [
        ("b = Neg(x) a = Abs(x) y = Add(a, b)", "bay"),
        ("y = Add(a, b) b = Neg(a) a = Abs(x)", "aby"),
        ("y = If<then_branch = t () => (a) {}, else_branch = e () => (x) {}>(x) a = Abs(x)", "ay"),
    ],
)
def test_nodes_come_in_running_order(nodes, order):
    graph = load(parse(f"g (x) => (y) {{ {nodes} }}")).graph
    assert "".join(node.outputs[0] for node in graph.nodes) == order


def test_a_long_chain_in_reverse_needs_no_recursion():
    length = 50_000
    nodes = " ".join(f"v{index + 1} = Neg(v{index})" for index in reversed(range(length)))
    graph = prune(load(parse(f"g (v0) => (v{length}) {{ {nodes} }}")).graph, [f"v{length}"])
    assert [node.inputs[0] for node in graph.nodes] == [f"v{index}" for index in range(length)]


def test_subgraph_values_are_renamed_and_main_values_are_not():
    proto = parse("""g (bool c, float[3] x) => (float[3] y) {
        z = If<then_branch = a () => (float[3] t) { t = Neg(x) },
               else_branch = b () => (float[3] t) <float[3] k = {1, 2, 3}> { t = Mul(x, k) }>(c)
        t = Abs(z)
        y = Add(t, z)
    }""")
    graph = load(proto).graph
    assert [node.outputs for node in graph.nodes] == [("z",), ("t",), ("y",)]
    assert graph.renamed == {}
    assert [branch.renamed for branch in graph.nodes[0].subgraphs] == [{"t": "t#2"}, {"t": "t#3"}]
    assert graph.nodes[0].reads == ("c", "x")
    [y] = run(graph, {"c": np.array(False), "x": X})
    np.testing.assert_array_equal(y, [0, 2, 18])


LEAKY = "Leaky<slope: float = 0.25>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
BRANCH = """Branch(a) => (b) {
    c = Constant<value = bool {1}>()
    b = If<then_branch = t () => (float[3] r) { r = Neg(a) },
           else_branch = e () => (float[3] r) { r = Abs(a) }>(c)
}"""

# The main graph's nodes, its functions, and the answer for X.
CALLS = {
    "given and default attributes": (
        "t = local.Leaky<slope = 0.5>(x) y = local.Leaky(t)",
        [LEAKY],
        [-0.25, 0.5, 3],
    ),
    "an attribute handed down, or left out": (
        "t = local.Outer<s = 0.5>(x) y = local.Outer(t)",
        [LEAKY, "Outer<s>(a) => (b) { b = local.Leaky<slope: float = @s>(a) }"],
        [-0.25, 0.5, 3],
    ),
    "inner names that clash with outer ones": (
        "t = local.F(x) y = local.F(t)",
        ["F(y) => (x) { x = Add(t, y) t = Abs(y) }"],
        [0, 2, 12],
    ),
    "an optional input left out": (
        'k = Constant<value = float {1}>() t = local.F(x, "", k) y = local.F(t)',
        ["F(a, low, high) => (b) { b = Clip(a, low, high) }"],
        [-2, 0.5, 1],
    ),
    "an output left out but needed inside": (
        '"", y = local.F(x)',
        ["F(a) => (b, c, d) { b = Abs(a) c = Neg(b) d = Exp(a) }"],
        [-2, -0.5, -3],
    ),
    "an output that is an input": ("y = local.F(x)", ["F(a) => (a) {}"], X),
    "one value as two outputs": (
        "p, q = local.F(x) y = Add(p, q)",
        ["F(a) => (b, b) { b = Abs(a) }"],
        [4, 1, 6],
    ),
    "subgraphs in a function": ("t = local.Branch(x) y = local.Branch(t)", [BRANCH], X),
    "a graph as an attribute captures from the caller": (
        "a = Abs(x) y = local.F<g = h () => (float[3] r) { r = local.Leaky(a) }>(x)",
        [
            LEAKY,
            """F<g>(a) => (b) {
                c = Constant<value = bool {1}>()
                b = If<then_branch: graph = @g, else_branch: graph = @g>(c)
            }""",
        ],
        [2, 0.5, 3],
    ),
}


@pytest.mark.parametrize("case", CALLS)
def test_local_functions_are_inlined(case):
    nodes, functions, expected = CALLS[case]
    graph = load(parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", *functions)).graph
    names = [name for node in graph.walk() for name in node.outputs]
    assert len(names) == len(set(names))
    np.testing.assert_array_equal(run(graph, {"x": X})[0], np.float32(expected))


def test_overloads_and_a_functions_own_opset():
    proto = parse(
        "g (x) => (y) { t = local.F(x) y = local.F(t) }",
        "F(a) => (b) { b = Abs(a) }",
        "F(a) => (b) { b = Neg(a) }",
    )
    proto.functions[1].overload = proto.graph.node[0].overload = "other"
    proto.functions[1].opset_import[0].version = 13
    assert [(node.op, node.opset) for node in load(proto).graph.nodes] == [("Neg", 13), ("Abs", 18)]


PRUNED = """g (bool c, float[3] x, float d) => (float[3] y) <float w = {2}, float d = {1}> {
    hidden = Abs(x)
    scaled = Mul(x, w)
    y = If<then_branch = t () => (hidden) { dead = Neg(scaled) }, else_branch = e () => (x) {}>(c)
}"""


@pytest.mark.parametrize(
    ("outputs", "ops", "weights"),
    [
        (["y"], ["Abs", "If"], {"d"}),
        (["scaled", "scaled"], ["Mul"], {"d", "w"}),
        (["w", "x"], [], {"d", "w"}),
        ([], [], {"d"}),
    ],
)
def test_prune_keeps_only_what_is_needed(outputs, ops, weights):
    whole = load(parse(PRUNED)).graph
    graph = prune(whole, outputs)
    assert [info.name for info in graph.outputs] == outputs
    assert [node.op for node in graph.walk()] == ops
    assert set(graph.weights) == weights
    assert graph.inputs == whole.inputs


@pytest.mark.parametrize(
    ("name", "hint"), [("hiden", "'hidden'"), ("dead", r"\['y'\]"), ("", r"\['y'\]"), (0, "0")]
)
def test_prune_names_what_it_has(name, hint):
    with pytest.raises(InputError, match=hint):
        prune(load(parse(PRUNED)).graph, [name])
