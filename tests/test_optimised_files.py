"""What ONNX Runtime's optimisers and quantisers write for images, recurrences and encoders."""

import math

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import wgonnx
from cli_support import report, saved
from contrib_support import check_op, check_refused, formula
from support import check, one_node, ort_oracle, parse, random
from wgonnx.ops.microsoft import refused
from wgonnx.ops.registry import registered


def standard(op, *inputs, **attributes):
    model, feeds = one_node(op, inputs, **attributes)
    return ort_oracle(model).run(None, feeds)[0]


def codes(*shape, dtype=np.uint8):
    return random(*shape, dtype=dtype, low=-127, high=127)


def planes(x):
    return np.moveaxis(x, -1, 1)


def pixels(x):
    return np.moveaxis(x, 1, -1)


IMAGES, GAINS = random(3, 5, 4, 6), [random(6), random(6)]


def group_norm(x, gamma, beta, activation):
    y = pixels(standard("GroupNormalization", planes(x), gamma, beta, num_groups=3))
    return y / (1 + np.exp(-y)) if activation else y


@pytest.mark.parametrize("activation", [0, 1])
def test_group_norm(activation):
    oracle = formula(lambda *inputs: [group_norm(*inputs, activation)])
    options = {"groups": 3, "activation": activation, "varies": {0: 1}}
    check_op("GroupNorm", [IMAGES, *GAINS], oracle=oracle, **options)


def test_group_norm_of_halves_with_float_gains_and_channels_first():
    def halves(x, gamma, beta):
        return [planes(group_norm(pixels(x).astype(np.float32), gamma, beta, 1)).astype(x.dtype)]

    inputs = [planes(IMAGES).astype(np.float16), *GAINS]
    options = {"groups": 3, "activation": 1, "channels_last": 0}
    check_op("GroupNorm", inputs, oracle=formula(halves), rtol=2e-3, **options)


@pytest.mark.parametrize(
    "extras", [[random(3, 5, 4, 6), random(6)], [random(3, 1, 1, 6)], [random(3, 6), random(6)]]
)
def test_skip_group_norm(extras):
    def both(x, gamma, beta, skip, bias=0):
        summed = x + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
        return [group_norm(summed, gamma, beta, 1), summed]

    options = {"groups": 3, "activation": 1, "outputs": 2, "varies": {0: 0, 3: 0}}
    check_op("SkipGroupNorm", [IMAGES, *GAINS, *extras], oracle=formula(both), **options)


def gated(x, bias):
    value, gate = np.split(x + bias, 2, -1)
    return [value * standard("Gelu", gate)]


def clamped_swiglu(gate, up):
    gate = np.minimum(gate, 1)
    return gate * standard("Sigmoid", 1.7 * gate) * (up.clip(-1, 1) + 0.5)


