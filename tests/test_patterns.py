"""Exported idioms become one kernel each, and near misses still give the right answer."""

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, ort_oracle, parse, random

CONSTANTS = {
    "last": [-1],
    "middle": [1],
    "two": np.float32(2),
    "one": np.float32(1),
    "zero": np.float32(0),
    "lowest": np.float32(-np.inf),
    "root": np.float32(-0.5),
    "width": np.float32(8),
    "eps": np.float32(1e-3),
    "gain": random(8, seed=1),
    "bias": random(8, seed=2),
}
CENTRED = "m = ReduceMean(x, last) d = Sub(x, m) "
SPREAD = "q = Pow(d, two) v = ReduceMean(q, last) e = Add(v, eps) s = Sqrt(e) "
KERAS = "r = Reciprocal(s) k = Mul(r, gain) a = Mul(x, k) "
ROWS = {
    "pytorch layer norm": CENTRED + SPREAD + "n = Div(d, s) g = Mul(n, gain) y = Add(g, bias)",
    "gain first": CENTRED + SPREAD + "g = Mul(gain, d) y = Div(g, s)",
    "centred twice": CENTRED + SPREAD + "again = Sub(x, m) y = Div(again, s)",
    "keras 2": CENTRED + SPREAD + KERAS + "b = Mul(m, k) c = Sub(bias, b) y = Add(a, c)",
    "keras 3": "m = ReduceMean(x, last) q = Mul(x, x) w = ReduceMean(q, last) p = Mul(m, m) "
    "v = Sub(w, p) e = Add(v, eps) s = Sqrt(e) "
    f"{KERAS} n = Neg(m) b = Mul(n, k) c = Add(b, bias) y = Add(a, c)",
    "rms": f"d = Identity(x) {SPREAD} r = Div(one, s) n = Mul(x, r) y = Mul(gain, n)",
    "rms by sum": "q = Mul(x, x) t = ReduceSum(q, last) v = Div(t, width) e = Add(eps, v) "
    "r = Pow(e, root) y = Mul(r, x)",
    "softmax": "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) "
    "y = Div(e, s)",
    "keras 3, centred first": CENTRED + "q = Mul(d, d) w = ReduceMean(q, last) "
    "o = ReduceMean(d, last) p = Mul(o, o) u = Sub(w, p) v = Max(u, zero) e = Add(v, eps) "
    "s = Sqrt(e) r = Reciprocal(s) k = Mul(r, gain) a = Mul(d, k) y = Add(a, bias)",
    "flax layer norm": "t = ReduceSum<keepdims=0>(x, last) m = Div(t, width) p = Mul(m, m) "
    "q = Mul(x, x) z = ReduceSum<keepdims=0>(q, last) w = Div(z, width) u = Sub(w, p) "
    "c = Max(zero, u) v = Unsqueeze(c, last) e = Add(v, eps) s = Sqrt(e) r = Reciprocal(s) "
    "k = Mul(r, gain) o = Unsqueeze(m, last) d = Sub(x, o) y = Mul(d, k)",
    "jax softmax": "t = ReduceMax<keepdims=0>(x, last) c = Max(lowest, t) m = Unsqueeze(c, last) "
    "d = Sub(x, m) e = Exp(d) z = ReduceSum<keepdims=0>(e, last) s = Unsqueeze(z, last) "
    "y = Div(e, s)",
    "jax log softmax": "t = ReduceMax<keepdims=0>(x, last) m = Unsqueeze(t, last) d = Sub(x, m) "
    "e = Exp(d) z = ReduceSum<keepdims=0>(e, last) s = Unsqueeze(z, last) l = Log(s) y = Sub(d, l)",
}
NEAR_MISSES = {
    "mean over another axis": "m = ReduceMean(x, middle) d = Sub(x, m) " + SPREAD + "y = Div(d, s)",
    "not centred on top": CENTRED + SPREAD + "y = Div(x, s)",
    "not a mean": "q = Mul(x, x) t = ReduceSum(q, last) v = Div(t, two) s = Sqrt(v) y = Div(x, s)",
    "mean added": CENTRED + SPREAD + KERAS + "b = Mul(m, k) y = Add(a, b)",
    "axis dropped": "q = Mul(x, x) v = ReduceMean<keepdims=0>(q, last) u = Unsqueeze(v, middle) "
    "s = Sqrt(u) y = Div(x, s)",
    "clamped above zero": "q = Mul(x, x) v = ReduceMean(q, last) c = Max(v, one) s = Sqrt(c) "
    "y = Div(x, s)",
}


def dispatches(session, feeds, **options):
    session.run(feeds, **options)
    with Counting() as made:
        session.run(feeds, **options)
    return made["dispatches"]


def rows_model(nodes):
    return parse(f"g (float[n, 8, 8] x) => (y) {{ {nodes} }}", **CONSTANTS)


