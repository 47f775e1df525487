"""Float16 tensors at two bytes an element: in a plan, between runs, and where they must not be."""

import gc

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, check_node, parse, random
from wgonnx import Array
from wgonnx.gpu.device import default_device

HALF = np.float16


def halves(*shape, **options):
    return random(*shape, dtype=HALF, **options)


def bytes_held(make):
    gc.collect()
    before = default_device().live_bytes
    held = make()
    gc.collect()
    return held, default_device().live_bytes - before


def test_activations_take_half_the_memory(family):
    def ran(name, dtype):
        graph = f"""g ({name}[8192, 32] x) => (y) {{
            a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = Add(c, x)  y = MatMul(d, w) }}"""
        model = parse(graph, w=random(32, 32, dtype=dtype) / 8)
        return check(model, {"x": random(8192, 32, dtype=dtype)}, rtol=4e-3, atol=4e-3)

    _, narrow = bytes_held(lambda: ran("float16", HALF))
    _, wide = bytes_held(lambda: ran("float", np.float32))
    assert narrow <= 0.55 * wide


def test_every_value_survives_a_move():
    x = np.arange(1 << 16).astype(np.uint16).view(HALF).reshape(256, 256)
    model = parse("g (float16[256, 256] x) => (y) { y = Transpose(x) }")
    y = wgonnx.Session(model).run({"x": x})["y"].T
    np.testing.assert_array_equal(np.isnan(y), np.isnan(x))
    np.testing.assert_array_equal(y.view(np.uint16)[~np.isnan(x)], x.view(np.uint16)[~np.isnan(x)])


def test_results_are_rounded_to_even():
    a, b = (halves(4096, low=-1, high=1, seed=n) for n in range(2))
    a *= np.exp2(random(4096, low=-14, high=15)).astype(HALF)
    a[:4], b[:4] = [65504, 65504, 2**-24, 1 + 2**-10], [2, -2, 0.5, 1.5]
    model = parse("g (float16[4096] a, float16[4096] b) => (y) { y = Mul(a, b) }")
    with np.errstate(over="ignore"):
        want = (a.astype(np.float32) * b).astype(HALF)
    np.testing.assert_array_equal(wgonnx.Session(model).run({"a": a, "b": b})["y"], want)


@pytest.mark.parametrize("shape", [(), (3,), (5, 7), (3, 6), (2, 8)])
def test_sizes_that_fill_no_word_or_quad(shape):
    check_node("Add", [halves(*shape), halves(*shape, seed=1)], rtol=1e-3)
    x = halves(*shape)
    assert_same(Array(x).numpy(), x, 0, 0)


def test_every_product_sums_in_float32(each_variant):
    """Each partial sum is far past float16's range, and each whole one within it."""
    a = np.tile(np.array([300, 300, -300, -299], HALF), (9, 10))
    for _ in each_variant("gemm"):
        check_node("MatMul", [a, np.full((40, 12), 250, HALF)], constants=[1], rtol=0, atol=0)


@pytest.mark.parametrize("last", ["LayerNormalization(h, gain)", "Softmax(h)"])
def test_what_feeds_a_norm_may_overflow(family, last):
    graph = f"g (float16[8, 16] x) => (y) {{ h = MatMul(x, w)  y = {last} }}"
    x, w = halves(8, 16) * 200, halves(16, 16) * 200
    assert np.abs(x.astype(np.float32) @ w).max() > 65504
    got = wgonnx.Session(parse(graph, w=w, gain=np.ones(16, HALF))).run({"x": x})["y"]
    wide = parse(graph.replace("float16", "float"), w=w.astype("f"), gain=np.ones(16, "f"))
    want = check(wide, {"x": x.astype("f")}).run({"x": x.astype("f")})["y"]
    assert_same(got, want.astype(HALF), 1e-3, 1e-3)


GROWING = "g (float16[2, n, d] past, float16[2, 1, d] x) => (y) { y = Concat<axis = 1>(past, x) }"


def grown(cache, width, steps):
    session = wgonnx.Session(parse(GROWING.replace(" d]", f" {width}]")))
    want = cache.numpy()
    for step in range(steps):
        x = halves(2, 1, width, seed=step)
        with Counting() as made:
            cache = session.run({"past": cache, "x": x}, keep=True)["y"]
        want = np.concatenate([want, x], 1)
    assert_same(cache.numpy(), want, 0, 0)
    return cache, made


def test_a_cache_grows_in_place_at_two_bytes():
    (_, made), size = bytes_held(lambda: grown(Array(halves(2, 1000, 64)), 64, 4))
    assert size <= 2 * 1024 * 64 * 2 + 1024
    assert made["buffers"] == 0


@pytest.mark.parametrize("width", [3, 6])
def test_a_cache_whose_positions_share_words(width):
    grown(Array(halves(2, 5, width)), width, 4)


def test_a_buffer_has_a_float32_for_each_element_and_feeds_as_such():
    cache, _ = grown(Array(halves(2, 5, 8)), 8, 2)
    for array in (cache, Array(halves(2, 3, 8)), Array(halves(1))):
        want = array.numpy()
        raw = array.device.queue.read_buffer(array.buffer, 0, 4 * want.size)
        assert_same(np.frombuffer(raw, np.float32), want.astype(np.float32).ravel(), 0, 0)
        assert array.buffer is array.buffer
    grown(Array.from_buffer(cache.buffer, cache.shape, HALF), 8, 3)


def test_an_array_passes_through_a_loop():
    model = parse(
        """g (float16[3] x, float16[3] start) => (end, seen, same) {
            end, seen, same = Loop(trips, , start) <body = b (int64 i, bool c, float16[3] v)
                => (bool d, float16[3] w, float16[3] old, float16[3] outer) {
                    d = Identity(c)  w = Add(v, x)  old = Identity(v)  outer = Identity(x)
            }>
        }""",
        trips=3,
    )
    x, start = np.array([1, 2, 3], HALF), np.array([10, 20, 30], HALF)
    results = wgonnx.Session(model).run({"x": Array(x), "start": Array(start)})
    want = [start + 3 * x, np.stack([start + n * x for n in range(3)]), np.stack([x] * 3)]
    assert_same(list(results.values()), want, 0, 0)
