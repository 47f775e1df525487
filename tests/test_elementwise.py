"""Elementwise ops: their precision over the whole range of float32, and their integer forms."""

import math
from dataclasses import replace

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, check_node, one_node, parse, random
from wgonnx.tensor import functions

INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


def results(op, inputs, **options):
    """What a shader makes of fed inputs, and what the host makes of constant ones."""
    for constants in ((), range(len(inputs))):
        model, feeds = one_node(op, inputs, constants=constants, **options)
        yield wgonnx.Session(model).run(feeds)["y0"]


def assert_both(op, inputs, want, rtol=0, atol=0, **options):
    for got in results(op, inputs, **options):
        assert_same(got, want, rtol, atol)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def wide_range():
    magnitudes = [np.geomspace(1e-30, 3e38, 700), np.linspace(0, 1, 500), np.linspace(1, 90, 700)]
    values = np.concatenate(magnitudes)
    return np.concatenate([values, -values, SPECIAL]).astype(np.float32)


def extremes(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 100, info.max // 3, info.max - 1, info.max]
    values += [-value for value in values] + [info.min] if info.min else []
    return np.array(values, dtype)


def pairs(values):
    return [values[:, None], values]


# WGSL lets exp err in proportion to its argument, and log by 2^-21 near 1.
@pytest.mark.parametrize(
    ("op", "exact", "rtol"),
    [
        ("Sin", np.sin, 1e-6),
        ("Cos", np.cos, 1e-6),
        ("Tan", np.tan, 2e-6),
        ("Asin", np.arcsin, 1e-6),
        ("Acos", np.arccos, 1e-6),
        ("Atan", np.arctan, 1e-6),
        ("Sinh", np.sinh, 2e-5),
        ("Cosh", np.cosh, 2e-5),
        ("Tanh", np.tanh, 2e-6),
        ("Asinh", np.arcsinh, 3e-6),
        ("Acosh", np.arccosh, 3e-6),
        ("Atanh", np.arctanh, 3e-6),
        ("Erf", np.vectorize(math.erf), 1e-6),
        ("Exp", np.exp, 2e-5),
        ("Expm1", np.expm1, 2e-5),
        ("Log1p", np.log1p, 3e-6),
        ("Sqrt", np.sqrt, 1e-6),
        ("Sigmoid", sigmoid, 2e-5),
        ("Softplus", lambda x: np.logaddexp(x, 0), 2e-5),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)), 2e-5),
        ("Swish", lambda x: x * sigmoid(x), 2e-5),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x), 2e-6),
        ("Relu", lambda x: np.maximum(x, 0), 0),
        ("Sign", np.sign, 0),
        ("Round", np.rint, 0),
    ],
)
def test_precision_over_the_whole_range(op, exact, rtol):
    x = wide_range()
    with np.errstate(all="ignore"):
        want = exact(x.astype(np.float64)).astype(np.float32)
    assert_both(op, [x], want, rtol, atol=1e-35, opset=29)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Celu", {"alpha": 0.7}),
        ("Elu", {"alpha": 2.0}),
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("HardSwish", {}),
        ("LeakyRelu", {}),
        ("Selu", {}),
        ("Shrink", {"lambd": 1.5, "bias": 0.5}),
        ("Softsign", {}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("Clip", {"min": -1.0, "opset": 9}),
        ("Reciprocal", {}),
    ],
)
def test_activations(op, attributes):
    x = np.concatenate([random(500, low=-8, high=8), np.float32([-1e4, -90, 90, 1e4])])
    check_node(op, [x], rtol=1e-5, atol=2e-6, **attributes)


def test_power_of_floats():
    values = np.float32([*SPECIAL, 0.5, -0.5, 2, -2, 3, -3, 10, -10, 1.01, -1.01, 7.25, 301, 1e10])
    x, y = pairs(values)
    with np.errstate(all="ignore"):
        want = np.power(x.astype(np.float64), y).astype(np.float32)
    assert_both("Pow", [x, y], want, rtol=1e-4, atol=1e-35)


def test_whole_powers_are_exact():
    x, y = np.float32([[10], [-3], [7], [-2]]), np.arange(8)
    assert_both("Pow", [x, y], (x.astype(int) ** y).astype(np.float32))


@pytest.mark.parametrize("exponent", [1, 2, 3, 0.5, -0.5, -1, 0, 4, -2.5])
def test_power_with_a_constant_exponent(exponent):
    check_node("Pow", [random(9, low=0.1), np.float32([[exponent]])], constants=[1])


@pytest.mark.parametrize("base", [np.int32, np.int64, np.float16, np.float32])
@pytest.mark.parametrize("exponent", [np.uint8, np.int32, np.int64, np.float32])
def test_power_of_each_pair_of_types(base, exponent):
    x, y = np.array([[-3], [0], [1], [6]], base), np.array([0, 1, 2, 5], exponent)
    assert_both("Pow", [x, y], (x.astype(int) ** y.astype(int)).astype(base))