@pytest.mark.parametrize("name", ROWS)
def test_row_idioms(name):
    feeds = {"x": random(2, 8, 8)}
    assert dispatches(check(rows_model(ROWS[name]), feeds), feeds) == 1


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    check(rows_model(NEAR_MISSES[name]), {"x": random(2, 8, 8)})


def attention_model(scores, weights="p = Softmax(s)", outputs="y"):
    projections = "".join(
        f"""{n}0 = MatMul(x, w{n}) {n}1 = Add(b{n}, {n}0) {n}2 = Reshape({n}1, heads)
        {n} = Transpose<perm=[0, 2, {"3, 1" if n == "k" else "1, 3"}]>({n}2) """
        for n in "qkv"
    )
    graph = f"""g (float[n, t, 16] x, bool[n, 1, 1, t] real) => ({outputs}) {{
        {projections} {scores} {weights}
        mixed = MatMul(p, v) turned = Transpose<perm=[0, 2, 1, 3]>(mixed)
        joined = Reshape(turned, flat) out = MatMul(joined, wo) y = Add(out, x)
    }}"""
    dense = {f"w{n}": random(16, 16, seed=ord(n)) / 4 for n in "qkvo"}
    biases = {f"b{n}": random(16, seed=ord(n)) for n in "qkv"}
    shapes = {"heads": [0, 0, 2, 8], "flat": [0, 0, 16], "shut": np.float32(-np.inf)}
    return parse(graph, **CONSTANTS, **dense, **biases, **shapes)


def attention_feeds(batch, length):
    return {"x": random(batch, length, 16), "real": random(batch, 1, 1, length) < 1.5}


MASKED = "raw = MatMul(q, k) scaled = Div(raw, two) s = Where(real, scaled, shut)"
ATTENTIONS = {
    "masked by where": (MASKED,),
    "scaled on both sides": (
        "a = Mul(q, root) b = Mul(two, k) raw = MatMul(a, b) s = Where(real, raw, shut)",
        "soft = Softmax(s) bad = IsNaN(soft) p = Where(bad, zero, soft)",
    ),
    "capped": ("raw = MatMul(q, k) capped = Tanh(raw) s = Mul(capped, two)",),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_takes_three_dispatches_with_its_dense_layers(family, name):
    feeds = attention_feeds(2, 9)
    session = check(attention_model(*ATTENTIONS[name]), feeds, attention_feeds(1, 5), atol=1e-4)
    assert dispatches(session, feeds) == 3


def test_heads_folded_into_the_batch():
    model = parse(
        """g (float[4, 5, 8] q, float[4, 8, 6] k, float[4, 6, 8] v, float[2, 1, 5, 6] m) => (y) {
            raw = MatMul(q, k) apart = Reshape(raw, heads) masked = Add(apart, m)
            s = Reshape(masked, folded) p = Softmax(s) y = MatMul(p, v)
        }""",
        heads=[2, 2, 5, 6],
        folded=[4, 5, 6],
    )
    shapes = {"q": (4, 5, 8), "k": (4, 8, 6), "v": (4, 6, 8), "m": (2, 1, 5, 6)}
    feeds = {name: random(*shape) for name, shape in shapes.items()}
    assert dispatches(check(model, feeds), feeds) <= 2


def test_values_inside_a_pattern_can_be_asked_for():
    inner = ["y", "p", "scaled", "k0", "v1"]
    feeds = attention_feeds(2, 9)
    want = ort_oracle(attention_model(MASKED, outputs=", ".join(inner))).run(None, feeds)
    got = wgonnx.Session(attention_model(MASKED)).run(feeds, inner)
    assert_same(list(got.values()), want, atol=1e-4)


def test_a_residual_block_is_one_dispatch_for_each_convolution(family):
    statistics = {name: random(8, low=0.5, seed=n) for n, name in enumerate("sbmv")}
    model = parse(
        """g (float[n, 6, 6, 8] image) => (y) {
            x = Transpose<perm=[0, 3, 1, 2]>(image)
            c = Conv<pads=[1, 1, 1, 1]>(x, full) normal = BatchNormalization(c, s, b, m, v)
            gate = Sigmoid(normal) silu = Mul(normal, gate)
            d = Conv<pads=[1, 1, 1, 1], group=8>(silu, depthwise, b) gelu = Gelu(d)
            e = Conv(gelu, pointwise) sum = Add(x, e) r = Relu(sum)
            y = Transpose<perm=[0, 2, 3, 1]>(r)
        }""",
        full=random(8, 8, 3, 3) / 8,
        depthwise=random(8, 1, 3, 3),
        pointwise=random(8, 8, 1, 1),
        **statistics,
    )
    feeds = {"image": random(2, 6, 6, 8)}
    assert dispatches(check(model, feeds, atol=1e-4), feeds) == 3
