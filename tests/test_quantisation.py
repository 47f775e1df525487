"""Quantised ops, and whole models as ONNX Runtime's tools quantise them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime import quantization

import wgonnx
from support import Counting, check, check_node, one_node, ort_oracle, parse, random
from support import reference_oracle as reference
from wgonnx.errors import ModelError, UnsupportedError
from wgonnx.gpu.device import Device
from wgonnx.ops.gguf import FORMATS

F = np.float32


def codes(*shape, dtype=np.uint8, seed=None):
    info = ml_dtypes.iinfo(dtype)
    return random(*shape, dtype=np.int64, low=info.min, high=info.max, seed=seed).astype(dtype)


def scales(*shape):
    return random(*shape, low=0.01, high=0.05)


GRANULARITIES = [
    ((), {}),
    ((1,), {}),
    ((10,), {}),
    ((3,), {"axis": -1}),
    ((2, 3, 3), {"block_size": 4}),
    ((2, 10, 2), {"block_size": 2, "axis": 2}),
]


@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, ml_dtypes.int4, ml_dtypes.uint2])
def test_quantise_and_dequantise(shape, attributes, dtype):
    parameters = [scales(*shape), codes(*shape, dtype=dtype)]
    options = {"opset": 25, "oracle": reference, **attributes}
    check_node("QuantizeLinear", [random(2, 10, 3), *parameters], **options)
    check_node("DequantizeLinear", [codes(2, 10, 3, dtype=dtype), *parameters], **options)


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = F([*np.arange(-8, 8) / 4, 1e20, -1e20, np.inf])
    check_node("QuantizeLinear", [x, F(0.5), np.int8(3)], constants=[1, 2])


@pytest.mark.parametrize(
    "x", [random(3, 5000), random(7, low=1), -random(7, low=1), np.zeros(4, F)]
)
def test_dynamic_quantisation(x):
    check_node("DynamicQuantizeLinear", [x], outputs=3)


def test_the_scale_and_zero_point_cost_no_dispatch_of_their_own():
    model = parse(
        """f (float[4, 64] x) => (y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            y = DequantizeLinear(q, scale, zero)
        }"""
    )
    session = check(model, {"x": random(4, 64)})
    with Counting() as made:
        session.run({"x": random(4, 64)})
    assert made["dispatches"] == 2


@pytest.mark.parametrize("constants", [(), (1, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_sums_are_exact_past_float32(family, dtype, constants):
    a, b = codes(2, 5, 4099) | 128, codes(4099, 6, dtype=dtype) | 64
    inputs = [a, b, np.uint8(1), codes(6, dtype=dtype)]
    check_node("MatMulInteger", inputs, constants=constants, oracle=reference)


def test_zero_points_for_each_row():
    a, b, zero = codes(4, 4), codes(4, 3), codes(4)
    model, feeds = one_node("MatMulInteger", [a, b, zero])
    want = (a.astype(int) - zero[:, None]) @ b
    np.testing.assert_array_equal(wgonnx.Session(model).run(feeds)["y0"], want)


def assert_within_one_code(model, feeds):
    """Runtimes order their float arithmetic differently, so a near tie may fall either way."""
    (want,), got = ort_oracle(model).run(None, feeds), wgonnx.Session(model).run(feeds)["y0"]
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    gaps = abs(got.astype(int) - want)
    assert gaps.max() <= 1
    assert gaps.mean() < 0.02
    assert len(np.unique(want)) > 5


@pytest.mark.parametrize("group", [1, 2, 6])
def test_convolutions(family, group):
    x, w = codes(2, 6, 9, 8), codes(12, 6 // group, 3, 3)
    window = {"group": group, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    check_node("ConvInteger", [x, w, np.uint8(100), np.uint8(7)], constants=[1], **window)
    weights = [w, scales(12), np.full(12, 128, np.uint8)]
    bias = random(12, dtype=np.int32, low=-5000, high=5000)
    inputs = [x, F(0.02), np.uint8(100), *weights, F(0.7), np.uint8(120), bias]
    assert_within_one_code(*one_node("QLinearConv", inputs, constants=range(1, 9), **window))


def quantised(*shape, scale=0.03, zero=120):
    return [codes(*shape), F(scale), np.uint8(zero)]


OUT = [F(0.047), np.uint8(110)]
FINE = [F(1 / 256), np.uint8(0)]
WEIGHTS = [codes(9, 20), scales(20), codes(20)]
SUMS = [F(0.9), np.uint8(128)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", [*quantised(8, 30), *quantised(30, scale=0.0213, zero=9), *OUT], {}),
        ("QLinearAdd", [*quantised(90, scale=0.0113), *quantised(1), F(0.047)], {}),
        ("QLinearMul", [*quantised(8, 30), *quantised(8, 1), *OUT], {}),
        ("QLinearSigmoid", [*quantised(200), *FINE], {}),
        ("QLinearLeakyRelu", [*quantised(200), *OUT], {"alpha": 0.2}),
        ("QLinearConcat", [*OUT, *quantised(4, 9), *quantised(4, 20, scale=0.011)], {"axis": 1}),
        ("QLinearWhere", [random(9, 9, dtype=bool), *quantised(9, 9), *quantised(9), *OUT], {}),
        ("QLinearGlobalAveragePool", [*quantised(2, 40, 3, 3), *OUT], {}),
        ("QLinearGlobalAveragePool", [*quantised(2, 3, 3, 40), *OUT], {"channels_last": 1}),
        (
            "QLinearAveragePool",
            [*quantised(1, 7, 6, 5), *OUT],
            {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0], "channels_last": 1},
        ),
        ("QGemm", [*quantised(9, 7), *WEIGHTS, np.int32([900]), *SUMS], {"transA": 1}),
        ("QuantizeLinear", [random(200), *OUT], {}),
    ],
)
def test_quantised_ops_of_onnx_runtime(op, inputs, attributes):
    assert_within_one_code(*one_node(op, inputs, domain="com.microsoft", opset=1, **attributes))


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    inputs, options = [*quantised(9, 4, 6), *FINE], {"domain": "com.microsoft", "opset": 1}
    model, feeds = one_node("QLinearSoftmax", inputs, constants=range(1, 5), axis=1, **options)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_within_one_code(model, feeds)


def test_qlinear_matmul():
    assert_within_one_code(*one_node("QLinearMatMul", [*quantised(2, 7, 9), *WEIGHTS, *SUMS]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [random(30)], {}),
        ("BiasGelu", [random(3, 8), random(8)], {}),
        ("FastGelu", [random(3, 8), random(8)], {}),
        ("QuickGelu", [random(30)], {}),
        ("FusedMatMul", [random(2, 5, 3), random(4, 5)], {"transA": 1, "transB": 1, "alpha": 0.3}),
        (
            "FusedMatMul",
            [random(3, 2, 5), random(4, 2, 5)],
            {"transBatchA": 1, "transBatchB": 1, "transB": 1},
        ),
        (
            "FusedGemm",
            [random(3, 5), random(4, 5), random(4)],
            {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
        ),
        ("FusedConv", [random(1, 2, 5, 5), random(3, 2, 3, 3)], {"activation": "Relu"}),
        (
            "FusedConv",
            [random(1, 2, 5, 5), random(3, 2, 3, 3), random(3), random(1, 3, 5, 5)],
            {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1] * 4},
        ),
        ("DequantizeLinear", quantised(20), {}),
        ("QGemm", [*quantised(7, 9), *WEIGHTS], {"alpha": 0.5}),
        ("DynamicQuantizeMatMul", [random(2, 7, 9), *WEIGHTS, random(20)], {}),
        ("MatMulIntegerToFloat", [codes(7, 9), WEIGHTS[0], F(0.1), scales(20), np.uint8(9)], {}),
    ],
)
def test_float_ops_of_onnx_runtime(op, inputs, attributes):
    check_node(op, inputs, domain="com.microsoft", opset=1, **attributes)


SIZE = 512
DEQUANTISED = "v = DequantizeLinear{}(w, scale, zero) y = MatMul(x, v)"


@pytest.mark.parametrize(
    ("nodes", "dtype", "shape"),
    [
        ("v = Cast<to = 1>(w) y = MatMul(x, v)", np.float16, ()),
        (DEQUANTISED.format(""), np.int8, (SIZE,)),
        (DEQUANTISED.format("<axis = 0, block_size = 64>"), ml_dtypes.uint4, (SIZE // 64, SIZE)),
        ("v = DequantizeLinear(w, scale, zero) y = Gemm<transB = 1>(x, v)", np.uint8, ()),
        ("q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z, zero)", np.int8, ()),
        (
            """image = Reshape(x, pixels) kernel = Reshape(w, taps)
            v = DequantizeLinear<axis = 0>(kernel, scale, zero) y = Conv(image, v)""",
            np.int8,
            (SIZE,),
        ),
    ],
)
def test_weights_stay_narrow_on_the_device(family, nodes, dtype, shape, monkeypatch):
    floats = dtype == np.float16
    model = parse(
        f"f (float[4, {SIZE}] x) => (y) {{ {nodes} }}",
        w=random(SIZE, SIZE, dtype=dtype) if floats else codes(SIZE, SIZE, dtype=dtype),
        scale=scales(*shape) / 8,
        zero=codes(*shape, dtype=np.int8 if floats else dtype),
        pixels=[1, SIZE // 4, 4, 4],
        taps=[SIZE, SIZE // 4, 2, 2],
    )
    sizes, allocate = [], Device.buffer

    def buffer(device, size, *others):
        sizes.append(size)
        return allocate(device, size, *others)

    monkeypatch.setattr(Device, "buffer", buffer)
    check(model, {"x": random(4, SIZE)}, oracle=reference, atol=1e-4)
    bits = 16 if floats else ml_dtypes.iinfo(dtype).bits
    assert max(sizes) == SIZE * SIZE * bits // 8


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(name):
    values, length, _ = FORMATS[name]
    options = {"format": name, "shape": [20, 2 * values], "opset": 29, "oracle": reference}
    check_node("DequantizePacked", [codes(40 * length)], rtol=1e-6, atol=1e-30, **options)


@pytest.mark.parametrize("coding", ["bits = 3", "radix = 3, group_size = 5"])
def test_pack_and_unpack_at_any_length(coding):
    model = parse(
        f"""f (uint8[2, n] x, int64 count) => (words, y) {{
            words = Pack<{coding}>(x)
            y = Unpack<{coding}>(words, count)
        }}""",
        opset=29,
    )
    feeds = ({"x": codes(2, n) % 3, "count": np.array(n)} for n in (7, 20, 0))
    check(model, *feeds, oracle=reference)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": random(2, 3, 8, 8, seed=n)} for n in range(4)])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_model_quantised_by_onnx_runtime(form, per_channel, tmp_path):
    """The averages are of nine codes. Those of an even number tie, and may round either way."""
    model = parse(
        """f (float[n, 3, 8, 8] x) => (float[n, 10] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
            b = LeakyRelu(a)
            c = Conv<group = 8, pads = [1, 1, 1, 1]>(b, depthwise)
            gate = Sigmoid(c)
            d = Mul(b, gate)
            e = Add(d, a)
            g = Concat<axis = 1>(e, b)
            h = AveragePool<kernel_shape = [3, 3]>(g)
            i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(h)
            j = GlobalAveragePool(i)
            k = Flatten(j)
            l = Gemm<transB = 1>(k, dense, bias)
            y = MatMul(l, last)
        }""",
        first=random(8, 3, 3, 3),
        bias=random(8),
        depthwise=random(8, 1, 3, 3) / 8,
        dense=random(8, 16),
        last=random(8, 10),
    )
    source, target = tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    onnx.save(model, source)
    # Without VNNI, ONNX Runtime's own sums of uint8 times int8 saturate. Its quantiser gives
    # per-channel convolutions int8 weights whatever it is told, so those are kept to seven bits.
    options = {"per_channel": per_channel, "weight_type": quantization.QuantType.QUInt8}
    options["reduce_range"] = per_channel and form == "QOperator"
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, **options)
    else:
        options["activation_type"] = quantization.QuantType.QUInt8
        options["quant_format"] = quantization.QuantFormat[form]
        quantization.quantize_static(source, target, Samples(), **options)
    model, feeds = onnx.load(target), [{"x": random(n, 3, 8, 8)} for n in (2, 3)]
    one_code = np.ptp(ort_oracle(model).run(None, feeds[0])[0]) / 255
    check(model, *feeds, atol=1.01 * one_code)


@pytest.mark.parametrize(
    ("error", "op", "inputs", "attributes", "fault"),
    [
        (ModelError, "QuantizeLinear", [random(2, 3), scales(2)], {}, r"have shape \[3\]"),
        (
            ModelError,
            "QuantizeLinear",
            [random(2, 8), scales(2, 3)],
            {"block_size": 4},
            r"shape \[2, 2\]",
        ),
        (
            ModelError,
            "QuantizeLinear",
            [random(2), *OUT],
            {"output_dtype": TensorProto.INT8},
            "is uint8",
        ),
        (
            ModelError,
            "DequantizeLinear",
            [codes(2), F(1), np.int8(1)],
            {},
            "the zero point is int8",
        ),
        (
            ModelError,
            "DequantizePacked",
            [codes(17)],
            {"format": "gguf:q4_0", "shape": [32]},
            "18 bytes",
        ),
        (
            UnsupportedError,
            "DequantizePacked",
            [codes(50)],
            {"format": "gguf:iq1_s", "shape": [256]},
            "iq1_s",
        ),
    ],
)
def test_refusals(error, op, inputs, attributes, fault):
    model, feeds = one_node(op, inputs, opset=29, **attributes)
    with pytest.raises(error, match=fault):
        wgonnx.Session(model).run(feeds)