def test_power_of_integers():
    x, y = np.array([3, -3, 2, -1, -1, 1, 5]), np.array([39, 39, -1, -3, -4, -5, 2**40])
    want = [3**39, -(3**39), 0, -1, 1, 1, np.uint64(pow(5, 2**40, 2**64)).astype(np.int64)]
    assert_both("Pow", [x, y], np.array(want))
    assert_both("Pow", [np.int32([10, 17]), np.float32([0.5, 1.5])], np.int32([3, 70]))


@pytest.mark.parametrize("dtype", [*INTEGERS, np.float32])
@pytest.mark.parametrize(("fmod", "exact"), [(0, np.mod), (1, np.fmod)])
def test_mod_is_exact(dtype, fmod, exact):
    floats = np.float32([*SPECIAL, 0.1, -0.3, 7.5, 2 * np.pi, -1e9, 3e38, 1e-20])
    a, b = pairs(floats if dtype == np.float32 else extremes(dtype))
    with np.errstate(all="ignore"):
        assert_both("Mod", [a, b], exact(a, b), fmod=fmod, opset=28)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("direction", "exact"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)]
)
def test_shifts(dtype, direction, exact):
    a, b = pairs(extremes(dtype))
    assert_both("BitShift", [a, b], exact(a, b), direction=direction, opset=28)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(
    ("op", "exact"),
    [
        ("Sub", np.subtract),
        ("Mul", np.multiply),
        ("Max", np.maximum),
        ("GreaterOrEqual", np.greater_equal),
        ("BitwiseXor", np.bitwise_xor),
        ("BitwiseNot", np.invert),
        ("Sign", np.sign),
        ("Abs", np.abs),
    ],
)
def test_integers_at_their_limits(dtype, op, exact):
    inputs = pairs(extremes(dtype))[: exact.nin]
    assert_both(op, inputs, exact(*inputs))


@pytest.mark.parametrize("op", ["Sum", "Mean", "Min", "Max"])
@pytest.mark.parametrize("count", [1, 40])
def test_any_number_of_inputs(op, count):
    check_node(op, [random(2, 3, seed=n) for n in range(count)])


@pytest.mark.parametrize(("negative", "positive"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_is_inf(negative, positive):
    check_node("IsInf", [np.float32(SPECIAL)], detect_negative=negative, detect_positive=positive)


@pytest.mark.parametrize("bounds", [(None, None), (-1, None), (None, 1), (-1, 1), (1, -1)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_clip(bounds, dtype):
    limits = [bound if bound is None else dtype(bound) for bound in bounds]
    check_node("Clip", [random(20, dtype=dtype, low=-3, high=3), *limits])


def test_old_opsets_align_operands_by_an_attribute():
    a, b = random(2, 3, 4, 5), random(3, 4)
    assert_both("Sub", [a, b], a - b[:, :, None], opset=6, broadcast=1, axis=1)
    slope = random(3)
    assert_both("PRelu", [a, slope], np.where(a < 0, a * slope[:, None, None], a), opset=6)


def test_arithmetic_on_sizes_stays_on_the_host():
    model = parse(
        """f (float[n] x) => (y) {
            n = Shape(x)
            rest = Mod(n, four)
            gap = Sub(four, rest)
            extra = Mod(gap, four)
            square = Pow(extra, two)
            size = Add(n, square)
            y = ConstantOfShape(size)
        }""",
        four=[4],
        two=[2],
    )
    session = check(model, *({"x": random(n)} for n in (5, 6, 9, 8)))
    with Counting() as made:
        session.run({"x": random(13)})
    assert made["dispatches"] <= 1
    assert made["readbacks"] <= 1


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "fault"),
    [
        ("Gelu", [random(2)], {"approximate": "fast"}, "none or tanh"),
        ("Mod", [random(2), random(2)], {"fmod": 2}, "fmod must be 0 or 1"),
        ("BitShift", [np.uint8([1])] * 2, {"direction": "UP"}, "LEFT or RIGHT"),
        ("Sin", [np.int32([1])], {}, "not defined for int32"),
        ("Clip", [random(2), random(2)], {}, "single values"),
        ("SwiGLU", [random(2, 3), random(3)], {"opset": 28}, "the gate's shape"),
    ],
)
def test_refusals(op, inputs, attributes, fault):
    with pytest.raises(wgonnx.ModelError, match=fault):
        next(results(op, inputs, **attributes))


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Round", "Cast<to = 6>"])
@pytest.mark.parametrize("error", [-2, 0, 2])
def test_a_rounded_quotient_does_not_depend_on_the_drivers_division(rounding, error, monkeypatch):
    """Software adapters divide exactly, so this makes them err as a GPU may."""
    sloppy = f"bitcast<f32>(bitcast<i32>({{0}} / {{1}}) + {error} * i32({{0}} != 0.0))"
    code = functions.divide_exactly.f32.replace("{0} / {1}", sloppy)
    monkeypatch.setattr(functions, "divide_exactly", replace(functions.divide_exactly, f32=code))
    model = parse(f"f (float[n, m] a, float[m] b) => (y) {{ q = Div(a, b) y = {rounding}(q) }}")
    b = np.concatenate([np.arange(1, 200, dtype=np.float32), random(200)])
    check(model, {"a": np.arange(-300, 300, dtype=np.float32)[:, None] / 2 * b, "b": b}, atol=0)
