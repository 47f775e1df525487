"""Whole operators and models in float64: what keeps its precision, what warns, and the fast way."""

import pickle
import warnings

import numpy as np
import pytest
from onnx import numpy_helper

import operator_table
from support import (
    Counting,
    assert_same,
    check,
    check_node,
    kernels_of,
    one_node,
    ort_oracle,
    parse,
    random,
    reference_oracle,
    shaders_of,
)
from wgonnx import Array, InputError, Session, extend

pytestmark = pytest.mark.filterwarnings("error:.* accuracy of float32")
NEAR = {"rtol": 1e-12, "atol": 1e-13}
EXACT = {"rtol": 0, "atol": 0}


def doubles(*shape, **limits):
    return random(*shape, dtype=np.float64, **limits)


def ints(*values):
    return np.array(values, np.int64)


CLOSE = 1.7e9 + doubles(3, 40)
"""Times within seconds of each other, which are all one float32."""
IMAGE = doubles(2, 4, 7, 6)
SLOTS = random(5, 40, dtype=np.int64, low=0, high=2)
MOVES = [
    ("Pad", [CLOSE * 1e290, ints(1, 2, 0, 3), np.array(0.1)], {"constants": [1, 2]}),
    ("Where", [CLOSE > 1.7e9, CLOSE, doubles(40)], {}),
    ("Clip", [CLOSE, np.array(1.7e9 - 0.1), np.array(1.7e9 + 0.1)], {}),
    ("ReduceMax", [CLOSE, ints(1)], {"constants": [1]}),
    ("ArgMin", [-CLOSE], {"axis": 1}),
    ("TopK", [CLOSE, ints(7)], {"outputs": 2, "constants": [1]}),
    ("Unique", [CLOSE.round(1)], {"outputs": 4}),
    ("MaxPool", [1 + IMAGE / 1e12], {"kernel_shape": [2, 3], "outputs": 2}),
    ("ScatterElements", [CLOSE, SLOTS, 1.7e9 + doubles(5, 40)], {"reduction": "max"}),
    ("Range", [np.array(1.7e9), np.array(1.7e9 + 3), np.array(0.25)], {}),
    (
        "Binarizer",
        [1 + IMAGE / 1e12],
        {"threshold": 1.0, "domain": "ai.onnx.ml", "opset": 1, "oracle": reference_oracle},
    ),
    (
        "LabelEncoder",
        [CLOSE],
        {
            "keys_tensor": numpy_helper.from_array(CLOSE[1]),
            "values_tensor": numpy_helper.from_array(CLOSE[2]),
            "default_tensor": numpy_helper.from_array(np.array([0.1])),
            "domain": "ai.onnx.ml",
            "opset": 4,
        },
    ),
]
MICROSOFT = {"domain": "com.microsoft", "opset": 1}
BY_REFERENCE = {"oracle": reference_oracle}
SUMS = [
    ("MatMul", [doubles(2, 1, 5, 7), doubles(3, 7, 6)], {}),
    ("MatMul", [doubles(40_000) / 100, doubles(40_000, 2)], {}),
    (
        "Gemm",
        [doubles(9, 5), doubles(700, 9), doubles(700)],
        {"transA": 1, "transB": 1, "alpha": 0.3, "constants": [1]},
    ),
    ("Conv", [IMAGE, doubles(4, 1, 3, 3)], {"group": 4, "constants": [1], **BY_REFERENCE}),
    ("ReduceMean", [doubles(2, 9000), ints(1)], {"constants": [1]}),
    ("CumSum", [doubles(3000), np.array(0)], {"constants": [1]}),
    ("ScatterElements", [doubles(3, 40), SLOTS, doubles(5, 40)], {"reduction": "add"}),
    ("Softmax", [IMAGE * 9], {"axis": 1}),
    ("BatchNormalization", [IMAGE, *doubles(3, 4), doubles(4, low=0, high=1e-4)], {}),
    ("LeakyRelu", [IMAGE], BY_REFERENCE),
    ("Det", [doubles(2, 6, 6)], BY_REFERENCE),
    ("Inverse", [doubles(2, 6, 6) + 6 * np.eye(6)], MICROSOFT),
    (
        "CDist",
        [doubles(9, 3), doubles(5, 3)],
        {"metric": "euclidean", **MICROSOFT},
    ),
    ("DFT", [doubles(2, 60, 2)], BY_REFERENCE),
    ("DFT", [doubles(2, 17, 1)], BY_REFERENCE),
]


