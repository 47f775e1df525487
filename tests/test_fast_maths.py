"""Answers that go wrong if a compiler fuses a multiply into an add, or regroups a sum or a product.

lavapipe takes few such freedoms, so most of these can fail only on a GPU or in check_metal.py.
"""

import numpy as np
import pytest

import wgonnx
from support import assert_same, check, check_node, parse, random, reference_oracle
from wgonnx.gpu.device import open_device
from wgonnx.gpu.pipelines import Pipelines

LOWEST = np.finfo(np.float32).min
WOBBLE = """
var<private> loads: u32 = 0u;
fn load4_x(row: u32, cell: u32) -> vec4f {
    loads++;
    return bitcast<vec4f>(bitcast<vec4u>(steady_load4_x(row, cell)) + u32(loads %s 2u));
}
"""


def masks(rows, width):
    """A row with no mask, rows that are masked in full, and rows that are masked in part."""
    mask = np.zeros((rows, width), np.float32)
    mask[1:7] = np.float32([-1e4, -1e9, -1e9, -1e30, LOWEST / 2, LOWEST])[:, None]
    mask[7:, width // 2 :] = -1e9
    return mask


@pytest.mark.parametrize("later", [">", "<="], ids=["above", "below"])
def test_a_second_load_may_differ_in_its_last_bit(monkeypatch, retarget, later):
    create, changed = Pipelines._create, []

    def wobbling(pipelines, name, source, layout):
        if name == "softmax":
            source = source.replace("fn load4_x(", "fn steady_load4_x(") + WOBBLE % later
            changed.append(name)
        return create(pipelines, name, source, layout)

    monkeypatch.setattr(Pipelines, "_create", wobbling)
    retarget(family="cpu")  # One lane has a row, and so finds its peak in two loads.
    model, x = parse("g (float[9, 8] x) => (y) { y = LogSoftmax(x) }"), random(9, 8, low=0.5)
    got = wgonnx.Session(model, device=open_device()).run({"x": x})["y"]
    assert changed
    assert_same(got, reference_oracle(model).run(None, {"x": x})[0])


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("width", [37, 200])
@pytest.mark.parametrize(
    "scores",
    ["a = Add(x, mask) s = Mul(a, c)", "a = Mul(x, c) s = Add(a, mask)"],
    ids=["scaled last", "masked last"],
)
def test_softmax_of_fused_arithmetic(retarget, op, width, scores):
    retarget(family="gpu")
    graph = f"g (float[9, {width}] x, float[9, {width}] mask) => (y) {{ {scores} y = {op}(s) }}"
    feeds = {"x": random(9, width), "mask": masks(9, width)}
    feeds["mask"][1] = 0  # There the last bit of a score is a thousandth.
    check(parse(graph, c=np.float32(0.7)), feeds)


def test_log_softmax_keeps_a_small_remainder(retarget):
    retarget(family="gpu")
    x = np.float32([[100, 85, 80, 70], [-5, 20, 0, 1]])
    model = parse("g (float[2, 4] x) => (y) { s = Mul(x, c) y = LogSoftmax(s) }", c=np.float32(1.1))
    scores = (x * np.float32(1.1)).astype(np.float64)
    below = scores - scores.max(1, keepdims=True)
    want = below - np.log1p(np.exp(below).sum(1, keepdims=True, where=below < 0))
    assert_same(wgonnx.Session(model).run({"x": x})["y"], np.float32(want), atol=0)


def test_a_loss_of_scaled_scores():
    graph = (
        "g (float[9, 40] x, int64[9] t) => (y) { s = Mul(x, c) y = SoftmaxCrossEntropyLoss(s, t) }"
    )
    check(parse(graph, c=np.float32(14.3)), {"x": random(9, 40), "t": np.arange(9)})


@pytest.mark.parametrize(("queries", "keys"), [(9, 40), (1, 300)])
@pytest.mark.parametrize(
    "scores",
    ["a = Add(p, mask) s = Mul(a, c)", "a = Mul(p, c) s = Add(a, mask)"],
    ids=["scaled last", "masked last"],
)
def test_attention_to_rows_that_are_masked_in_full(family, queries, keys, scores):
    inputs = {"q": (queries, 8), "k": (8, keys), "v": (keys, 8), "mask": (1, keys)}
    declared = ", ".join(f"float[9, {a}, {b}] {name}" for name, (a, b) in inputs.items())
    graph = f"g ({declared}) => (y) {{ p = MatMul(q, k) {scores} w = Softmax(s) y = MatMul(w, v) }}"
    feeds = {name: random(9, *shape) for name, shape in inputs.items()}
    feeds["mask"] = masks(9, keys)[:, None]
    feeds["mask"][1] = 0
    check(parse(graph, c=np.float32(0.3)), feeds)


@pytest.mark.parametrize("then", ["Identity(n)", "MatMul(n, w)"])
def test_a_norm_of_scaled_rows_that_hardly_vary(retarget, then):
    retarget(family="gpu")
    norm = "LayerNormalization<epsilon = 1e-12>(s, gain)"
    graph = f"g (float[1, 512] x) => (y) {{ s = Mul(x, c) n = {norm} y = {then} }}"
    model = parse(graph, c=np.float32(0.7), gain=random(512), w=random(512, 8))
    flat = np.full((1, 512), 1234.567, np.float32)
    assert not wgonnx.Session(model).run({"x": flat})["y"].any()


def test_mish_of_large_numbers():
    x = np.float32([-100, -20, 0, 1, 10, 19, 30, 1e10, 1e22, 1e30, 3e38])
    check_node("Mish", [x])


def test_remainders_and_exact_quotients_of_large_numbers():
    a, b = random(64, low=1e36, high=1e38), random(64, low=1, high=1e3)
    check_node("Mod", [a, a[::-1] / b], fmod=1, rtol=0, atol=0)
    check_node("Mod", [1e-30 * b, 1e-32 * b[::-1]], fmod=1, rtol=0, atol=2e-38)
    model = parse("g (float[64] a, float[64] b) => (y) { q = Div(a, b) y = Floor(q) }")
    check(model, {"a": a, "b": b}, rtol=1e-6)


def test_no_box_overlaps_its_twin_by_more_than_all():
    corners = random(40, 2, low=0, high=100)
    boxes = np.concatenate([corners, corners + random(40, 2, low=1, high=9)], 1)
    inputs = [np.tile(boxes, (1, 2, 1)), random(1, 1, 80), np.array([80]), np.float32([1])]
    check_node("NonMaxSuppression", inputs)
