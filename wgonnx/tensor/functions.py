"""The scalar functions behind a tensor's operators, and the others that shape arithmetic needs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wgonnx.tensor import dim, dtypes
from wgonnx.tensor.core import Operand, Tensor
from wgonnx.tensor.dim import Dim
from wgonnx.tensor.dtypes import BOOL
from wgonnx.tensor.elementwise import Function, Map


def _numeric(name: str, code: str, signed: str, unsigned: str = "", **more: Any) -> Function:
    """A function with one expression for all 32-bit types, and helpers for the 64-bit ones."""
    kinds = {"f32": code, "i32": code, "u32": code, "i64": signed, "u64": unsigned or signed}
    call = f"{name}_f64({'{0}, {1}' if '{1}' in code else '{0}'})"
    kinds["f64"] = f"u32({call})" if more.get("result") == BOOL else call
    return Function(name, **{**kinds, **more})


def transcendental(name: str, twin: Callable[..., Any]) -> Function:
    """A function of one float that shaders/lib has in float32 and in extended precision."""
    extended = f"ext_to_f64({name}_ext(f64_to_ext({{0}})))"
    return Function(name, f"{name}_f32({{0}})", f64=extended, arrays=twin, loops=("f64",))


def _twins(function: Any) -> dict[str, Any]:
    return {"arrays": function, "sizes": function}


def _array_divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None


def _sizes_divide(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    return dim.truncated(a, b) if b > 0 else -dim.truncated(a, -b)


add = _numeric("add", "{0} + {1}", "add_64({0}, {1})", **_twins(operator.add))
subtract = _numeric("subtract", "{0} - {1}", "subtract_64({0}, {1})", **_twins(operator.sub))
multiply = _numeric("multiply", "{0} * {1}", "multiply_64({0}, {1})", **_twins(operator.mul))
negate = _numeric("negate", "-{0}", "negate_64({0})", u32="0u - {0}", **_twins(operator.neg))
# OpenGL takes the operand of abs as signed.
absolute = _numeric("abs", "abs({0})", "abs_i64({0})", "{0}", u32="{0}", **_twins(abs))
divide = _numeric(
    "divide",
    "{0} / {1}",
    "divide_i64({0}, {1})",
    "divide_u64({0}, {1})",
    # WGSL says that a divisor of 0 counts as 1, but OpenGL does not do so.
    i32="{0} / select({1}, 1, {1} == 0)",
    u32="{0} / max({1}, 1u)",
    arrays=_array_divide,
    sizes=_sizes_divide,
    loops=("i64", "u64"),
)
minimum = _numeric(
    "min",
    "min({0}, {1})",
    "min_i64({0}, {1})",
    "min_u64({0}, {1})",
    f32="min_f32({0}, {1})",
    bool="{0} & {1}",
    arrays=np.minimum,
    sizes=dim.minimum,
)
maximum = _numeric(
    "max",
    "max({0}, {1})",
    "max_i64({0}, {1})",
    "max_u64({0}, {1})",
    f32="max_f32({0}, {1})",
    bool="{0} | {1}",
    arrays=np.maximum,
    sizes=dim.maximum,
)

equal = _numeric(
    "equal",
    "u32({0} == {1})",
    "u32(all({0} == {1}))",
    bool="u32({0} == {1})",
    result=BOOL,
    takes_strings=True,
    **_twins(operator.eq),
)
less = _numeric(
    "less",
    "u32({0} < {1})",
    "u32(less_i64({0}, {1}))",
    "u32(less_u64({0}, {1}))",
    result=BOOL,
    **_twins(operator.lt),
)
less_equal = _numeric(
    "less_equal",
    "u32({0} <= {1})",
    "u32(!less_i64({1}, {0}))",
    "u32(!less_u64({1}, {0}))",
    result=BOOL,
    **_twins(operator.le),
)

_on_bits = partial(Function.of_all, f32=None, f64=None)
bit_and = _on_bits("and", "{0} & {1}", arrays=operator.and_)
bit_or = _on_bits("or", "{0} | {1}", arrays=operator.or_)
bit_xor = _on_bits("xor", "{0} ^ {1}", arrays=operator.xor)
invert = _on_bits("not", "~{0}", bool="1u - {0}", arrays=operator.invert)

where = Function.of_all(
    "where",
    "select({2}, {1}, {0} != 0u)",
    arrays=np.where,
    sizes=lambda condition, a, b: a if condition else b,
    takes_strings=True,
    free=1,
)

divide_by = Function(
    "divide into",
    "{1} / {0}",
    f64="divide_f64({1}, f32_to_f64({0}))",
    arrays=lambda divisor, x: x / divisor,
    free=1,
)
"""Takes the divisor first, as a float32 whatever the type of the other operand."""

divide_exactly = Function(
    "divide", "divide_exactly({0}, {1})", f64=divide.f64, arrays=operator.truediv
)
"""Dearer than `divide`, so only for a quotient of floats that is about to be rounded."""

sqrt = Function("sqrt", "sqrt({0})", f64="sqrt_f64({0})", arrays=np.sqrt)
sqrt_exactly = Function("sqrt", "sqrt_exactly({0})", f64=sqrt.f64, arrays=np.sqrt)
floor = Function("floor", "floor({0})", f64="floor_f64({0})", arrays=np.floor)
ceil = Function("ceil", "ceil({0})", f64="ceil_f64({0})", arrays=np.ceil)
round_even = Function("round", "round({0})", f64="round_f64({0})", arrays=np.rint)
exp = transcendental("exp", np.exp)
log = transcendental("log", np.log)


def for_rounding(x: Tensor) -> Tensor:
    """`x`, but if it is a quotient or a square root, one that rounds alike on any GPU."""
    if isinstance(x, Map) and x.function is sqrt:
        return sqrt_exactly(*x.sources)
    if isinstance(x, Map) and x.function is divide and dtypes.is_float(x.dtype):
        return divide_exactly(*x.sources)
    return x


def clamp(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)
