"""What the host pays: calls in a warm run, pipelines in a first one, and memory over many."""

import gc
import itertools

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, calls_of, check, parse, random
from wgonnx.gpu.device import default_device, with_headroom


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch):
    monkeypatch.setenv("WGONNX_POISON", "0")


def test_calls_for_one_op():
    feeds = {"x": random(1024)}
    session = check(parse("g (float[1024] x) => (y) { y = Relu(x) }"), feeds)
    assert calls_of(lambda: session.run(feeds)) <= 190


def test_calls_for_a_trip_of_a_loop():
    text = """g (int64 trips, float[1, 16] x) => (y, rows) {
        y, rows = Loop(trips, "", x) <body = b (int64 i, bool go, v) => (on, u, row) {
            on = Identity(go)  m = MatMul(v, w)  u = Tanh(m)  row = Identity(u)
        }>
    }"""
    few, many = ({"trips": np.array(n), "x": random(1, 16)} for n in (8, 408))
    session = check(parse(text, w=random(16, 16) / 16), many, few)
    extra = calls_of(lambda: session.run(many)) - calls_of(lambda: session.run(few))
    assert extra / 400 <= 60


def calls_for_a_token(caches):
    inputs = ", ".join(f"float[1, 2, past, 8] past{n}" for n in range(caches))
    names = [f"present{n}" for n in range(caches)]
    nodes = " ".join(f"present{n} = Concat<axis = 2>(past{n}, x)" for n in range(caches))
    text = f"g (float[1, 2, 1, 8] x, {inputs}) => (y, {', '.join(names)}) {{ y = Neg(x) {nodes} }}"
    session, x = wgonnx.Session(parse(text)), random(1, 2, 1, 8)
    feeds = {"x": x} | {f"past{n}": wgonnx.Array(x + n) for n in range(caches)}
    for _ in range(4):
        results = {}
        calls = calls_of(lambda: results.update(session.run(feeds, keep=names)))  # noqa: B023
        feeds = {"x": x} | {f"past{n}": results[name] for n, name in enumerate(names)}
    for n in range(caches):
        assert_same(feeds[f"past{n}"].numpy(), np.concatenate([x + n, *[x] * 4], 2))
    return calls


def test_calls_for_each_further_cache():
    assert calls_for_a_token(60) - calls_for_a_token(2) <= 58 * 18


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_outputs_that_differ_in_a_constant_share_a_pipeline(dtype):
    scales = np.array([-3, 0, 1, *range(7, 44)]) * (2**33 if dtype == np.int64 else 1)
    kind = {np.float32: "float", np.int32: "int32", np.int64: "int64"}[dtype]
    outputs, nodes = zip(*((f"y{n}", f"y{n} = Mul(x, c{n})") for n in range(40)), strict=True)
    constants = {f"c{n}": dtype(scale) for n, scale in enumerate(scales)}
    text = f"g ({kind}[n] x) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    with Counting() as made:
        check(parse(text, **constants), {"x": random(9, dtype=dtype)})
    assert made["pipelines"] <= 1


def layers(widths):
    """Blocks of a mobile network: each has scalars of its own, a depthwise filter and a gate."""
    nodes, weights = [], {}
    for n, (before, width) in enumerate(itertools.pairwise(widths)):
        nodes.append(f"""a{n} = Conv(x{n}, w{n})  b{n} = Mul(a{n}, s{n})
            c{n} = Conv<group = {width}, pads = [1, 1, 1, 1]>(b{n}, d{n})  e{n} = Add(c{n}, s{n})
            m{n} = GlobalAveragePool(e{n})  x{n + 1} = Mul(e{n}, m{n})""")
        weights |= {f"w{n}": random(width, before, 1, 1) / before, f"s{n}": random()}
        weights[f"d{n}"] = random(width, 1, 3, 3) / 4
    text = f"g (float[b, {widths[0]}, h, w] x0) => (x{len(widths) - 1}) {{ {' '.join(nodes)} }}"
    return parse(text, **weights)


def test_layers_of_other_sizes_share_their_pipelines(family):
    session = check(layers([8, 16, 24, 40, 48, 72, 88]), {"x0": random(2, 8, 6, 7)})
    (plan,) = session._program.executables
    assert len(plan.steps) >= 24
    assert len({step.shader.source for step in plan.steps}) <= len(plan.steps) / 3


def bytes_after(model, *shapes):
    gc.collect()
    before, session = default_device().live_bytes, wgonnx.Session(model)
    for shape in shapes:
        session.run({"x": np.zeros(shape, np.float32)})
    with Counting() as made:
        for shape in shapes:
            session.run({"x": np.zeros(shape, np.float32)})
    return default_device().live_bytes - before, made


def test_memory_follows_the_largest_picture():
    text = """g (float[b, h, w] x) => (y) {
        p = Softmax(x)  q = Softmax(p)  r = Add(p, q)  y = ReduceMax(r, last)
    }"""
    model, large = parse(text, last=np.array([-1])), (3, 520, 520)
    fresh, _ = bytes_after(model, large)
    # A batch of one has a plan of its own, whose buffers must not stay behind.
    grown, again = bytes_after(model, (2, 30, 30), (1, 800, 800), large)
    assert grown <= 1.3 * fresh
    assert (again["buffers"], again["bind groups"], again["pipelines"]) == (0, 0, 0)


@pytest.mark.parametrize("size", [5, 4096, 2**20, 2**20 + 1, 3 * 2**20 + 1, 2**27 + 1])
def test_headroom(size):
    assert size <= with_headroom(size) <= size * (1.25 if size > 2**20 else 2)