CLAMPED = {"limit": 1.0, "activation_alpha": 1.7, "activation_beta": 0.5}
STRIDED = {"strides": [2, 1], "pads": [1, 0, 1, 1], "group": 2}
ROWS = random(3, 4, 6)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "function"),
    [
        ("BiasSplitGelu", [ROWS, random(6)], {}, gated),
        ("BiasAdd", [ROWS, random(6), -ROWS / 3], {"varies": {0: 1, 2: 1}}, lambda *x: [sum(x)]),
        (
            "NhwcConv",
            [IMAGES, random(4, 3, 2, 3), random(4)],
            STRIDED,
            lambda x, w, b: [pixels(standard("Conv", planes(x), planes(w), b, **STRIDED))],
        ),
        (
            "NhwcFusedConv",
            [IMAGES, random(4, 6, 1, 1), random(4), random(3, 5, 4, 4)],
            {"activation": "Relu", "varies": {0: 0, 3: 0}},
            lambda x, w, b, z: [np.maximum(x @ w[:, :, 0, 0].T + b + z, 0)],
        ),
        (
            "GemmFastGelu",
            [ROWS, random(6, 5), random(5)],
            {},
            lambda x, w, b: [standard("Gelu", x @ w + b, approximate="tanh")],
        ),
        (
            "BiasSoftmax",
            [random(3, 2, 4, 6), random(3, 1, 1, 6)],
            {"axis": 3, "is_inner_broadcast": 1, "varies": {0: 0, 1: 0}},
            lambda x, bias: [standard("Softmax", x + bias)],
        ),
        (
            "BiasSoftmax",
            [ROWS, random(4, 6)],
            {"axis": -1, "is_inner_broadcast": 0},
            lambda x, bias: [standard("Softmax", x + bias)],
        ),
        ("SwiGLU", [ROWS], CLAMPED, lambda x: [clamped_swiglu(*np.split(x, 2, -1))]),
        (
            "SwiGLU",
            [ROWS, random(3, 4, 6)],
            {"varies": {0: 0, 1: 0}},
            lambda gate, up: [gate * standard("Sigmoid", gate) * up],
        ),
        ("MemcpyToHost", [ROWS], {"domain": "", "opset": 17}, lambda x: [x]),
    ],
)
def test_fused_for_gpus(op, inputs, attributes, function):
    check_op(op, inputs, oracle=formula(function), **{"varies": {0: 0}} | attributes)


def quantised_conv(x):
    scales, zero = np.float32([1 / 64, 1 / 32, 2]), np.uint8(100)
    w = codes(4, 6, 3, 3, dtype=np.int8)
    return [x, scales[0], zero, w, scales[1], np.int8(0), scales[2], zero, np.int32([5, 0, 9, -9])]


def quantised_embedding(*, segments):
    ids = [random(3, 5, dtype=np.int32, low=0, high=high) for high in (8, 1)]
    tables = [codes(9, 8), codes(7, 8), codes(2, 8), codes(8), codes(8)]
    scales, zeros = list(random(5, low=0.01, high=0.02)), list(codes(5))
    if not segments:
        ids[1] = tables[2] = scales[2] = zeros[2] = None
    return [*ids, *tables, np.tri(3, 5, 1, np.int32), *scales, *zeros]


def rotary(x, half):
    return [x, random(3, 2, 5, dtype=np.int64, low=0, high=8), random(9, half), random(9, half)]


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("ScaledSiLU", [ROWS], {"alpha": 0.3}),
        ("ScaledSiLU", [ROWS, np.float32(-2)], {"alpha": 0.3}),
        ("TransposeMatMul", [ROWS, random(5, 6)], {"transB": 1, "alpha": 0.5}),
        ("NhwcMaxPool", [codes(3, 5, 4, 6)], {"kernel_shape": [2, 2], "strides": [2, 1]}),
        ("QLinearConv", quantised_conv(codes(3, 5, 4, 6)), {"channels_last": 1, "pads": [1] * 4}),
        ("QLinearConv", quantised_conv(codes(3, 6, 5, 4)), {}),
        (
            "QEmbedLayerNormalization",
            quantised_embedding(segments=True),
            {"outputs": 2, "varies": {0: 0, 1: 0, 7: 0}},
        ),
        (
            "QEmbedLayerNormalization",
            quantised_embedding(segments=False),
            {"outputs": 2, "varies": {0: 0, 7: 0}},
        ),
        (
            "MRotaryEmbedding",
            rotary(random(2, 5, 32), 8),
            {"mrope_section": [2, 3, 3], "num_heads": 2, "varies": {0: 1, 1: 2}},
        ),
        (
            "MRotaryEmbedding",
            rotary(random(2, 3, 5, 24), 8),
            {
                "mrope_section": [5, 2, 1],
                "mrope_layout": 1,
                "interleaved": 1,
                "rotary_embedding_dim": 16,
                "num_heads": 3,
                "scale": 0.5,
                "varies": {0: 2, 1: 2},
            },
        ),
    ],
)
def test_fused_for_processors(op, inputs, options):
    check_op(op, inputs, **{"varies": {0: 0}} | options)


