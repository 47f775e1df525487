"""Roots, exponentials, and the circular and hyperbolic functions."""

from __future__ import annotations

from wgonnx.ops.registry import op
from wgonnx.tensor import Function, Tensor, dtypes, functions, maths

_FUNCTIONS = {
    "Sqrt": functions.sqrt,
    "Exp": functions.exp,
    "Expm1": maths.expm1,
    "Log": functions.log,
    "Log1p": maths.log1p,
    "Sin": maths.sin,
    "Cos": maths.cos,
    "Tan": maths.tan,
    "Asin": maths.asin,
    "Acos": maths.acos,
    "Atan": maths.atan,
    "Sinh": maths.sinh,
    "Cosh": maths.cosh,
    "Tanh": maths.tanh,
    "Asinh": maths.asinh,
    "Acosh": maths.acosh,
    "Atanh": maths.atanh,
}


def _register(name: str, function: Function) -> None:
    @op(name=name)
    def apply(x: Tensor) -> Tensor:
        return function(x)


for _name, _function in _FUNCTIONS.items():
    _register(_name, _function)


@op
def Erf(x: Tensor) -> Tensor:
    if dtypes.is_integer(x.dtype):
        return maths.erf(x.cast(dtypes.FLOAT32)).cast(x.dtype)
    return maths.erf(x)
