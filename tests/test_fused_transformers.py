"""The attention and normalisation operators of com.microsoft."""

import numpy as np
import pytest

from support import assert_same, check, check_node, one_node, ort_oracle, random
from wgonnx import InputError, Session, UnsupportedError

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
HEADS, GROUPS, SIZE = 4, 2, 16


def ints(*values):
    return np.array(values, np.int32)


def noise(seed, *shape):
    return random(*shape, seed=seed)


def angles(half):
    return [function(random(32, half)) for function in (np.cos, np.sin)]


def grouped(count, past, lengths, *, packed=False, extras=(), total=None, **attributes):
    batch = len(lengths)
    qkv = [noise(n, batch, count, heads * SIZE) for n, heads in enumerate([HEADS, GROUPS, GROUPS])]
    if packed:
        qkv = [np.concatenate(qkv, -1), None, None]
    cache = [None if past is None else noise(n, batch, GROUPS, past, SIZE) for n in (3, 4)]
    sizes = [ints(*lengths) - 1, np.array(total or max(lengths), np.int32)]
    return one_node(
        "GroupQueryAttention",
        [*qkv, *cache, *sizes, *extras],
        outputs=3,
        num_heads=HEADS,
        kv_num_heads=GROUPS,
        **MICROSOFT,
        **attributes,
    )


ROTARY = {"do_rotary": 1, "extras": angles(8)}


@pytest.mark.parametrize(
    ("count", "past", "lengths", "options"),
    [
        (5, None, [5, 5], {}),
        (5, 0, [5], ROTARY | {"packed": True, "softcap": 2.0}),
        (1, 6, [7, 7], ROTARY | {"rotary_interleaved": 1, "scale": 0.1}),
        (3, 4, [7], ROTARY | {"local_window_size": 3}),
        (1, 6, [7, 4], ROTARY),
        (1, 6, [4], {"total": 7}),
        (1, 9, [5, 3], {"local_window_size": 2}),
        (4, 9, [4], {}),
        (3, 4, [7], {"local_window_size": 2**63 - 1}),
        (1, 6, [7], {"do_rotary": 1, "extras": [*angles(8), np.array([[20]])]}),
        (3, 4, [7], {"extras": [None] * 3 + [random(1, HEADS, 3, 7)]}),
        (3, 4, [7], {"extras": [None] * 4 + [random(HEADS)]}),
        (3, 0, [3], {"smooth_softmax": 1}),
        (3, 0, [3], {"causal": 0}),
    ],
)
def test_group_query_attention(count, past, lengths, options):
    check(*grouped(count, past, lengths, **options))


def test_a_padded_prompt_is_right_where_it_is_not_padding():
    model, feeds = grouped(5, 0, [5, 3], **ROTARY)
    got, want = Session(model).run(feeds)["y0"], ort_oracle(model).run(None, feeds)[0]
    assert_same(got[0], want[0])
    assert_same(got[1, :3], want[1, :3])


def test_padding_beyond_the_window_stays_finite():
    """A NaN there would be a value of the next layer, and spoil the whole sequence."""
    model, feeds = grouped(7, 0, [7, 2], local_window_size=2)
    got, want = Session(model).run(feeds)["y0"], ort_oracle(model).run(None, feeds)[0]
    assert np.isfinite(got).all()
    assert_same(got[1, :2], want[1, :2])


def test_lengths_that_overrun_the_cache_are_refused():
    model, feeds = grouped(1, 6, [7, 9], total=7)
    with pytest.raises(InputError, match="seqlens_k"):
        Session(model).run(feeds)


def test_a_missing_feature_is_named():
    model, feeds = grouped(1, 6, [7], qk_output=1)
    with pytest.raises(UnsupportedError, match="qk_output"):
        Session(model).run(feeds)


