"""The attention and normalisation operators of com.microsoft."""

import numpy as np
import pytest

from prepare_support import check_prepared, shapes_of
from support import assert_same, check, check_node, one_node, ort_oracle, random
from wgonnx import InputError, Session, prepare

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def ints(*values):
    return np.array(values, np.int32)


def noise(seed, *shape):
    return random(*shape, seed=seed)


def angles(half):
    return [function(random(32, half)) for function in (np.cos, np.sin)]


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


def with_typed_outputs(op, inputs, **options):
    """ONNX Runtime cannot infer the type of `qk`."""
    model, feeds = one_node(op, inputs, num_heads=4, **MICROSOFT, **options)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 1
    return model, feeds


TOKEN, FIXED = [x[:, :1] for x in SELF], [noise(n, 2, 4, 7, 8) for n in (3, 4)]
BEAMS = random(1, 2, 7, dtype=np.int32, low=0, high=1)
MASKED = "DecoderMaskedMultiHeadAttention"
SHARED = {"past_present_share_buffer": 1, "output_qk": 1}


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("MultiHeadAttention", [*SELF, None, FLAGS, None, *FIXED, ints(2)], {"unidirectional": 1}),
        ("MultiHeadAttention", [*TOKEN, random(96), None, None, *FIXED, ints(0), BEAMS], {}),
        ("MultiHeadAttention", [*TOKEN, None, None, None, *FIXED, ints(6), BEAMS], {"scale": 0.2}),
        (MASKED, [*TOKEN, FLAGS, random(1, 4, 1, 5), *FIXED, ints(4)], SHARED),
        (MASKED, [*TOKEN, None, None, *FIXED, ints(4), ints(2), BEAMS, random(96)], SHARED),
    ],
)
def test_a_fixed_cache_and_the_scores(op, inputs, options):
    check(*with_typed_outputs(op, inputs, outputs=4, **options))


def test_a_fixed_cache_fills_with_one_plan_until_it_is_full():
    model, feeds = with_typed_outputs(
        MASKED, [*TOKEN, None, None, *FIXED, ints(2)], outputs=4, **SHARED
    )
    steps = [feeds | {"x7": ints(n)} for n in (2, 3, 5)]
    session = check(model, *steps)
    assert len(session._program.executables) == 1
    shapes = shapes_of(prepare(model))
    assert (shapes["y1"], shapes["y3"][:3]) == ([2, 4, 7, 8], [2, 4, 1])
    with pytest.raises(InputError, match="no room in a cache of 7"):
        session.run(feeds | {"x7": ints(7)})


def test_masked_attention_across_and_packed():
    check(*with_typed_outputs(MASKED, [TOKEN[0], *FIXED, *[None] * 7, random(96)]))
    cache = [None, None, *FIXED, ints(3)]
    model, feeds = with_typed_outputs(MASKED, [*TOKEN, *cache], outputs=4, **SHARED)
    packed, joined = with_typed_outputs(
        MASKED, [np.concatenate(TOKEN, 2), None, None, *cache], **SHARED
    )
    assert_same(Session(packed).run(joined)["y0"], ort_oracle(model).run(None, feeds)[0])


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


def test_attention_as_only_gpu_providers_have_it():
    """A fixed cache, a square mask and rotary embedding, against the same in other ops."""
    square = np.tril(np.ones((2, 1, 7, 7), np.int32))
    inputs = [*PROJECTION, square, np.stack(FIXED), None, ints(2)]
    options = {"do_rotary": 1, "rotary_embedding_dim": 4, "past_present_share_buffer": 1}
    model, feeds = with_typed_outputs("Attention", inputs, outputs=2, **options)
    y, present = Session(model).run(feeds).values()

    def from_ort(op, inputs, **options):
        model, feeds = with_typed_outputs(op, inputs, **options)
        return ort_oracle(model).run(None, feeds)

    q, k, v = np.split(Q @ PROJECTION[1] + PROJECTION[2], 3, -1)
    turns = np.outer(np.arange(7), [1, 0.01]).astype(np.float32)
    rotary = [np.array([2]), np.cos(turns), np.sin(turns)]
    q, k = (from_ort("RotaryEmbedding", [x, *rotary], rotary_embedding_dim=4)[0] for x in (q, k))
    inputs = [q, k, v, None, None, None, *FIXED, ints(2)]
    want, *cache = from_ort("MultiHeadAttention", inputs, unidirectional=1, outputs=3)
    assert_same([y, present], [want, np.stack(cache)])


CODES = [
    random(2, 3, 32, dtype=np.uint8, high=255),
    random(32, 96, dtype=np.int8, low=-60, high=60),
]
UNIT = np.float32(0.005)


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ([UNIT, ints(3, 2), np.uint8(120), np.int8(3)], {}),
        (
            [random(96) / 200, FLAGS, np.uint8(99), None, np.stack(PAST)],
            {"unidirectional": 1, "outputs": 2},
        ),
        ([UNIT, None, np.uint8(128), random(96, dtype=np.int8)], {"scale": 0.1}),
    ],
)
def test_quantised_attention(rest, options):
    model, feeds = with_typed_outputs(
        "QAttention", [*CODES, random(96), UNIT, *rest], constants=[1, 2], **options
    )
    check(model, feeds, atol=1e-4)
    check_prepared(model, feeds)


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
