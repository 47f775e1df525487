"""The attention kernel, and the ops of the standard that use it."""

import numpy as np
import pytest

import wgonnx
from support import (
    assert_same,
    check,
    check_node,
    one_node,
    ort_oracle,
    parse,
    random,
    reference_oracle,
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
    retarget(family="gpu", caps_loops=caps_loops)
    inputs = [random(1, 1, 4200, 4), random(1, 1, 8200, 4), random(1, 1, 8200, 4, low=0)]
    session = check_node("Attention", inputs, opset=23)
    names = [step.dispatch.name for step in session._program.plans[0].executable.steps]
    assert ("attention-merge" in names) == caps_loops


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