Q, K, V = noise(0, 2, 3, 32), noise(1, 2, 5, 32), noise(2, 2, 5, 16)
SELF, PAST = [noise(n, 2, 3, 32) for n in range(3)], [noise(n, 2, 4, 2, 8) for n in (3, 4)]
FLAGS = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]], np.int32)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ([Q, K, V], {}),
        ([Q, K, V, random(80), FLAGS, random(1, 4, 3, 5)], {"scale": 0.2}),
        ([Q, K, V, None, ints(5, 2)], {"mask_filter_value": -3.0}),
        ([Q, K, V, None, np.repeat(FLAGS[:, None], 3, 1)], {}),
        ([Q, *PAST, random(96)], {}),
        (SELF, {"unidirectional": 1}),
        ([*SELF, random(96), FLAGS, None, *PAST], {"unidirectional": 1, "outputs": 3}),
    ],
)
def test_multi_head_attention(inputs, options):
    check_node("MultiHeadAttention", inputs, num_heads=4, **MICROSOFT, **options)


def test_packed_forms_of_multi_head_attention():
    """ONNX Runtime's CPU provider lacks them, so it gets the same values apart."""
    model, feeds = one_node("MultiHeadAttention", SELF, num_heads=4, **MICROSOFT)
    (want,) = ort_oracle(model).run(None, feeds)
    packed = np.stack([x.reshape(2, 3, 4, 8) for x in SELF], 3)
    for inputs in ([packed], [SELF[0], packed[:, :, :, 1:]]):
        model, feeds = one_node("MultiHeadAttention", inputs, num_heads=4, **MICROSOFT)
        assert_same(Session(model).run(feeds)["y0"], want)


PROJECTION = [Q, random(32, 96) / 8, random(96)]


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (PROJECTION, {}),
        ([*PROJECTION, ints(3, 2)], {"unidirectional": 1}),
        ([*PROJECTION, ints(3, 3, 0, 1), None, random(2, 4, 3, 3)], {"scale": 0.3}),
        ([*PROJECTION, FLAGS, np.stack(PAST)], {"unidirectional": 1, "outputs": 2}),
        ([Q, random(32, 80) / 8, random(80)], {"qkv_hidden_sizes": [32, 32, 16]}),
    ],
)
def test_attention(inputs, options):
    check_node("Attention", inputs, num_heads=4, constants=[1, 2], **MICROSOFT, **options)


@pytest.mark.parametrize(
    ("x", "positions", "options"),
    [
        (Q, [[0, 1, 2], [9, 4, 7]], {}),
        (Q, [5], {"interleaved": 1}),
        (Q, [5], {"num_heads": 2, "rotary_embedding_dim": 8}),
        (PAST[0], [[3, 4], [0, 9]], {}),
    ],
)
def test_rotary_embedding(x, positions, options):
    check_node("RotaryEmbedding", [x, np.array(positions), *angles(4)], **MICROSOFT, **options)


GAMMA, BETA, BIAS = (noise(n, 32) for n in range(3))


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("SkipLayerNormalization", [Q, SELF[1], GAMMA]),
        ("SkipLayerNormalization", [Q, SELF[1][0], GAMMA, BETA, BIAS]),
        ("SkipSimplifiedLayerNormalization", [Q, SELF[1], GAMMA, BIAS]),
        ("SkipSimplifiedLayerNormalization", [Q[0], SELF[1][0], GAMMA]),
    ],
)
def test_norms_with_a_skip(op, inputs):
    model, feeds = one_node(op, inputs, outputs=4, epsilon=1e-3, **MICROSOFT)
    model.graph.node[0].output[1:3] = "", ""
    del model.graph.output[1:3]
    check(model, feeds)


@pytest.mark.parametrize(("scale", "axis"), [(GAMMA, -1), (Q[0], 1)])
def test_simplified_layer_normalization(scale, axis):
    check_node("SimplifiedLayerNormalization", [Q, scale], axis=axis, outputs=2)


IDS = random(2, 5, dtype=np.int32, low=0, high=8)
WORDS, PLACES, SEGMENTS = (random(rows, 32) for rows in (9, 10, 2))


@pytest.mark.parametrize(
    "inputs",
    [
        [IDS, None, WORDS, PLACES, None, GAMMA, BETA],
        [IDS, FLAGS, WORDS, PLACES, SEGMENTS, GAMMA, BETA, -np.sort(-FLAGS), IDS[:1]],
    ],
)
def test_embed_layer_normalization(inputs):
    check_node("EmbedLayerNormalization", inputs, outputs=3, **MICROSOFT)
