"""MoE and QMoE. What ONNX Runtime's CPU provider lacks, it is given in a form that it has."""

import ml_dtypes
import numpy as np
import pytest

from prepare_support import check_prepared, shapes_of
from support import Counting, assert_same, check, one_node, ort_oracle, random, weight_bytes
from wgonnx import ModelError, Session
from wgonnx.kernels.experts import STACK_ROWS

EXPERTS, WIDTH, INNER = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "normalize_routing_weights": 1}
SIZES = (2 * INNER, WIDTH), (WIDTH, INNER)


def mixture(op, weights, *, fed=(), dtype=np.float32, **options):
    """`fed` are positions among the weights."""
    width, stored = WIDTH, [n + 2 for n, x in enumerate(weights) if x is not None and n not in fed]
    inputs = [np.zeros((1, width), dtype), np.zeros((1, len(weights[0])), dtype), *weights]
    model, feeds = one_node(
        op, inputs, constants=stored, domain="com.microsoft", opset=1, **options
    )
    for info in model.graph.input[:2]:
        info.type.tensor_type.shape.dim[0].dim_param = "tokens"

    def tokens(count):
        routes = random(count, len(weights[0]), dtype=dtype)
        return feeds | {"x0": random(count, width, dtype=dtype), "x1": routes}

    return model, tokens


def dense(n, k):
    return [random(EXPERTS, n, k) / 8, random(EXPERTS, n)]


def assert_alike(ours, theirs, count=3):
    feeds = ours[1](count)
    want = ort_oracle(theirs[0]).run(None, {name: feeds[name] for name in ("x0", "x1")})
    assert_same(list(Session(ours[0]).run(feeds).values()), want, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (19, {}),
        (19, {"activation_type": "gelu", "k": 3}),
        (19, {"activation_type": "silu", "k": EXPERTS, "fed": [0, 2]}),
        (38, SWIGLU | {"swiglu_limit": 0.5, "activation_alpha": 1.7, "activation_beta": 1.0}),
    ],
)
def test_float_experts(rows, options):
    model, tokens = mixture("MoE", [*dense(rows, WIDTH), *dense(WIDTH, 19)], **options)
    check(model, tokens(3), atol=1e-4)


def test_halves_ties_and_the_shapes_of_early_exports():
    weights = [random(EXPERTS, WIDTH, INNER) / 8, None, random(EXPERTS, INNER, WIDTH) / 8]
    weights = [x if x is None else x.astype(np.float16) for x in weights]
    model, tokens = mixture("MoE", weights, dtype=np.float16, k=2)
    check(model, tokens(2) | {"x1": np.ones((2, EXPERTS), np.float16)}, rtol=1e-2, atol=1e-2)


def test_a_prompt_is_grouped_by_expert_on_the_device(family):
    model, tokens = mixture("MoE", [*dense(*SIZES[0]), *dense(*SIZES[1])], **SWIGLU)
    lopsided = tokens(2 * STACK_ROWS + 1)
    lopsided["x1"][:, [1, 3]] += [9, -9]
    session = check(model, tokens(23), lopsided, atol=1e-4)
    with Counting() as made:
        session.run(tokens(40), keep=True)
    assert (made["readbacks"], made["pipelines"]) == (0, 0)
    assert session.run(tokens(0))["y0"].shape == (0, WIDTH)


def test_every_layout_of_a_gate():
    (w, b), down = dense(*SIZES[0]), dense(*SIZES[1])
    interleaved = mixture("MoE", [w, b, *down], **SWIGLU)
    gate, linear = [w[:, ::2], b[:, ::2]], [w[:, 1::2], b[:, 1::2]]
    halves = [np.concatenate(pair, 1) for pair in zip(gate, linear, strict=True)]
    assert_alike(mixture("MoE", [*halves, *down], **SWIGLU | {"swiglu_fusion": 2}), interleaved)
    for activation in ("swiglu", "silu"):
        options = SWIGLU | {"swiglu_fusion": 0, "activation_type": activation}
        assert_alike(mixture("MoE", [*gate, *down, *linear], **options), interleaved)


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"activation_type": "geglu"}, 1.954598 * -3),
        ({"swiglu_limit": 1.5, "swiglu_limit_after_activation": 1}, 1.5 * -1.5),
        ({"activation_type": "relu2", "swiglu_fusion": 0}, 4),
        # Only the second and the third are near each other.
        ({"activation_type": "identity", "use_sparse_mixer": 1}, 2 + 2 / (1 + np.exp(-0.01))),
    ],
)
def test_what_only_cuda_has(options, value):
    """All experts are alike, and give the activation of 2, gated by -3."""
    fused = options.get("activation_type", "swiglu").endswith("glu")
    bias = np.tile(np.float32([2, -3][: 1 + fused]), (EXPERTS, 1))
    weights = [
        np.zeros((*bias.shape, WIDTH), np.float32),
        bias,
        np.ones((EXPERTS, WIDTH, 1), np.float32),
    ]
    model, tokens = mixture("MoE", weights, **SWIGLU | options)
    y = Session(model).run(tokens(1) | {"x1": np.float32([[0, 1, 3, 0.99, -1]])})["y0"]
    assert_same(y, np.full((1, WIDTH), value, np.float32))


def codes(*shape):
    return random(EXPERTS, *shape, dtype=np.uint8, high=255)