@pytest.mark.parametrize(("op", "inputs", "options"), MOVES, ids=[case[0] for case in MOVES])
def test_moves_and_comparisons_are_exact(op, inputs, options):
    check_node(op, inputs, **options, **EXACT)


@pytest.mark.parametrize(("op", "inputs", "options"), SUMS, ids=[case[0] for case in SUMS])
def test_sums_and_products_keep_their_digits(op, inputs, options):
    check_node(op, inputs, **options, **NEAR)


def test_a_scaler_and_a_linear_model_round_only_their_results():
    model = parse(
        """g (double[n, 2] x) => (s, y) {
            s = ai.onnx.ml.Scaler<offset = [1700000000.0], scale = [0.5]>(x)
            y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, -1.0]>(x)
        }"""
    )
    x = CLOSE.reshape(-1, 2)
    wanted = [np.float32((x - 1.7e9) / 2), np.float32(x[:, :1] - x[:, 1:])]
    assert_same(list(Session(model).run({"x": x}).values()), wanted, **EXACT)


def two_tests(x, threshold, members):
    """1 for what is at most the threshold, and else 10 for a member and 100 for any other."""
    columns = {
        "nodes_modes": np.uint8([0, 6]),
        "nodes_splits": np.array([threshold, 0]),
        "membership_values": np.array([*members, np.nan]),
        "leaf_weights": np.array([1, 10, 100.0]),
    }
    model, feeds = one_node(
        "TreeEnsemble",
        [x[:, None]],
        domain="ai.onnx.ml",
        opset=5,
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=[0, 0],
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 0, 0],
        **{name: numpy_helper.from_array(column) for name, column in columns.items()},
    )
    return Session(model).run(feeds)["y0"].ravel().tolist()


def test_thresholds_and_sets_are_exact():
    x = 1.7e9 + np.arange(5) * np.spacing(1.7e9)
    assert two_tests(np.append(x, np.nan), x[1], [x[4], -1, x[2]]) == [1, 1, 10, 100, 10, 100]
    assert two_tests(np.float32([0.099999994, 0.1, 0.5]), 0.1, [0.5]) == [1, 100, 10]


PROCESS = """g (double[n, 1] x) => (y) {
    gaps = Sub(x, points)  squares = Mul(gaps, gaps)  less = Neg(squares)  near = Exp(less)
    y = MatMul(near, weights)
}"""


def gaussian_process():
    """Its weights are large, and cancel."""
    points = np.linspace(0, 4, 30)
    kernel = np.exp(-((points[:, None] - points) ** 2)) + 1e-10 * np.eye(30)
    return parse(PROCESS, points=points, weights=np.linalg.solve(kernel, doubles(30) / 100))


def test_a_gaussian_process_for_any_number_of_rows():
    session = check(gaussian_process(), {"x": doubles(9, 1, low=0, high=4)}, rtol=0, atol=1e-6)
    with Counting() as made:
        session.run({"x": doubles(14, 1)})
    assert made["pipelines"] == 0


def test_a_loop_carries_and_stacks_all_digits():
    model = parse(
        """g (double[8] x) => (y, rows) {
            y, rows = Loop(n, "", x) <body = b (int64 i, bool go, double[8] v) => (
                bool on, double[8] w, double[8] r
            ) { on = Identity(go)  w = Mul(v, x)  r = Neg(w) }>
        }""",
        n=np.array(5),
    )
    check(model, {"x": doubles(8)}, **EXACT)


NORMED = """g (double[n, 8] x) => (y, moved) {
    h = MatMul(x, w)  t = Transpose(h)  p = Softmax<axis = 0>(t)  y = Mul(p, gain)
    moved = Concat<axis = 0>(x, x)
}"""