@pytest.mark.parametrize("both_ways", [0, 1])
def test_the_relative_positions_of_t5(both_ways):
    table, length, count = random(16, 3), 40, 8 if both_ways else 16

    def bucket(query, key):
        gap, near = abs(key - query), count // 2
        wide = near + int(math.log(max(gap, 1) / near, 30 / near) * (count - near))
        return (gap if gap < near else min(wide, count - 1)) + count * (both_ways and key > query)

    buckets = [[bucket(query, key) for key in range(length)] for query in range(length)]
    oracle = formula(lambda *_: [table.reshape(1, 3, 16)[..., buckets]])
    inputs, options = [table, *np.array([length] * 2)], {"is_bidirectional": both_ways}
    check_op("RelativePositionBias", inputs, oracle=oracle, max_distance=30, **options)


def quantised_lstm(directions, dtype, *, per_gate, extras=(None,) * 4):
    scales = (directions, 24) if per_gate else (directions,)
    zero = np.full(scales, 0 if dtype == np.int8 else 60, dtype)
    w, r = (codes(directions, depth, 24, dtype=dtype) // 2 for depth in (5, 6))
    w_scale, r_scale = (random(*scales, low=0.002, high=0.006) for _ in "wr")
    return [
        random(7, 3, 5),
        w,
        r,
        random(directions, 48) / 4,
        *extras,
        w_scale,
        zero,
        r_scale,
        zero,
    ]


STATES = [np.int32([7, 2, 5]), random(2, 3, 6) / 2, random(2, 3, 6), random(2, 18) / 4]


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (quantised_lstm(1, np.int8, per_gate=False), {"varies": {0: 0}}),
        (quantised_lstm(1, np.uint8, per_gate=True), {"direction": "reverse", "clip": 0.5}),
        (quantised_lstm(2, np.int8, per_gate=True, extras=STATES), {"direction": "bidirectional"}),
    ],
)
def test_quantised_lstm(inputs, options):
    """ONNX Runtime rounds the hidden state to steps of about 0.005, and we do not."""
    options |= {"constants": [1, 2, 8, 9, 10, 11], "outputs": 3, "hidden_size": 6}
    check_op("DynamicQuantizeLSTM", inputs, atol=3e-3, **options)


NORM, LSTM = {"groups": 3, "activation": 0}, quantised_lstm(1, np.int8, per_gate=False)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "fault"),
    [
        ("GroupNorm", [IMAGES, *GAINS], NORM | {"groups": 4}, "6 channels do not form 4 groups"),
        ("GroupNorm", [IMAGES, *GAINS], NORM | {"activation": 2}, "1 for SiLU"),
        ("GroupNorm", [IMAGES, random(3), random(3)], NORM, r"gamma must have the shape \[6\]"),
        ("SkipGroupNorm", [IMAGES, *GAINS, random(4, 6)], NORM, "skip must have the shape"),
        ("SkipGroupNorm", [IMAGES, *GAINS, IMAGES], {"groups": 3}, "lacks the attribute"),
        ("BiasSplitGelu", [random(1, 2, 3), random(3)], {}, "cannot halve"),
        ("BiasAdd", [ROWS, random(4), ROWS], {}, "bias must have the shape"),
        ("SwiGLU", [random(2, 5)], {}, "cannot split an axis of size 5"),
        ("ScaledSiLU", [ROWS, random(2)], {}, "scale must be one value"),
        ("NhwcConv", [random(6), random(6)], {}, "at least 3 axes"),
        ("BiasSoftmax", [ROWS, random(5)], {"is_inner_broadcast": 0}, "a bias of 5 values"),
        ("MRotaryEmbedding", rotary(random(2, 5, 32), 8), {"mrope_section": [8]}, "three counts"),
        ("MRotaryEmbedding", rotary(random(2, 2, 5, 16), 8), {"mrope_section": [1] * 3}, "needs 8"),
        ("RelativePositionBias", [random(16, 3), 4, 4], {"max_distance": 2}, "does not suit"),
        ("DynamicQuantizeLSTM", [*LSTM[:8], random(3), *LSTM[9:]], {}, "W_scale must have"),
        ("DynamicQuantizeLSTM", [LSTM[0], random(1, 5, 24), *LSTM[2:]], {}, "int8 or uint8"),
        ("DynamicQuantizeLSTM", LSTM, {"hidden_size": 5}, "W must have the shape"),
    ],
)
def test_faults(op, inputs, attributes, fault):
    check_refused(op, inputs, fault, **attributes)


