"""An error blames whoever is at fault: the feeds, the model, or wgonnx."""

from dataclasses import replace

import numpy as np
import pytest

import cli_support
import wgonnx
from fuzzing import mutations
from support import one_node, parse, random
from wgonnx.compiler import stages
from wgonnx.gpu.device import default_device
from wgonnx.kernels import rows
from wgonnx.ops import registry
from wgonnx.wgsl import library

THREE_AND_FOUR = {"a": random(3), "b": random(4)}
BRANCH = """y = If(c) <then_branch = t () => (r) {{ r = {} }},
    else_branch = e () => (s) {{ s = Identity(a) }}>"""


@pytest.mark.parametrize(
    ("nodes", "error"),
    [
        ("s = Add(a, b)  y = Mul(x, s)", wgonnx.ModelError),
        ("s = Add(fixed, b)  y = Mul(x, s)", wgonnx.ModelError),
        ("y = Add(x, b)", wgonnx.ModelError),
        ("y = Gather(a, far)", wgonnx.ModelError),
        (BRANCH.format("Add(a, b)"), wgonnx.ModelError),
        ("t = Transpose(x)  y = Add(t, b)", wgonnx.InputError),
        ("y = Gather(x, far)", wgonnx.InputError),
        ("y = Reshape(fixed, shape)", wgonnx.InputError),
        ("p = NonZero(fixed)  f = Cast<to = 1>(p)  y = Add(f, b)", wgonnx.InputError),
        (BRANCH.format("Reshape(x, far)"), wgonnx.InputError),
    ],
)
def test_sizes_that_do_not_fit(nodes, error):
    inputs = "float[n, 3] x, float[3] fixed, int64[1] shape, bool c"
    model = parse(f"g ({inputs}) => (y) {{ {nodes} }}", far=[9], **THREE_AND_FOUR)
    feeds = {"x": random(5, 3), "fixed": random(3), "shape": [2], "c": True}
    with pytest.raises(wgonnx.WgonnxError) as caught:
        wgonnx.Session(model).run(feeds)
    assert type(caught.value) is error


@pytest.fixture
def break_op(monkeypatch):
    def broken(*inputs):
        return inputs.nothing

    def change(name):
        entries = [replace(entry, function=broken) for entry in registry.registered()["", name]]
        monkeypatch.setitem(registry.registered(), ("", name), entries)

    return change


LOOP = """y = Loop(n, "") <body = b (int64 i, bool go) => (go, r) {
    row = Gather(x, i)  r = Tanh(row) }>"""
PLACES = {
    "plain": ("y = Tanh(x)", 0),
    "a branch": (BRANCH.format("Tanh(x)"), 0),
    "batched trips": (LOOP, 3),
    "one trip": (LOOP, 1),
    "no trip": (LOOP, 0),
    "an unknown rank": ("u = Reshape(x, shape)  y = Tanh(u)", 0),
}


@pytest.mark.parametrize(("nodes", "trips"), PLACES.values(), ids=PLACES)
def test_a_broken_op_is_our_bug(break_op, tmp_path, nodes, trips):
    inputs = "float[3, 2] x, int64 n, bool c, int64[k] shape"
    model = parse(f"g ({inputs}) => (y) {{ {nodes} }}", a=random(3, 2))
    feeds = {"x": random(3, 2), "n": np.int64(trips), "c": True, "shape": [6]}
    break_op("Tanh")
    for use in (lambda: wgonnx.Session(model).run(feeds), lambda: wgonnx.prepare(model)):
        with pytest.raises(wgonnx.InternalError, match=r"(?s)Tanh node.*nothing.*report") as caught:
            use()
        assert isinstance(caught.value.__cause__, AttributeError)
    status, out, err = cli_support.wgonnx("info", cli_support.saved(tmp_path, model))
    assert (status, out) == (1, "")
    assert "Traceback" in err
    with pytest.raises(wgonnx.InternalError):
        mutations.check_survives(model.SerializeToString(), feeds, "cpu")


def softmax():
    return wgonnx.Session(parse("g (float[2, 5] x) => (y) { y = Softmax(x) }")).run(
        {"x": random(2, 5)}
    )