def quantised(bits=(4, 4), block_size=0, zeros=False):
    weights, points = [], []
    for (n, k), width in zip(SIZES, bits, strict=True):
        *lead, last = (n, k // block_size) if block_size else (n,)
        weights += [
            codes(n, k * width // 8),
            random(EXPERTS, *lead, last) / 2**width / 4,
            random(EXPERTS, n),
        ]
        points.append(codes(*lead, -(-last * width // 8)) if zeros else None)
    options = {"expert_weight_bits": bits[0], "fc2_expert_weight_bits": bits[1]}
    return [*weights, None, None, None, *points], SWIGLU | options | (
        {"block_size": block_size} if block_size else {}
    )


@pytest.mark.parametrize(
    ("form", "count"),
    [
        ({"block_size": 32}, 23),
        ({"block_size": 16, "zeros": True}, 2),
        ({"bits": (8, 8)}, 2),
        ({"zeros": True}, 23),
        ({"bits": (2, 2), "block_size": 16, "zeros": True}, 1),
    ],
)
def test_quantised_experts(form, count):
    weights, options = quantised(**form)
    model, tokens = mixture("QMoE", weights, **options)
    check(model, tokens(count), atol=1e-4)


@pytest.mark.parametrize("normalises", [0, 1])
def test_shares_apart_from_the_choice(normalises):
    weights, options = quantised()
    options["normalize_routing_weights"] = normalises
    model, tokens = mixture("QMoE", [*weights, None, random(3, EXPERTS, low=0)], **options)
    check(model, tokens(3), atol=1e-4)


def bit_stream(numbers, width):
    flags = numbers[..., None] >> np.arange(width) & 1
    return np.packbits(flags.reshape(*numbers.shape[:-1], -1), -1, "little")


def coded(kind, n, k):
    """Codes, scales, a scale for each expert, and the floats that they stand for."""
    gains = random(EXPERTS, low=0.5) / 8
    if kind == "int":
        numbers, scales = codes(n, k) % 8, random(EXPERTS, n, k // 32) / 16
        return (
            bit_stream(numbers, 3),
            scales,
            None,
            (numbers - np.float32(4)) * scales.repeat(32, 2),
        )
    if kind == "fp8":
        numbers, scales = (
            random(EXPERTS, n, k, dtype=ml_dtypes.float8_e4m3fn),
            random(EXPERTS, n // 32, k // 32) / 8,
        )
        return (
            numbers,
            scales,
            None,
            numbers.astype(np.float32) * scales.repeat(32, 1).repeat(32, 2),
        )
    size, dtype = (32, ml_dtypes.float8_e8m0fnu) if kind == "fp4" else (16, ml_dtypes.float8_e4m3fn)
    numbers, scales = codes(n, k) % 16, random(EXPERTS, n, k // size, dtype=dtype, low=0.1, high=1)
    values = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])[numbers % 8] * np.where(numbers < 8, 1, -1)
    values = values * scales.astype(np.float32).repeat(size, 2) * gains[:, None, None]
    return bit_stream(numbers.swapaxes(1, 2), 4), scales, gains, values.astype(np.float32)


@pytest.mark.parametrize(("kind", "count"), [("int", 2), ("fp8", 2), ("fp4", 23), ("nvfp4", 2)])
def test_other_codes(kind, count):
    up, down = (coded(kind, *sizes) for sizes in SIZES)
    weights = [*up[:2], None, *down[:2], *[None] * 8, up[2], down[2]]
    options = {
        "quant_type": kind,
        "block_size": 32,
        "expert_weight_bits": 3 if kind == "int" else 4,
    }
    ours = mixture("QMoE", weights, **SWIGLU, **options)
    assert_alike(ours, mixture("MoE", [up[3], None, down[3]], **SWIGLU), count)


def test_layers_of_different_widths():
    """A code of four bits is one of eight whose zero point is 8."""
    weights, options = quantised(bits=(8, 4))
    wide = np.stack([weights[3] % 16, weights[3] // 16], -1).reshape(EXPERTS, WIDTH, INNER) + 120
    theirs = [*weights[:3], wide, *weights[4:]]
    assert_alike(
        mixture("QMoE", weights, **options),
        mixture("QMoE", theirs, **options | {"fc2_expert_weight_bits": 8}),
    )


def test_one_packed_copy_serves_tokens_and_prompts(family):
    weights, options = quantised(block_size=32)
    model, tokens = mixture("QMoE", weights, **options)
    session = check(model, tokens(1), tokens(23), atol=1e-4)
    assert weight_bytes(session) < 1.1 * sum(x.nbytes for x in weights if x is not None)
    assert shapes_of(check_prepared(model, tokens(2)))["y0"] == ["tokens", WIDTH]


@pytest.mark.parametrize(
    ("options", "changes", "fault"),
    [
        ({"k": 6}, {}, "k is 6, but there are 5 experts"),
        ({"activation_type": "tanh"}, {}, "activation_type must be one of"),
        ({"activation_type": "relu"}, {}, r"fc1_experts_weights must have the shape \[5, 32, 32\]"),
        ({"expert_weight_bits": 5}, {}, "2, 3, 4 or 8 bits"),
        ({"block_size": 24}, {}, "power of two"),
        ({"weights_prepacked": 1}, {}, "packed for one provider"),
        ({"quant_type": "fp8"}, {}, "must be float8"),
        ({}, {1: None}, "lacks the input 'fc1_scales'"),
        ({}, {4: random(EXPERTS, 3)}, "fc2_scales must have the shape"),
        ({}, {5: random(3)}, "fc2_experts_bias must have the shape"),
    ],
)
def test_bad_nodes(options, changes, fault):
    weights, usual = quantised()
    weights = [changes.get(n, x) for n, x in enumerate(weights)]
    model, tokens = mixture("QMoE", weights, **usual | options)
    with pytest.raises(ModelError, match=fault):
        Session(model).run(tokens(2))