@pytest.mark.parametrize(
    ("domain", "op", "advice"),
    [
        ("com.microsoft", "BeamSearch", "export the decoder by itself"),
        ("com.microsoft", "PagedAttention", "use_paged_attention"),
        ("com.microsoft.nchwc", "ReorderInput", "ORT_ENABLE_EXTENDED"),
    ],
)
def test_a_refusal_says_what_to_do(domain, op, advice):
    check_refused(op, [ROWS], advice, wgonnx.UnsupportedError, domain=domain)


def test_all_that_is_refused_by_name_exists_and_has_no_op():
    known = {schema.name for schema in get_all_operator_schema()}
    names = set(" ".join(refused.OPERATORS.values()).split())
    assert names <= known
    assert not names & {name for domain, name in registered() if domain == "com.microsoft"}


def test_a_file_saved_as_that_advice_says_runs(tmp_path):
    model = parse(
        """g (float[1, 16, 6, 6] x) => (y) {
            c = Conv(x, w)  r = Relu(c)  f = Flatten(r)  m = MatMul(f, v)  y = Mul(m, half)
        }""",
        w=random(16, 16, 3, 3) / 9,
        v=random(256, 4) / 9,
        half=np.float32(0.5),
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    check(tmp_path / "saved.onnx", {"x": random(1, 16, 6, 6)}, oracle=lambda _: ort_oracle(model))


SPELLINGS_OF_DIFFUSERS = {
    "baddbmm": """
        size = Constant <value_ints = [16, 4096, 4096]> ()  empty = ConstantOfShape(size)
        t = Transpose <perm = [0, 2, 1]> (k)  s = MatMul(q, t)  scaled = Mul(s, gain)
        ignored = Mul(empty, zero)  scores = Add(scaled, ignored)  p = Softmax(scores)
        cast = Cast <to = 1> (p)  y = MatMul(cast, v)""",
    "sdpa": """
        t = Transpose <perm = [0, 2, 1]> (k)  root = Sqrt(gain)  a = Mul(q, root)  b = Mul(t, root)
        s = MatMul(a, b)  p = Softmax(s)  y = MatMul(p, v)""",
    "packed": """
        shape = Constant <value_ints = [2, 4096, 8, 3, 40]> ()  all = Concat <axis = 2> (q, k, v)
        qkv = Reshape(all, shape)  y = com.microsoft.MultiHeadAttention <num_heads = 8> (qkv)""",
}


@pytest.mark.parametrize("spelling", SPELLINGS_OF_DIFFUSERS)
def test_the_largest_attention_of_stable_diffusion_stores_no_scores(tmp_path, spelling):
    inputs = ", ".join(f"float[16, 4096, 40] {name}" for name in "qkv")
    text = f"g ({inputs}) => (y) {{ {SPELLINGS_OF_DIFFUSERS[spelling]} }}"
    model = saved(tmp_path, text, gain=np.float32(40**-0.5), zero=np.float32(0))
    (plan,) = report("graph", model, "--default-gpu")["plans"]
    assert max(math.prod(buffer["shape"]) for buffer in plan["buffers"]) < 4096 * 4096
