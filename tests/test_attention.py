"""The attention kernel, and the ops of the standard that use it."""

import numpy as np
import pytest

import wgonnx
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
    steps_of,
)
from wgonnx.gpu.device import default_device


@pytest.mark.parametrize(("queries", "keys", "size"), [(1, 131, 8), (67, 33, 7)])
def test_every_variant(each_variant, queries, keys, size):
    q, k, v = random(2, 4, queries, size), random(2, 2, keys, size), random(2, 2, keys, 20)
    mask = random(queries, keys)
    for _ in each_variant("attention"):
        check_node("Attention", [q, k, v, mask], opset=23)


@pytest.mark.parametrize(
    "options",
    [{"is_causal": 1}, {"softcap": 1.5, "scale": 0.3}, {"outputs": 4, "qk_matmul_output_mode": 3}],
)
def test_with_a_cache(family, options):
    new = [random(2, 3, 4 * heads, seed=n) for n, heads in enumerate([4, 2, 2])]
    past = [random(2, 2, 5, 4, seed=n) for n in (3, 4)]
    options = {"outputs": 3, "q_num_heads": 4, "kv_num_heads": 2, **options}
    check_node("Attention", [*new, None, *past], opset=23, oracle=reference_oracle, **options)


@pytest.mark.parametrize("side", ["left_window_size", "right_window_size"])
@pytest.mark.parametrize("size", [2**32, 2**63 - 1])
def test_a_window_past_32_bits_hides_nothing(side, size):
    inputs = [random(1, 1, 3, 4, seed=n) for n in range(3)]
    plain, feeds = one_node("Attention", inputs, opset=23)
    wide, _ = one_node("Attention", inputs, opset=25, **{side: size})
    assert_same(wgonnx.Session(wide).run(feeds)["y0"], ort_oracle(plain).run(None, feeds)[0])


def test_a_row_with_every_key_masked_is_zero(family):
    mask = np.array([[True, False, True], [False] * 3])
    inputs = [random(1, 1, 2, 4), random(1, 1, 3, 4), random(1, 1, 3, 4, seed=1), mask]
    check_node("Attention", inputs, opset=23, oracle=reference_oracle)


def test_large_heads_and_long_sequences(family):
    check_node("Attention", [random(1, 2, 3, 300, seed=n) for n in range(3)], opset=23)
    long = [random(1, 1, 6, 4), random(1, 1, 70_001, 4), random(1, 1, 70_001, 4, low=0)]
    check_node("Attention", long, opset=23)


@pytest.mark.parametrize("caps_loops", [False, True])
def test_a_long_prompt_splits_its_keys_only_where_loops_are_capped(retarget, caps_loops):
    def whole(kernel, sizes, variants):
        return next(variant for variant in variants if not variant.split_keys)

    retarget(family="gpu", caps_loops=caps_loops, chooser=whole)
    inputs = [random(1, 1, 33, 4), random(1, 1, 8200, 4), random(1, 1, 8200, 4, low=0)]
    session = check_node("Attention", inputs, opset=23)
    assert ("attention-merge" in kernels_of(session)) == caps_loops


@pytest.mark.parametrize("size", [40, 80, 256])
@pytest.mark.parametrize(("heads", "queries"), [(3, 41), (7, 1), (2, 3)])
@pytest.mark.parametrize("adapter", ["AMD", "Intel"])
def test_head_sizes_and_groups(retarget, adapter, heads, queries, size):
    retarget(family="gpu", adapter=adapter)
    k, v = (random(1, 2, 301, size, seed=n) for n in range(2))
    check_node("Attention", [random(1, 2 * heads, queries, size), k, v], opset=23)


def test_a_token_splits_a_long_cache_and_reads_each_key_head_once(retarget):
    retarget(family="gpu")
    inputs = [random(1, 9, 1, 8), *(random(1, 3, 2048, 8, seed=n) for n in range(2))]
    first, merge = steps_of(check_node("Attention", inputs, opset=23))
    assert first.dispatch.kernel.workgroups == 3 * 2048 // 32
    assert merge.dispatch.name == "attention-merge"


