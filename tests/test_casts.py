"""Cast and BitCast, on every value of the small types and on the ties between those values."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import wgonnx
from support import (
    Counting,
    assert_same,
    check,
    check_node,
    one_node,
    parse,
    random,
    reference_oracle,
)
from wgonnx.errors import InputError, ModelError, UnsupportedError

SMALL_FLOATS = [
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float6_e2m3fn,
    ml_dtypes.float6_e3m2fn,
    ml_dtypes.float4_e2m1fn,
]
E8M0 = ml_dtypes.float8_e8m0fnu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def run(op, x, to, **options):
    model, feeds = one_node(op, [x], to=code(to), opset=28, **options)
    return wgonnx.Session(model).run(feeds)["y0"]


def every_value(dtype):
    """All but those that are subnormal in float32, which a GPU may take for zero."""
    values = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{np.dtype(dtype).itemsize}")
    size = abs(values.view(dtype).astype(np.float32))
    return values.view(dtype)[~((size > 0) & (size < 2.0**-126))]


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounding_to_small_floats(dtype, saturate):
    values = np.unique(every_value(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    near = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    x = np.concatenate([values, *near, [np.inf, -np.inf, np.nan, 1e30]]).astype(np.float32)
    x = x[~((abs(x) > 0) & (abs(x) < 2.0**-126))]
    options = {"to": code(dtype), "saturate": saturate, "opset": 28, "rtol": 0, "atol": 0}
    check_node("Cast", [x], oracle=reference_oracle, **options)
    check_node("Cast", [x[-2000:]], oracle=reference_oracle, constants=[0], **options)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_powers_of_two(mode):
    x = np.float32([[1, 1.25, 1.5, 1.75]]) * np.exp2(np.arange(-127, 128, dtype="f"))[:, None]
    options = {"to": code(E8M0), "round_mode": mode, "opset": 28, "rtol": 0, "atol": 0}
    check_node("Cast", [x], oracle=reference_oracle, **options)


def test_powers_of_two_out_of_range():
    x = np.float32([0, 1e-40, 3e38, np.inf, np.nan])
    want = np.uint8([0, 0, 254, 254, 255])
    assert_same(run("Cast", x, E8M0).view(np.uint8), want)
    assert np.isnan(run("Cast", x, E8M0, saturate=0).astype(np.float32)).all()


@pytest.mark.parametrize("source", [np.float32, np.int8, np.uint32, np.int64, bool])
@pytest.mark.parametrize("to", [np.float16, np.uint8, np.int32, np.uint64, bool, ml_dtypes.int4])
def test_between_kinds(source, to):
    values = [0, 0.4, 1, 2.9, 7] if source == np.float32 else [0, 1, -1, 7, 200, -70000, 2**40 + 3]
    x = np.array(values).astype(source)
    assert_same(run("Cast", x, to), x.astype(to), 0, 0)


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS[:6], ml_dtypes.float4_e2m1fn, E8M0])
def test_bits_of_every_small_float(dtype):
    values = every_value(dtype)
    width = ml_dtypes.finfo(dtype).bits
    integers = np.dtype(ml_dtypes.uint4 if width == 4 else f"u{width // 8}")
    assert_same(run("BitCast", values.view(integers), dtype), values, 0, 0)
    numbers = values[~np.isnan(values.astype(np.float32))]
    assert_same(run("BitCast", numbers, integers), numbers.view(integers))


@pytest.mark.parametrize(("dtype", "integers"), [(np.float32, np.int32), (np.float64, np.int64)])
def test_bits_of_wide_floats(dtype, integers):
    x = np.float32([0, -0.0, 1, -0.1, 3e38, 2e-38, np.inf, -np.inf, np.nan]).astype(dtype)
    assert_same(run("BitCast", x, integers), x.view(integers))
    y = np.array([0.1, -1 / 3, 1e300, 1e-300, np.nan, -np.inf]).astype(dtype)
    assert_same(run("BitCast", y.view(integers), dtype), y, 0, 0)


@pytest.mark.parametrize(
    ("x", "to"),
    [
        (np.float32([0.1, -3, 1e-7, 314.15926, 1e20, np.inf, -np.inf, np.nan]), object),
        (np.array([[-(2**62) - 1], [7]]), object),
        (np.array([True, False]), object),
        (np.array(["3.14", "1E8", "+INF", "-inf", "NaN"], object), np.float32),
        (np.array(["100.5", "-7", str(2**62 + 1)], object), np.int64),
        (np.array(["0.1", "7e4"], object), np.float16),
    ],
)
@pytest.mark.parametrize("constants", [(), (0,)])
def test_strings(x, to, constants):
    check_node("Cast", [x], to=code(to), constants=constants)


def test_strings_of_any_length_round_trip():
    model = parse(
        """f (string[n] x) => (y) {
            number = Cast<to = 1>(x)
            twice = Add(number, number)
            y = CastLike(twice, x)
        }"""
    )
    check(model, *({"x": np.arange(n).astype(str).astype(object)} for n in (3, 0, 5)))


@pytest.mark.parametrize(
    ("error", "op", "x", "attributes", "fault"),
    [
        (
            InputError,
            "Cast",
            np.array(["seven"], object),
            {"to": TensorProto.FLOAT},
            "'seven' as a number",
        ),
        (UnsupportedError, "Cast", np.float32([1]), {"to": TensorProto.COMPLEX64}, "complex64"),
        (ModelError, "Cast", np.float32([1]), {"to": 999}, "not an ONNX element type"),
        (
            ModelError,
            "Cast",
            np.float32([1]),
            {"to": code(E8M0), "round_mode": "odd"},
            "round_mode",
        ),
        (ModelError, "BitCast", np.float32([1]), {"to": TensorProto.INT16}, "differ in width"),
    ],
)
def test_refusals(error, op, x, attributes, fault):
    model, feeds = one_node(op, [x], opset=28, **attributes)
    with pytest.raises(error, match=fault):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize(
    ("steps", "waits"),
    [
        ("a = Mul(n, one_and_a_half) size = Floor(a)", 1),
        ("a = Div(n, three) size = Ceil(a)", 1),
        ("a = Sub(three, n) b = Div(a, three) c = Cast<to = 7>(b) size = Neg(c)", 1),
        ("a = Concat<axis = 0>(n, three) b = Gather(a, order) size = Max(b, one_and_a_half)", 1),
        ("a = Slice(n, zero, one) b = Cast<to = 11>(a) size = Add(b, b)", 1),
        ("size = Mul(n, seven_tenths)", 2),
        ("a = Div(n, three) size = Mul(a, three)", 2),
    ],
)
def test_sizes_that_pass_through_floats_need_no_wait_where_floats_are_exact(steps, waits):
    model = parse(
        f"""f (float[rows, columns] x) => (y) {{
            shape = Shape(x)
            n = Cast<to = 1>(shape)
            {steps}
            whole = Cast<to = 7>(size)
            total = ReduceSum<keepdims = 0>(x)
            y = Expand(total, whole)
        }}""",
        one_and_a_half=np.float32(1.5),
        three=np.float32([3]),
        seven_tenths=np.float32(0.7),
        order=[2, 0],
        zero=[0],
        one=[1],
    )
    session = check(model, *({"x": random(n, 10)} for n in (1, 2, 6, 7, 20)))
    with Counting() as made:
        session.run({"x": random(9, 11)})
    assert made["readbacks"] == waits
