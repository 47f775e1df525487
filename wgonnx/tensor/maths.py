"""Scalar functions beyond a tensor's operators, accurate on every driver.

Each has a NumPy twin, which folds small constants. Their WGSL is in shaders/lib.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wgonnx.errors import require
from wgonnx.tensor import dtypes, functions
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dim import Dim
from wgonnx.tensor.dtypes import BOOL, FLOAT32, INT64
from wgonnx.tensor.elementwise import Function
from wgonnx.tensor.functions import transcendental
from wgonnx.tensor.leaves import constant
from wgonnx.tensor.views import broadcast_shapes


def _array_softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


sin = transcendental("sin", np.sin)
cos = transcendental("cos", np.cos)
tan = transcendental("tan", np.tan)
asin = transcendental("asin", np.arcsin)
acos = transcendental("acos", np.arccos)
atan = transcendental("atan", np.arctan)
sinh = transcendental("sinh", np.sinh)
cosh = transcendental("cosh", np.cosh)
tanh = transcendental("tanh", np.tanh)
asinh = transcendental("asinh", np.arcsinh)
acosh = transcendental("acosh", np.arccosh)
atanh = transcendental("atanh", np.arctanh)
expm1 = transcendental("expm1", np.expm1)
log1p = transcendental("log1p", np.log1p)
erf = transcendental("erf", np.vectorize(math.erf, otypes=[float]))
sigmoid = transcendental("sigmoid", lambda x: 1 / (1 + np.exp(-x)))
softplus = transcendental("softplus", _array_softplus)
mish = transcendental("mish", lambda x: x * np.tanh(_array_softplus(x)))
log_add_exp = Function(
    "log_add_exp",
    "log_add_exp({0}, {1})",
    f64="log_add_exp_f64({0}, {1})",
    arrays=np.logaddexp,
    loops=("f64",),
)


def _test(name: str, code: str, twin: Callable[..., Any]) -> Function:
    return Function(name, f"u32({code})", f64=f"u32({name}_f64({{0}}))", arrays=twin, result=BOOL)


is_nan = _test("is_nan", "is_nan({0})", np.isnan)
is_infinite = _test("is_infinite", "is_infinite({0})", np.isinf)
is_finite = _test("is_finite", "!is_nan({0}) && !is_infinite({0})", np.isfinite)

sign = Function(
    "sign",
    f32="select(sign({0}), {0}, is_nan({0}))",
    f64="sign_f64({0})",
    i32="sign({0})",
    u32="min({0}, 1u)",
    i64="select(vec2u(u32(any({0} != vec2u())), 0u), ~vec2u(), is_negative_64({0}))",
    u64="vec2u(u32(any({0} != vec2u())), 0u)",
    arrays=np.sign,
    sizes=lambda size: int(size > 0) - int(size < 0),
)


def _sizes_modulo(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    return a % b if b > 0 else -(-a % -b)


def _division_rest(name: str, **twins: Any) -> Function:
    signed = {kind: f"{name}_{kind}({{0}}, {{1}})" for kind in ("f32", "f64", "i32", "i64")}
    unsigned = {kind: f"remainder_{kind}({{0}}, {{1}})" for kind in ("u32", "u64")}
    fields: dict[str, Any] = signed | unsigned | twins
    return Function(name, loops=("f32", "f64", "i64", "u64"), **fields)


modulo = _division_rest("modulo", arrays=np.mod, sizes=_sizes_modulo)
"""Has the sign of the divisor, as Python's % does."""
remainder = _division_rest(
    "remainder", arrays=np.fmod, sizes=lambda a, b: _sizes_modulo(a, abs(b) if a >= 0 else -abs(b))
)
"""Has the sign of the dividend, as C's % does."""

shift_left = Function(
    "shift_left",
    i32="select(0, {0} << u32({1}), u32({1}) < 32u)",
    u32="select(0u, {0} << {1}, {1} < 32u)",
    i64="shift_left_64({0}, {1})",
    u64="shift_left_64({0}, {1})",
    arrays=np.left_shift,
)
shift_right = Function(
    "shift_right",
    i32="{0} >> min(u32({1}), 31u)",
    u32="select(0u, {0} >> {1}, {1} < 32u)",
    i64="shift_right_i64({0}, {1})",
    u64="shift_right_u64({0}, {1})",
    arrays=np.right_shift,
)


def _array_power(x: Any, y: Any) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, y)
    return np.where((y < 0) & (abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


_power = Function(
    "power",
    "power_f32({0}, {1})",
    f64="power_f64({0}, {1})",
    i64="power_i64({0}, {1})",
    arrays=_array_power,
    loops=("f64", "i64"),
)

_WHOLE_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_FLOAT_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    **_WHOLE_POWERS,
    0.5: functions.sqrt,
    -0.5: lambda x: 1 / functions.sqrt(x),
    -1: lambda x: 1 / x,
}


def power(x: Tensor, exponent: Tensor | float) -> Tensor:
    """`x` to a power of any type. Whole powers of integers are exact."""
    if not isinstance(exponent, Tensor):
        exponent = constant(exponent, dtypes.working(x.dtype))
    require(dtypes.is_number(exponent.dtype), "the exponent must be a number")
    floats = dtypes.is_float(x.dtype)
    if exponent.constant and exponent.elements is not None and exponent.elements.size == 1:
        simple = (_FLOAT_POWERS if floats else _WHOLE_POWERS).get(float(exponent.elements.item()))
        if simple is not None:
            return simple(x).expand(broadcast_shapes(x.shape, exponent.shape))
    if floats and exponent.dtype == x.dtype:
        return _power(x, exponent)
    if floats:
        wide = FLOAT32 if dtypes.bits(x.dtype) < 32 else x.dtype
        return _power(x.cast(wide), exponent.cast(wide)).cast(x.dtype)
    exact = _power(x.cast(INT64), exponent.cast(INT64)).cast(x.dtype)
    if not dtypes.is_float(exponent.dtype):
        return exact
    rounded = power(x.cast(dtypes.working(exponent.dtype)), exponent).cast(x.dtype)
    return functions.where(functions.floor(exponent).equal(exponent), exact, rounded)