def test_a_growing_cache_needs_no_new_plan(family):
    model = parse(
        "g (float[1, 4, 1, 8] q, float[1, 2, n, 8] k, bool[1, n] m) => (y) "
        "{ y = Attention(q, k, k, m) }",
        opset=23,
    )
    feeds = [
        {"q": random(1, 4, 1, 8), "k": random(1, 2, n, 8), "m": np.arange(n)[None] >= n // 3}
        for n in (3, 128, 129, 700, 5001)
    ]
    assert len(check(model, *feeds)._program.executables) == 1


MASKED = """g (float[2, 2, n, 8] q, float[2, 2, n, 8] v, bool[2, 1, n, n] seen) => (y) {{
    k = Transpose<perm = [0, 1, 3, 2]>(q)  scores = MatMul(q, k)
    {}
    weights = Softmax(masked)  y = MatMul(weights, v)
}}"""
MASKINGS = [
    "masked = Where(seen, scores, low)",
    "bias = Where(seen, zero, low)  masked = Add(scores, bias)",
    "bias = Where(seen, zero, low)  sum = Add(bias, scores)  masked = Max(sum, low)",
]


def masked_feeds(n):
    """A causal window for one sequence, and for the other only its middle keys."""
    behind = np.arange(n)[:, None] - np.arange(n)
    middle = np.broadcast_to(abs(np.arange(n) - 150) < 30, (n, n))
    seen = np.stack([(behind >= 0) & (behind < 70), middle])[:, None]
    return {"q": random(2, 2, n, 8), "v": random(2, 2, n, 8, seed=1), "seen": seen}


@pytest.mark.parametrize("masking", MASKINGS)
def test_hidden_keys_are_not_read(family, masking):
    model = parse(MASKED.format(masking), zero=np.float32(0), low=np.finfo(np.float32).min)
    feeds = masked_feeds(300)
    session = check(model, feeds)
    want = session.run(feeds)["y"]
    feeds["v"][1, :, :120] = feeds["v"][1, :, 180:] = feeds["v"][0, :, 130] = np.nan
    got = session.run(feeds)["y"]
    # A workgroup reads what any of its rows sees. Every variant's rows end by 128, or at 120.
    for rows in (np.s_[1], np.s_[0, :, :120], np.s_[0, :, 256:]):
        assert_same(got[rows], want[rows], 0, 0)


@pytest.mark.parametrize("low", [np.finfo(np.float32).min, -np.inf, -20])
def test_a_row_that_sees_no_key_and_a_mask_that_only_weakens(family, low):
    model = parse(MASKED.format(MASKINGS[1]), zero=np.float32(0), low=np.float32(low))
    feeds = masked_feeds(200)
    feeds["seen"][0, 0, 77] = False
    check(model, feeds)


def test_layers_share_the_look_at_their_mask_and_short_sequences_do_without():
    graph = """g (float[1, 2, s, 4] x) => (y) {
        h = Attention<is_causal = 1>(x, x, x)  y = Attention<is_causal = 1>(h, h, h) }"""
    feeds = {n: {"x": random(1, 2, n, 4)} for n in (20, 200)}
    session = check(parse(graph, opset=23), *feeds.values())
    for length, dispatches in ((20, 3), (200, 4)):
        with Counting() as made:
            session.run(feeds[length])
        assert made["dispatches"] == dispatches


def test_memory_grows_linearly_with_the_sequence():
    model = parse(
        """g (float[1, 2, s, 4] x, bool[s] real) => (y) {
            length = Shape<start=2, end=3>(x)
            count = Squeeze(length)
            place = Range(zero, count, one)
            column = Unsqueeze(place, last)
            causal = LessOrEqual(place, column)
            allowed = And(causal, real)
            mask = Where(allowed, open, shut)
            first = Attention(x, x, x, mask)
            y = Attention(first, x, x, mask)
        }""",
        opset=23,
        zero=0,
        one=1,
        last=[1],
        open=np.float32(0),
        shut=np.float32(-1e9),
    )
    check(model, {"x": random(1, 2, 9, 4), "real": np.arange(9) < 7})
    length, before = 1000, default_device().live_bytes
    session = wgonnx.Session(model)
    session.run({"x": random(1, 2, length, 4), "real": np.ones(length, bool)})
    assert default_device().live_bytes - before < length * length / 2


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 4])
def test_rotary_embedding(interleaved, turned):
    cos, sin = (random(9, (turned or 8) // 2, seed=n) for n in range(2))
    inputs = [random(2, 3, 5, 8), cos, sin, random(2, 5, dtype=np.int64, low=0, high=8)]
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned}
    check_node("RotaryEmbedding", inputs, opset=23, **options)
