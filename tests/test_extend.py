"""Operators of the user's own."""

import pickle
import runpy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import wgonnx
from cli_support import printed, refusal, report, saved
from support import Counting, assert_same, kernels_of, random
from wgonnx.errors import require
from wgonnx.extend import builtin, launch, op
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.launches import Out
from wgonnx.tensor.leaves import constant

EXAMPLE = Path(__file__).parent.parent / "examples" / "median.py"
SCALE = "fn kernel(item: u32) { store_y(item, load_x(item) * {{ factor }}); }"


def model_of(nodes, inputs="float[n] x", outputs="y", functions="", version=1):
    header = f'<ir_version: 10, opset_import: ["" : 21, "my" : {version}]>'
    return onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({outputs}) {{ {nodes} }} {functions}"
    )


def result(function, nodes, x, **options):
    return wgonnx.Session(model_of(nodes, **options), ops=[function]).run({"x": x})["y"]


@op(domain="my")
def Twice(x: Tensor) -> Tensor:
    return x + x


@op(domain="my")
def Scale(x: Tensor, *, factor: float = 3.0) -> Tensor:
    require(x.rank == 1, "it takes a vector")
    return launch(SCALE, items=x.size, x=x, y=Out(x.shape, x.dtype), factor=factor)


def test_an_op_serves_its_session_alone():
    model, x = model_of("y = my.Twice(x)"), random(5)
    other = op(domain="my", name="Twice")(lambda x: x * x)
    first, second = wgonnx.Session(model, ops=[Twice]), wgonnx.Session(model, ops=[other])
    assert_same(first.run({"x": x})["y"], 2 * x)
    assert_same(second.run({"x": x})["y"], x * x)
    with pytest.raises(wgonnx.UnsupportedError, match="my.Twice"):
        wgonnx.Session(model)


def test_a_kernel_fuses_and_serves_every_size():
    model = model_of("a = Neg(x)  b = my.Scale<factor = 0.5>(a)  y = Relu(b)")
    session = wgonnx.Session(model, ops=[Scale])
    session.run({"x": random(7)})
    with Counting() as made:
        for x in (random(3), random(1000)):
            assert_same(session.run({"x": x})["y"], np.maximum(-x / 2, 0))
    assert (kernels_of(session), made["pipelines"]) == (["own"], 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_template_in_a_file_with_two_outputs(tmp_path, encoding):
    path = tmp_path / "côtés.wgsl"
    text = (
        "// Déjà vu\nfn kernel(item: u32) {\n store_a(item, 1.0);\n store_b(item, load_x(item));\n}"
    )
    path.write_text(text, encoding, newline="\r\n")

    @op(domain="my")
    def Both(x):
        return launch(str(path), items=x.size, x=x, a=Out(x.shape, x.dtype), b=Out(x.shape, "f"))

    x = random(5)
    assert_same(result(Both, "a, b = my.Both(x)  y = Sub(a, b)", x), 1 - x)


def test_attributes_optional_inputs_and_built_in_ops():
    @op(domain="my")
    def Mixed(x: Tensor, bias: Tensor | None = None, *, axes: Sequence[int], gain: Tensor):
        assert bias is None
        values, _ = builtin("TopK", builtin("Mish", x), constant([2]), outputs=2)
        return builtin("Unsqueeze", values * gain, constant(axes))

    x = np.float32([1, 3, 2])
    got = result(Mixed, "y = my.Mixed<axes = [0], gain = float[2] {1, 10}>(x)", x)
    assert_same(got, (x * np.tanh(np.logaddexp(x, 0)))[None, 1:] * np.float32([1, 10]))


def test_an_op_takes_the_place_of_ours_and_of_a_function_of_the_model():
    x = random(4)
    assert_same(result(op(name="Relu")(lambda x: -x), "y = Relu(x)", x), -x)
    function = '<domain: "my", opset_import: ["" : 21]> Twice (a) => (b) { b = Neg(a) }'
    assert_same(result(Twice, "y = my.Twice(x)", x, functions=function), 2 * x)


def test_versions_and_bodies():
    newer = op(domain="my", name="Twice", since=2)(lambda x: x * 10)
    nodes = """three = Constant<value = int64 {3}>()
        y = Loop(three, "", x) <body = b (int64 i, bool go, v) => (go, w) { w = my.Twice(v) }>"""
    x = random(4)
    for version, factor in ((1, 8), (3, 1000)):
        session = wgonnx.Session(model_of(nodes, version=version), ops=[Twice, newer])
        assert_same(session.run({"x": x})["y"], factor * x)


def test_pickles_and_onnx_runtimes_interface():
    model, x = model_of("y = my.Scale(x)"), random(4)
    session = pickle.loads(pickle.dumps(wgonnx.InferenceSession(model, ops=[Scale])))
    assert_same(session.run(None, {"x": x}), [3 * x])
    assert session.get_outputs()[0].shape == ["n"]


def test_prepare():
    model = model_of("a = my.Scale(x)  y = Concat<axis = 0>(a, a)")
    graph = wgonnx.prepare(model, {"n": 4}, ops=[Scale], strict=True).graph
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_value == 8
    assert [node.op_type for node in graph.node] == ["Scale", "Concat"]


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("m = Flatten(x)  y = my.Scale(m)", wgonnx.ModelError, "Scale node 'y'.*takes a vector"),
        ('y = my.Scale<factor = "a">(x)', wgonnx.ModelError, "'factor' must be a number"),
        ("y = my.Scale<other = 1>(x)", wgonnx.UnsupportedError, "the attribute 'other'"),
    ],
)
def test_a_bad_node(nodes, error, message):
    with pytest.raises(error, match=message):
        result(Scale, nodes, random(4))


