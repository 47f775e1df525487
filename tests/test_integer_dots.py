"""Products of 8-bit codes, and of 4-bit weights with activations that may be rounded to 8 bits."""

import numpy as np
import pytest

import wgonnx
from support import assert_same, check, check_node, one_node, ort_oracle, parse, random, shaders_of


@pytest.fixture(autouse=True)
def for_a_gpu(retarget):
    retarget(family="gpu", adapter="")


def codes(*shape, dtype, seed=None):
    return random(*shape, dtype=dtype, low=-128, high=np.iinfo(dtype).max, seed=seed)


def has_dots(session):
    return any("dot4I8Packed" in source for source in shaders_of(session))


def exact_product(a, b, a_zero, b_zero):
    """ONNX Runtime's own sums of unsigned by signed bytes saturate on some processors."""
    return (a.astype(np.int32) - a_zero.astype(np.int32)) @ (b.astype(np.int32) - b_zero)


@pytest.mark.parametrize("a_type", [np.uint8, np.int8])
@pytest.mark.parametrize("b_type", [np.uint8, np.int8])
@pytest.mark.parametrize(("rows", "stored"), [((2, 19), (1, 3)), ((1,), (1,)), ((7,), ())])
def test_every_signedness_and_zero_point(a_type, b_type, rows, stored):
    inputs = [codes(*rows, 131, dtype=a_type), codes(131, 45, dtype=b_type)]
    inputs += [codes(dtype=a_type), codes(45, dtype=b_type)]
    model, feeds = one_node("MatMulInteger", inputs, constants=stored)
    session = wgonnx.Session(model)
    np.testing.assert_array_equal(session.run(feeds)["y0"], exact_product(*inputs))
    assert has_dots(session)


@pytest.mark.parametrize("zero", [0, 3, 128, 255])
def test_small_weights_that_the_host_has_folded(zero):
    inputs = [codes(9, 13, dtype=np.uint8), codes(13, 21, dtype=np.uint8)]
    inputs += [np.uint8(5), np.uint8(zero)]
    assert has_dots(check_node("MatMulInteger", inputs, constants=[1, 2, 3]))


def test_every_variant(each_variant):
    inputs = [codes(67, 149, dtype=np.uint8), codes(149, 37, dtype=np.uint8)]
    for _ in each_variant("integer gemm", family="gpu", adapter=""):
        check_node("MatMulInteger", [*inputs, np.uint8(128), np.uint8(128)], constants=[1, 2, 3])


def test_sizes_that_change_and_stacks_of_both():
    model = parse(
        "g (uint8[s, m, k] a, uint8[s, k, n] b) => (y) { y = MatMulInteger(a, b, p, q) }",
        p=np.uint8(3),
        q=np.uint8(200),
    )
    feeds = [
        {"a": codes(s, m, k, dtype=np.uint8), "b": codes(s, k, n, dtype=np.uint8)}
        for s, m, k, n in [(2, 5, 7, 3), (3, 40, 66, 35)]
    ]
    assert has_dots(check(model, *feeds))