def test_the_fast_way_has_the_kernels_of_float32_and_travels_in_a_pickle():
    model, feeds = parse(NORMED, w=doubles(8, 600), gain=np.array(0.1)), {"x": doubles(5, 8)}
    session = pickle.loads(pickle.dumps(Session(model, fast_float64=True)))
    got, (y, moved) = session.run(feeds), ort_oracle(model).run(None, feeds)
    assert_same(got["y"], y, atol=0)
    assert_same(got["moved"], moved, **EXACT)
    assert "softmax" in kernels_of(session)
    assert not any("multiply_ext" in shader for shader in shaders_of(session))
    with pytest.raises(InputError, match="True or False"):
        Session(model, fast_float64="no")


def test_an_array_keeps_its_digits_and_hands_out_float32():
    session, x = Session(parse("g (double[n] x) => (y) { y = Add(x, x) }")), doubles(7)
    array = session.run({"x": Array(x)}, keep=True)["y"]
    words = np.frombuffer(array.device.queue.read_buffer(array.buffer), np.float32)
    assert_same(words[:7], np.float32(2 * x), **EXACT)
    assert array.buffer is array.buffer
    assert_same(session.run({"x": array})["y"], 4 * x, **EXACT)


def test_a_users_buffer_holds_float64_as_float32():
    session, x = Session(parse("g (double[n] x) => (y, x) { y = Mul(x, x) }")), random(7)
    buffer = session.device.create_buffer_with_data(data=x, usage="STORAGE|COPY_SRC|COPY_DST")
    array = Array.from_buffer(buffer, [7], np.float64)
    assert array.buffer is buffer
    for values in (np.float64(x), np.float64(x + 1)):
        session.device.queue.write_buffer(buffer, 0, np.float32(values))
        got = [array.numpy(), *session.run({"x": array}).values()]
        assert_same(got, [values, values * values, values], **EXACT)


def recurrent(gates):
    return [doubles(2, 1, 4), doubles(1, 4 * gates, 4), doubles(1, 4 * gates, 4)], {}


NARROWING = {
    "CropAndResize": ([IMAGE, doubles(1, 4), np.int32([0]), np.int32([2, 2])], MICROSOFT),
    "DeformConv": ([IMAGE, doubles(1, 4, 1, 1), doubles(2, 2, 7, 6)], {}),
    "GridSample": ([IMAGE, doubles(2, 3, 3, 2)], {}),
    "MaxRoiPool": ([IMAGE, np.array([[0, 0, 0, 4, 4.0]])], {"pooled_shape": [2, 2]}),
    "RoiAlign": ([IMAGE, np.array([[0, 0, 4, 4.0]]), ints(0)], {}),
    "GRU": recurrent(3),
    "LSTM": recurrent(4),
    "RNN": recurrent(1),
    "RandomNormal": ([], {"shape": [3], "dtype": 11}),
    "RandomUniform": ([], {"shape": [3], "dtype": 11}),
    "RandomNormalLike": ([doubles(3)], {}),
    "RandomUniformLike": ([doubles(3)], {}),
}


def warnings_of(session, *feed_sets):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for feeds in feed_sets:
            assert session.run(feeds)["y0"].dtype == np.float64
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("op", sorted(operator_table.NARROWING))
def test_an_op_with_the_accuracy_of_float32_says_so(op):
    inputs, attributes = NARROWING[op]
    model, feeds = one_node(op, inputs, **attributes)
    message = f"{op} computes float64 with the accuracy of float32 (node 'y0')"
    assert warnings_of(Session(model), feeds) == [message]


@extend.op(domain="com.microsoft")
def Halve(x: extend.Tensor) -> extend.Tensor:
    kernel = "fn kernel(item: u32) { store_y(item, load_x(item) * 0.5); }"
    return extend.launch(kernel, items=x.size, x=x, y=extend.Out(x.shape, x.dtype))


def test_a_users_shader_gets_float32_and_warns_once():
    model = parse(
        "g (double[n] x) => (y0) { h = com.microsoft.Halve(x)  y0 = com.microsoft.Halve(h) }"
    )
    session, x = Session(model, ops=[Halve]), doubles(5)
    (message,) = warnings_of(session, {"x": x}, {"x": x[:1]})
    assert message.startswith("Halve computes float64")
    assert_same(session.run({"x": x})["y0"], np.float64(np.float32(x)) / 4, **EXACT)
    assert not warnings_of(Session(model, ops=[Halve], fast_float64=True), {"x": x})