def launching(template, **variables):
    return lambda x: launch(template, items=x.size, x=x, y=Out(x.shape, x.dtype), **variables)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.nothing, "AttributeError.*at test_extend.py"),
        (lambda x: np.zeros(4), "must return Tensors, not ndarray"),
        (lambda x: builtin("Add", x, 1), "must be Tensors"),
        (launching("absent.wgsl"), "FileNotFoundError"),
        (launching(SCALE), "'factor' is undefined"),
        (launching(SCALE, factor={}), "unhashable"),
        (launching(SCALE, factor="1.0"), "may print a string only"),
        (launching(SCALE, factor=2), "not valid WGSL"),
        (launching("fn kernel(item: u32) { oops }"), "not valid WGSL"),
        (launching("fn other() { }"), "has no fn kernel"),
    ],
)
def test_a_bug_in_an_op_names_its_node(monkeypatch, function, message):
    monkeypatch.delenv("WGONNX_DUMP_SHADERS", raising=False)  # Other compilers check the dump.
    with pytest.raises(wgonnx.InternalError, match=f"node 'y'.*{message}") as caught:
        result(op(domain="my", name="Bad")(function), "y = my.Bad(x)", random(4))
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (Twice, "must be a list"),
        ([len], "is no op"),
        ([Twice, op(domain="my", name="Twice")(lambda x: x)], "two functions for my.Twice"),
    ],
)
def test_bad_ops_are_refused(ops, message):
    with pytest.raises(wgonnx.InputError, match=message):
        wgonnx.Session(model_of("y = Neg(x)"), ops=ops)


def test_the_example(capsys):
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "90 before, 0 after" in capsys.readouterr().out
    session = wgonnx.Session(
        onnx.parser.parse_model(example["MODEL"]), ops=[example["MedianFilter"]]
    )
    for shape in ((2, 3, 9, 14), (1, 1, 1, 5)):
        picture = random(*shape, dtype=np.uint8, high=255)
        padded = np.pad(picture, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
        want = np.median(sliding_window_view(padded, (3, 3), (2, 3)), (4, 5)) / 255
        assert_same(session.run({"picture": picture})["clean"], want.astype(np.float32))
    assert set(kernels_of(session)) == {"median"}


def test_the_command_line(tmp_path):
    model = saved(tmp_path, onnx.parser.parse_model(runpy.run_path(str(EXAMPLE))["MODEL"]))
    ops, picture = ("--ops", EXAMPLE), ("-r", "[[[[0, 255, 0, 51, 51]]]]")
    assert "example.MedianFilter" in refusal("infer", model, *picture)
    assert "0.2" in printed("infer", model, *picture, *ops)
    assert report("info", model, *ops)["runnable"]
    assert report("prepare", model, tmp_path / "out.onnx", *ops)["unresolved"] == {}
    assert "median" in printed("graph", model, "--plan", *ops)
    assert "median" in printed("bench", model, "--runs", 1, "--profile", *picture, *ops)
    printed("tune", model, *picture, *ops)


@pytest.mark.parametrize(
    ("text", "message"), [("1 / 0", "ZeroDivisionError"), ("", "no function"), (None, "NotFound")]
)
def test_a_bad_file_of_ops(tmp_path, text, message):
    if text is not None:
        (tmp_path / "mine.py").write_text(text)
    model = saved(tmp_path, model_of("y = Neg(x)"))
    assert message in refusal("info", model, "--ops", tmp_path / "mine.py")
