"""Matrix products, on every variant of the kernel and on sizes that fit no tile."""

import numpy as np
import pytest

import wgonnx
from support import (
    Counting,
    check,
    check_node,
    kernels_of,
    one_node,
    ort_oracle,
    parse,
    random,
    weight_bytes,
)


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


def test_a_deep_product_is_split_and_gives_the_same_bits_each_time(retarget):
    retarget(family="gpu")
    graph = "g (float[2, 9, 2001] a, float[2, 2001, 35] b) => (y) { c = MatMul(a, b)  y = Relu(c) }"
    feeds = {"a": random(2, 9, 2001), "b": random(2, 2001, 35)}
    session = check(parse(graph), feeds, atol=1e-3)
    assert kernels_of(session) == ["gemm_shared", "gemm_pieces"]
    assert len({session.run(feeds)["y"].tobytes() for _ in range(5)}) == 1


def test_a_product_that_grows_is_split_no_more(retarget):
    retarget(family="gpu")
    model = parse("g (float[m, 1024] a) => (y) { y = MatMul(a, w) }", w=random(1024, 256))
    session = check(model, {"a": random(9, 1024)}, {"a": random(2100, 1024)}, atol=1e-3)
    assert sorted(kernels_of(session)) == ["gemm_pieces", "gemm_shared", "gemm_shared"]


def test_an_infinity_is_not_multiplied_by_the_padding(family):
    a, b = random(9, 20, low=1), random(20, 8, low=1)
    a[2, 0] = b[0, 3] = np.inf
    check_node("MatMul", [a, b])


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("steps", "dispatches"),
    [
        ("a = LayerNormalization(x, gain, bias)", 1),
        ("a = SimplifiedLayerNormalization(x, gain)", 1),
        ("s = Sigmoid(x)  a = Mul(x, s)", 1),
        ("n = LayerNormalization(x, gain, bias)  a = Mul(n, x)", 2),
    ],
)
def test_a_small_gemv_takes_in_what_comes_before_it(retarget, rows, steps, dispatches):
    retarget(family="gpu")
    model = parse(
        f"g (float[{rows}, 1, 132] x) => (y) {{ {steps}  y = MatMul(a, w) }}",
        w=random(132, 37),
        gain=random(132),
        bias=random(132, seed=1),
    )
    session = check(model, {"x": random(rows, 1, 132) + 3}, atol=1e-4)
    assert len(kernels_of(session)) == dispatches


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_tied_table_is_stored_once(family, dtype):
    table = random(1001, 70, dtype=dtype) / 8
    graph = "g (int64[n] i) => (y) { x = Gather(table, i)  w = Transpose(table)  y = MatMul(x, w) }"
    feeds = [{"i": random(n, dtype=np.int64, low=-1001, high=1000)} for n in (9, 1)]
    session = check(parse(graph, table=table), *feeds, rtol=2e-3, atol=1e-3)
    assert weight_bytes(session) < 1.1 * table.nbytes
