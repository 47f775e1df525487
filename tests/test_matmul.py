"""Matrix products, on every variant of the kernel and on sizes that fit no tile."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, ort_oracle, parse, random


@pytest.mark.parametrize(
    ("m", "k", "n", "constants"),
    [(1, 1, 1, ()), (67, 37, 131, ()), (33, 68, 132, (1,)), (1, 257, 65, (1,))],
)
def test_every_variant(each_variant, m, k, n, constants):
    for _ in each_variant("gemm"):
        check_node("MatMul", [random(m, k), random(k, n)], constants=constants, atol=1e-4)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 5, 7), (7, 4)),
        ((2, 1, 5, 7), (3, 7, 9)),
        ((5, 7), (2, 7, 3)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((7,), (7,)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ],
)
def test_stacks_vectors_and_empties(family, a, b):
    check_node("MatMul", [random(*a), random(*b)])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_integers_are_exact(family, dtype):
    a, b = (random(*shape, dtype=dtype, low=-9000, high=9000) for shape in [(9, 13), (13, 6)])
    check_node("MatMul", [a, b])


def test_a_very_long_inner_axis(family):
    a, b = random(2, 300_001, low=0, high=1), random(300_001, 3, low=0, high=1)
    check_node("MatMul", [a, b])


def test_all_sizes_symbolic(family):
    model = parse("g (float[s, m, k] a, float[s, k, n] b) => (y) { y = MatMul(a, b) }")
    sizes = [(2, 5, 7, 3), (3, 70, 9, 66), (2, 2, 64, 32), (1, 1, 2, 2)]
    check(model, *({"a": random(s, m, k), "b": random(s, k, n)} for s, m, k, n in sizes), atol=1e-4)


@pytest.mark.parametrize("transA", [0, 1])
@pytest.mark.parametrize("transB", [0, 1])
def test_gemm(family, transA, transB):
    a, b = random(5, 70), random(70, 90)
    inputs = [a.T if transA else a, b.T if transB else b, random(90)]
    options = {"transA": transA, "transB": transB, "alpha": 0.5, "beta": 2.0}
    check_node("Gemm", inputs, constants=[1], atol=1e-4, **options)


def test_float16_precision_halves_the_weights(each_variant):
    model, feeds = one_node("MatMul", [random(37, 200), random(200, 300)], constants=[1])
    (want,) = ort_oracle(model).run(None, feeds)
    for _ in each_variant("gemm"):
        session = wgonnx.Session(model, precision="float16")
        got = session.run(feeds)["y0"]
        assert 1e-5 < np.linalg.norm(got - want) / np.linalg.norm(want) < 3e-3
        with Counting() as made:
            wgonnx.Session(model).run(feeds)
        with Counting() as halved:
            wgonnx.Session(model, precision="float16").run(feeds)
        assert made["bytes written"] - halved["bytes written"] >= 2 * 200 * 300


@pytest.mark.parametrize(
    "steps",
    [
        "wide = Cast<to = 1>(w)  b = Pad(wide, pads, three)",
        "same = Equal(w, half)  wide = Cast<to = 1>(same)  b = Pad(wide, pads)",
    ],
)
def test_narrow_weights_keep_the_padding_that_the_model_gave_them(steps):
    weights = random(70, 70, dtype=np.int8, low=0, high=4).astype(np.float16)
    graph = f"g (float[2, 72] a) => (y) {{ {steps}  y = MatMul(a, b) }}"
    model = parse(graph, w=weights, pads=[1, 0, 1, 3], three=np.float32(3), half=np.float16(3))
    check(model, {"a": random(2, 72)}, atol=1e-4)
