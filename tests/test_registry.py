"""Which attributes and inputs ops accept."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import wgonnx
from support import assert_same, one_node, ort_oracle, random
from wgonnx.model import Node
from wgonnx.ops import registry

FORWARDING = [
    ("", "ConvInteger", 21),
    ("", "QLinearConv", 21),
    ("ai.onnx.ml", "TreeEnsemble", 5),
    ("ai.onnx.ml", "TreeEnsembleClassifier", 3),
    ("ai.onnx.ml", "TreeEnsembleRegressor", 3),
]
UNLISTED = ["FusedConv", "FusedGemm", "QLinearAveragePool", "QLinearSigmoid"]


@pytest.mark.parametrize(("domain", "name", "opset"), FORWARDING)
def test_an_op_that_hands_attributes_on_accepts_all_of_its_schema(domain, name, opset):
    entry = registry.BUILT_IN.find(Node(name, domain, opset, "", (), (), {}))
    assert set(onnx.defs.get_schema(name, opset, domain).attributes) <= entry.attributes


@pytest.mark.parametrize(
    ("domain", "name", "opset"), [*FORWARDING, *(("com.microsoft", name, 1) for name in UNLISTED)]
)
def test_it_refuses_an_unknown_attribute_at_load(domain, name, opset):
    model, _ = one_node(name, [random(2)], domain=domain, opset=opset, gain=2)
    with pytest.raises(wgonnx.UnsupportedError, match=f"{name} with the attribute 'gain'"):
        wgonnx.Session(model)


@pytest.mark.parametrize(
    ("op", "x", "attribute", "complaint"),
    [
        ("StringSplit", np.array(["a b"], object), {"maxsplit": float("nan")}, "an integer"),
        ("StringSplit", np.array(["a b"], object), {"delimiter": 3}, "a string"),
        ("Bernoulli", random(3), {"seed": "x"}, "a number"),
        ("LeakyRelu", random(3), {"alpha": [0.1]}, "a number"),
        ("StringNormalizer", np.array(["a"], object), {"stopwords": "a"}, "a list"),
        ("Optional", None, {"type": [1]}, "a type, not a list"),
        ("ConstantOfShape", np.int64([2]), {"value": 1.5}, "a tensor, not 1.5"),
        ("Constant", None, {"value_ints": [1.5]}, "a list in which each is an integer"),
        ("Transpose", random(2, 3), {"perm": ["1", "0"]}, "a list in which each is an integer"),
        ("Squeeze", random(1, 3), {"axes": 0.5}, "an integer, not 0.5"),
        ("RandomNormal", None, {"shape": [2.0, 1.5]}, "an integer, not 1.5"),
        (
            "Cast",
            random(3),
            {"to": from_array(np.int64(1))},
            "an integer or a string, not a tensor",
        ),
    ],
)
def test_an_attribute_of_the_wrong_type_is_named(op, x, attribute, complaint):
    model, feeds = one_node(op, [x], **attribute)
    for attempt in (wgonnx.prepare, lambda model: wgonnx.Session(model).run(feeds)):
        with pytest.raises(
            wgonnx.ModelError, match=f"{next(iter(attribute))}' must be {complaint}"
        ):
            attempt(model)


def test_so_is_one_that_is_handed_on():
    codes = [np.ones((2, 3), np.uint8), np.float32(1), None, np.float32(1), None]
    model, feeds = one_node("QLinearSoftmax", codes, domain="com.microsoft", opset=1, axis=1.5)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", 13))
    with pytest.raises(wgonnx.ModelError, match="'axis' must be an integer"):
        wgonnx.Session(model).run(feeds)
    model, feeds = one_node("ConvInteger", [np.ones((1, 1, 3), np.uint8)] * 2, group="1")
    with pytest.raises(wgonnx.ModelError, match="'group' must be an integer"):
        wgonnx.Session(model).run(feeds)


def test_every_attribute_has_a_type_that_is_checked():
    entries = [entry for versions in registry.registered().values() for entry in versions]
    unchecked = [
        (entry.name, name)
        for entry in entries
        for name in registry.attributes_of(entry.function)
        if name != "node" and not entry._converters[name]
    ]
    assert entries
    assert not unchecked


def test_a_whole_number_serves_as_an_integer_or_a_float():
    x = random(2, 3)
    for op, attribute, want in [
        ("Flatten", {"axis": 0.0}, x.reshape(1, 6)),
        ("LeakyRelu", {"alpha": 1}, x),
    ]:
        model, feeds = one_node(op, [x], **attribute)
        assert_same(wgonnx.Session(model).run(feeds)["y0"], want)


def test_an_integer_reaches_a_shader_as_the_float_that_it_stands_for():
    inputs = [random(3, 1, 2), random(1, 6, 2), random(1, 6, 2)]
    floats, feeds = one_node("GRU", inputs, hidden_size=2, clip=1.0)
    integers, _ = one_node("GRU", inputs, hidden_size=2, clip=1)
    assert_same(wgonnx.Session(integers).run(feeds)["y0"], ort_oracle(floats).run(None, feeds)[0])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Relu(fed)",
        "made = SequenceConstruct(x) y = Add(x, made)",
        "made = SequenceConstruct(text) y = Concat<axis=0>(text, text, made)",
        "made = SequenceConstruct(count) y = Reshape(x, made)",
        "y = SequenceInsert(fed, fed)",
        """none = SequenceEmpty()
        grown = Loop(count, , none) <body = body (int64 i, bool go, s) => (go, longer) {
            longer = SequenceInsert(s, x)
        }>
        y = Shape(grown)""",
    ],
)
def test_a_sequence_in_the_place_of_a_tensor_is_named(nodes):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[2] x, string[2] text, int64 count, seq(float[2]) fed) => (y) {{ {nodes} }}""")
    x = random(2)
    feeds = {"x": x, "text": np.array(["a", "b"], object), "count": np.int64(2), "fed": [x]}
    for attempt in (wgonnx.prepare, lambda model: wgonnx.Session(model).run(feeds)):
        with pytest.raises(wgonnx.ModelError, match="' is a sequence, where it takes a tensor"):
            attempt(model)


BOXES, SCORES, HEADS = random(1, 3, 4), random(1, 1, 3), random(1, 2, 3, 4)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("NonMaxSuppression", [BOXES.astype(np.int8), SCORES, np.int64([2])]),
        ("NonMaxSuppression", [BOXES, SCORES, np.int64([2]), np.int64([0])]),
        ("Attention", [HEADS, HEADS, HEADS > 0]),
    ],
)
def test_integers_never_reach_a_kernel_for_floats(op, inputs):
    model, feeds = one_node(op, inputs, opset=23)
    with pytest.raises(wgonnx.ModelError, match="takes float"):
        wgonnx.Session(model).run(feeds)


def test_nor_do_integer_scales():
    inputs = [random(1, 16), np.ones((4, 1, 8), np.uint8), np.ones(4, np.int32)]
    options = {"domain": "com.microsoft", "opset": 1, "constants": [1]}
    model, feeds = one_node("MatMulNBits", inputs, K=16, N=4, block_size=16, **options)
    with pytest.raises(wgonnx.ModelError, match="takes float"):
        wgonnx.Session(model).run(feeds)


def test_booleans_never_reach_a_kernel_that_adds():
    inputs = [np.ones((1, 4, 4), bool), np.int64([3, 3]), np.int64([2, 2])]
    model, feeds = one_node("Col2Im", inputs)
    with pytest.raises(wgonnx.ModelError, match="not defined for bool"):
        wgonnx.Session(model).run(feeds)
