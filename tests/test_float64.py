"""float64 in shaders: arithmetic bit for bit as NumPy's, and functions to the last place."""

import math

import numpy as np
import onnx
import pytest

from support import one_node, parse, shaders_of
from wgonnx import Session

rng = np.random.default_rng(64)
TINY, HUGE = np.finfo(np.float64).smallest_normal, np.finfo(np.float64).max
EDGES = np.array([0, 5e-324, TINY, 0.5, 1 - 2**-53, 1, 1 + 2**-52, 1.5, 2, 2.5, 3, 10])
EDGES = np.array([*EDGES, 2**52 - 0.5, 2**53, 2**63, 1e300, HUGE, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])


def spread(count, low, high):
    """Numbers of either sign, with exponents from `low` to `high`."""
    return np.ldexp(rng.uniform(1, 2, count), rng.integers(low, high, count)) * signs(count)


def signs(count):
    return rng.choice([-1, 1], count)


def pairs(count=4000):
    """All edges with each other, any bits, near neighbours, and short numbers, which give ties."""
    near = spread(count, -9, 9)
    short = np.ldexp(rng.integers(1, 2**27, (2, count)), rng.integers(-40, 1, (2, count)))
    return np.hstack(
        [
            np.reshape(np.meshgrid(EDGES, EDGES), [2, -1]),
            rng.integers(0, 2**64, (2, count), np.uint64).view(np.float64),
            [near, near * signs(count) * (1 + spread(count, -53, 0))],
            [spread(count, -1074, -1000), spread(count, -60, 60)],
            spread(2 * count, -30, 30).reshape(2, -1),
            short,
            [short[0] * short[0], short[0]],
        ]
    )


A, B = pairs()


def run(op, *inputs, **attributes):
    model, feeds = one_node(op, inputs, **{"opset": 29, **attributes})
    return Session(model).run(feeds)["y0"]


def quietly(function, *arrays):
    with np.errstate(all="ignore"):
        return function(*arrays)


def assert_identical(got, want):
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))


EXACT = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Mod": np.mod,
    "Equal": np.equal,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Abs": np.abs,
    "Neg": np.negative,
    "IsNaN": np.isnan,
    "IsInf": np.isinf,
}


@pytest.mark.parametrize("op", EXACT)
def test_arithmetic_is_exact(op):
    operands = (A, B)[: EXACT[op].nin]
    assert_identical(run(op, *operands), quietly(EXACT[op], *operands))


def test_remainder_sign_and_extremes_are_exact():
    assert_identical(run("Mod", A, B, fmod=1), quietly(np.fmod, A, B))
    for op, function in {"Max": np.maximum, "Min": np.minimum, "Sign": np.sign}.items():
        operands = (A, B)[: function.nin]
        np.testing.assert_array_equal(run(op, *operands), quietly(function, *operands))


FUNCTIONS = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}
X = np.concatenate(
    [
        EDGES,
        spread(2000, -1022, 1023),
        spread(4000, -8, 9),
        signs(1000) + spread(1000, -53, -2),
        np.arange(1, 200) * (np.pi / 2),
        [709.7, 709.8, 710.4],
    ]
)


def assert_near(got, want):
    """Within the few last places by which NumPy's own functions may be off."""
    assert got.dtype == np.float64
    np.testing.assert_allclose(got, want, rtol=1e-15, atol=2e-323)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_are_right_to_the_last_places(op):
    assert_near(run(op, X), quietly(FUNCTIONS[op], X))


def test_powers():
    bases = np.concatenate([A, abs(spread(2000, -3, 3)), spread(2000, -9, 9)])
    exponents = np.concatenate([B, spread(2000, -3, 7), rng.integers(-40, 40, 2000)])
    assert_near(run("Pow", bases, exponents), quietly(np.power, bases, exponents))
    assert_identical(
        run("Pow", np.full(23, 10.0), np.arange(23)), np.float64(10 ** np.arange(23, dtype=object))
    )


def cast(x, dtype):
    return run("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_casts_between_floats_round_once(dtype):
    size = np.dtype(dtype).itemsize
    narrow = np.frombuffer(rng.bytes(4000 * size), dtype)
    wide = quietly(narrow.astype, np.float64)
    assert_identical(cast(narrow, np.float64), wide)
    ties = quietly(lambda: (wide + np.nextafter(narrow, dtype(0))) / 2)
    x = np.concatenate([A, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_identical(cast(x, dtype), quietly(x.astype, dtype))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32, np.uint32, np.int8])
def test_casts_with_integers_are_exact(dtype):
    info = np.iinfo(dtype)
    whole = rng.integers(info.min, info.max, 4000, dtype) >> rng.integers(0, info.bits, 4000, dtype)
    whole[:2] = info.min, info.max
    assert_identical(cast(whole, np.float64), whole.astype(np.float64))
    x = np.append(whole * 0.999, info.min)
    assert_identical(cast(x, dtype), x.astype(dtype))


def test_bools_and_bits():
    model = parse(
        """g (double[n] x) => (truth, back, bits, same) {
            truth = Cast<to = 9>(x)  back = Cast<to = 11>(truth)
            bits = BitCast<to = 7>(x)  same = BitCast<to = 11>(bits)
        }""",
        opset=26,
    )
    wanted = A != 0, np.float64(A != 0), A.view(np.int64), A
    for got, want in zip(Session(model).run({"x": A}).values(), wanted, strict=True):
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_a_shader_holds_one_copy_of_a_long_function():
    text = "g (float[8] x) => (y) { w = Cast<to = 11>(x)  e = Exp(w)  y = Cast<to = 1>(e) }"
    session, x = Session(parse(text)), np.arange(8, dtype=np.float32)
    want = np.exp(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_array_equal(session.run({"x": x})["y"], want)
    [source] = shaders_of(session)
    assert source.count("ext_to_f64(exp_ext(") == 1