@pytest.mark.parametrize(
    ("channels", "options", "dots"),
    [
        (3, {"pads": [1, 2, 0, 1], "strides": [2, 1]}, True),
        (20, {"pads": [1, 1, 1, 1], "dilations": [1, 2]}, True),
        (8, {"pads": [1, 1, 1, 1], "group": 2}, True),
        (6, {"pads": [1, 1, 1, 1], "group": 2}, False),
    ],
)
def test_a_convolution_pads_with_its_zero_point(channels, options, dots):
    x = codes(2, channels, 9, 7, dtype=np.uint8)
    w = codes(160, channels // options.get("group", 1), 3, 3, dtype=np.uint8)
    inputs = [x, w, np.uint8(77), np.uint8(131)]
    assert has_dots(check_node("ConvInteger", inputs, constants=[1, 3], **options)) == dots


DEQUANTISED = "a = DequantizeLinear(x, {})  b = DequantizeLinear<axis = {}>(w, step, zero)"


@pytest.mark.parametrize(
    ("x", "w", "first", "axis", "last", "dots"),
    [
        ("[m, 12]", (12, 350), "one, middle", 1, "y = MatMul(a, b)", True),
        ("[m, 12]", (350, 12), "one, middle", 0, "y = Gemm<transB = 1>(a, b)", True),
        ("[m, 12, 5]", (350, 12, 3), "one, middle", 0, "y = Conv<pads = [1, 1]>(a, b)", True),
        ("[m, 12, 5]", (350, 12, 3), "each", 0, "y = Conv<pads = [1, 1]>(a, b)", False),
        ("[m, 350]", (350, 12), "one, middle", 0, "y = MatMul(a, b)", False),
        ("[m, 12]", (12, 350), "one, middle", 1, "r = Relu(a)  y = MatMul(r, b)", False),
    ],
)
def test_dequantised_operands(x, w, first, axis, last, dots):
    model = parse(
        f"g (uint8{x} x) => (y) {{ {DEQUANTISED.format(first, axis)}  {last} }}",
        w=codes(*w, dtype=np.int8),
        one=np.float32(0.02),
        each=random(12, low=0.01, high=0.03),
        middle=np.uint8(120),
        step=random(350, low=0.01, high=0.02),
        zero=random(350, dtype=np.int8),
    )
    sizes = [int(size) for size in x[1:-1].split(", ")[1:]]
    feeds = [{"x": codes(m, *sizes, dtype=np.uint8)} for m in (9, 1)]
    assert has_dots(check(model, *feeds, atol=1e-4)) == dots


def test_weights_alone_do_not_round_the_activations():
    graph = "g (float[9, 12] a) => (y) { b = DequantizeLinear(w, step)  y = MatMul(a, b) }"
    model = parse(graph, w=codes(12, 350, dtype=np.int8), step=np.float32(0.01))
    assert not has_dots(check(model, {"a": random(9, 12)}))


def blocked(level, *, bits=4, block=32, zeros=False, dtype=np.float32, k=300, n=45):
    blocks = -(-k // block)
    weights = codes(n, blocks, block * bits // 8, dtype=np.uint8, seed=1)
    scales = random(n, blocks, dtype=dtype, seed=2) / 2**bits
    inputs = [random(37, k, dtype=dtype, seed=3), weights, scales]
    inputs += [codes(n, -(-blocks * bits // 8), dtype=np.uint8, seed=4)] * zeros
    form = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
    stored = range(1, len(inputs))
    return one_node(
        "MatMulNBits", inputs, domain="com.microsoft", opset=1, constants=stored, **form
    )


def error_of(level, **form):
    """Relative to ONNX Runtime's float32 result, and whether integer dots made it."""
    model, feeds = blocked(level, **form)
    session = wgonnx.Session(model)
    got = session.run(feeds)["y0"].astype(np.float32)
    want = ort_oracle(blocked(1, **form)[0]).run(None, feeds)[0].astype(np.float32)
    return np.linalg.norm(got - want) / np.linalg.norm(want), has_dots(session)


ROUNDING = 5e-3
"""Rounding evenly spread values to 255 steps leaves an error of 1 / 254."""


@pytest.mark.parametrize(
    "form",
    [
        {"zeros": True, "block": 128},
        {"bits": 2, "zeros": True},
        {"bits": 8, "block": 64},
        {"dtype": np.float16},
    ],
)
def test_accuracy_level_four(form):
    error, dots = error_of(4, **form)
    assert dots
    assert error < ROUNDING


def test_every_variant_for_blocks(each_variant):
    for _ in each_variant("block gemm", family="gpu", adapter=""):
        assert error_of(4)[0] < ROUNDING


@pytest.mark.parametrize(
    ("level", "form"), [(0, {}), (3, {}), (4, {"bits": 8, "zeros": True}), (4, {"block": 16})]
)
def test_otherwise_activations_stay_floats(level, form):
    error, dots = error_of(level, **form)
    assert not dots
    assert error < 1e-5


def test_rounding_keeps_a_nan_and_a_row_of_zeros():
    model, feeds = blocked(4)
    feeds["x0"][3, 40], feeds["x0"][5] = np.nan, 0
    y = wgonnx.Session(model).run(feeds)["y0"]
    assert np.isnan(y[3]).all()
    assert not np.isnan(np.delete(y, 3, 0)).any()
    assert not y[5].any()


@pytest.mark.parametrize(
    ("adapter", "dots"),
    [
        ("AMD Radeon RX 7600 (Vulkan, discrete GPU)", True),
        ("Apple M2 (Metal, integrated GPU)", False),
        ("NVIDIA GeForce RTX 3060 (D3D12, discrete GPU)", False),
    ],
)
def test_only_where_the_gpu_has_the_instruction(retarget, adapter, dots):
    retarget(family="gpu", adapter=adapter, features=frozenset())
    assert error_of(4)[1] == dots


def test_a_product_over_nothing_is_zero():
    inputs = [codes(9, 0, dtype=np.uint8), codes(0, 5, dtype=np.int8)]
    model, feeds = one_node("MatMulInteger", inputs, constants=[1])
    assert_same(wgonnx.Session(model).run(feeds)["y0"], np.zeros((9, 5), np.int32))