def test_a_broken_kernel_names_its_node(monkeypatch):
    monkeypatch.setattr(rows, "launch", None)
    with pytest.raises(wgonnx.InternalError, match="node 'y': TypeError"):
        softmax()


@pytest.mark.parametrize("checked", [False, True])
def test_invalid_wgsl_is_no_failure_of_the_device(monkeypatch, checked):
    monkeypatch.delenv("WGONNX_DUMP_SHADERS", raising=False)  # Other compilers check the dump.
    monkeypatch.setattr(default_device().pipelines, "checks_all", checked)
    monkeypatch.setattr(library, "needed_by", lambda source: "fn broken( {")
    with pytest.raises(wgonnx.InternalError, match="node 'y': the softmax shader is not valid"):
        softmax()
    monkeypatch.undo()
    assert softmax()["y"].shape == (2, 5)


def test_a_broken_stage_is_named(monkeypatch):
    monkeypatch.setattr(stages, "plan_memory", lambda *_: 1 / 0)
    with pytest.raises(wgonnx.InternalError, match="the memory stage: ZeroDivisionError"):
        softmax()


TEXT, Q = np.array(["a", "b"], object), [np.float32(1), np.uint8(0)]
CONTRIB = {"domain": "com.microsoft", "opset": 1}
GQA = {**CONTRIB, "num_heads": 2, "kv_num_heads": 1, "outputs": 3}
LENGTHS = [np.int32([0]), np.int32(1)]
BAD_NODES = [
    ("Tanh", [TEXT], {}, "not defined for string"),
    ("Add", [TEXT, TEXT], {}, "not defined for string"),
    ("ReduceLogSumExp", [TEXT], {}, "not defined for string"),
    ("MaxPool", [TEXT[None, None]], {"kernel_shape": [1]}, "takes numbers"),
    ("Pow", [random(2), TEXT[:1]], {}, "must be a number"),
    ("CumSum", [random(2), TEXT[0:1]], {}, "expected integers"),
    ("Concat", [random(2), None], {"axis": 0}, "input 1 is missing"),
    ("Cast", [random(2)], {"to": "REAL"}, "not an ONNX element type"),
    ("Range", [*np.float32([np.nan, 1, 1])], {}, "no range from nan"),
    ("Resize", [random(2), None, np.float32([1e30])], {"mode": "linear"}, "past"),
    ("Scaler", [random()], {"domain": "ai.onnx.ml", "opset": 3, "scale": [1.0]}, "out of range"),
    ("ArrayFeatureExtractor", [random(), [0]], {"domain": "ai.onnx.ml", "opset": 3}, "a scalar"),
    ("QLinearSoftmax", [np.uint8([1]), *Q, *Q], CONTRIB, "lacks the attribute 'opset'"),
    ("QLinearAveragePool", [np.uint8([[[1]]]), *Q, *Q], CONTRIB, "lacks the attribute 'kernel"),
    (
        "GroupQueryAttention",
        [random(1, 1, 32), None, None, random(8), random(8), *LENGTHS],
        GQA,
        "4 axes",
    ),
    (
        "GroupQueryAttention",
        [random(1, 1, 16), random(1, 1, 8), random(), None, None, *LENGTHS],
        GQA,
        "3 axes",
    ),
]


@pytest.mark.parametrize(("op", "inputs", "options", "fault"), BAD_NODES)
def test_a_bad_node_is_not_our_bug(op, inputs, options, fault):
    stored = [number for number, x in enumerate(inputs) if x is not None]
    model, _ = one_node(op, inputs, **{"constants": stored} | options)
    for use in (lambda: wgonnx.Session(model).run({}), lambda: wgonnx.prepare(model)):
        with pytest.raises(wgonnx.ModelError, match=fault):
            use()


def test_a_fed_index_into_strings_is_the_feeds_fault():
    model, feeds = one_node("Gather", [TEXT, [5]])
    with pytest.raises(wgonnx.InputError, match="out of range"):
        wgonnx.Session(model).run(feeds)
