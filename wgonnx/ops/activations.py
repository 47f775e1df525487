"""Activation functions. All are elementwise, so they join the store of the kernel before them."""

from __future__ import annotations

import math

from wgonnx.errors import require, require_fit
from wgonnx.ops.attributes import as_attribute
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes, functions, maths, where
from wgonnx.text import shape_text


@op
def Relu(x: Tensor) -> Tensor:
    return functions.maximum(x, 0)


@op
def LeakyRelu(x: Tensor, *, alpha: float = as_attribute(0.01)) -> Tensor:
    return where(x < 0, x * alpha, x)


@op(since=7)
def PRelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope.expand(x.shape), x)


@op(name="PRelu")
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    if slope.rank == 1 and x.rank > 2:
        slope = slope.append_axes(x.rank - 2)
    return PRelu(x, slope)


@op
def ThresholdedRelu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@op
def Clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for bound, limit in ((min, functions.maximum), (max, functions.minimum)):
        if isinstance(bound, Tensor):
            require(bound.size == 1, "min and max must be single values")
            x = limit(x, bound.reshape([]))
        elif bound is not None:
            x = limit(x, bound)
    return x


@op
def Shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    if dtypes.is_integer(x.dtype):
        return Shrink(x.cast(dtypes.FLOAT32), bias=bias, lambd=lambd).cast(x.dtype)
    return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))


@op
def Elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, maths.expm1(x) * alpha, x)


@op
def Selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return Elu(x, alpha=alpha) * gamma


@op
def Celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, maths.expm1(x / alpha) * alpha, x)


@op
def Sigmoid(x: Tensor) -> Tensor:
    return maths.sigmoid(x)


@op
def HardSigmoid(x: Tensor, *, alpha: float = as_attribute(0.2), beta: float = 0.5) -> Tensor:
    return functions.clamp(x * alpha + beta, 0, 1)


@op
def HardSwish(x: Tensor) -> Tensor:
    return x * HardSigmoid(x, alpha=1 / 6)


@op
def Swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * maths.sigmoid(x if alpha == 1 else x * alpha)


@op
def Softplus(x: Tensor) -> Tensor:
    return maths.softplus(x)


@op
def Softsign(x: Tensor) -> Tensor:
    return x / (functions.absolute(x) + 1)


@op
def Mish(x: Tensor) -> Tensor:
    return maths.mish(x)


@op
def Gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"approximate must be none or tanh: {approximate!r}")
    if dtypes.is_float(x.dtype) and dtypes.bits(x.dtype) < 32:
        # The constants would be rounded to the narrow type, to which the left tail is sensitive.
        return Gelu(x.cast(dtypes.FLOAT32), approximate=approximate).cast(x.dtype)
    if approximate == "none":
        return x * (maths.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its precision in the left tail.
    gain = 2 * math.sqrt(2 / math.pi)
    return x * maths.sigmoid(x * (x * x * (0.044715 * gain) + gain))


@op
def SwiGLU(a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(Swish(a, alpha=alpha), b)


@op
def GeGLU(a: Tensor, b: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(Gelu(a, approximate=approximate), b)


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    require_fit(
        gate.shape == value.shape,
        f"the gate's shape {shape_text(gate.shape)} is not the value's, {shape_text(value.shape)}",
    )
    return gate * value
