"""The fused float ops that ONNX Runtime's optimiser writes. We take them apart and fuse anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wgonnx.errors import UnsupportedError, require, require_fit
from wgonnx.kernels.matmul import matmul
from wgonnx.ops import activations, withdrawn
from wgonnx.ops.checks import require_floats, require_shape, scalar
from wgonnx.ops.convolution import Conv
from wgonnx.ops.matrices import Gemm
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.normalisation import flat_softmax
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor, dim, functions, maths
from wgonnx.tensor.dtypes import FLOAT32

# Each activation, and the attributes that its parameters stand for.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (activations.Clip, ("min", "max")),
    "Elu": (activations.Elu, ("alpha",)),
    "HardSigmoid": (activations.HardSigmoid, ("alpha", "beta")),
    "HardSwish": (activations.HardSwish, ()),
    "LeakyRelu": (activations.LeakyRelu, ("alpha",)),
    "ParametricSoftplus": (withdrawn.ParametricSoftplus, ("alpha", "beta")),
    "Relu": (activations.Relu, ()),
    "ScaledTanh": (withdrawn.ScaledTanh, ("alpha", "beta")),
    "Selu": (activations.Selu, ("alpha", "gamma")),
    "Sigmoid": (activations.Sigmoid, ()),
    "Softplus": (activations.Softplus, ()),
    "Softsign": (activations.Softsign, ()),
    "Tanh": (maths.tanh, ()),
    "ThresholdedRelu": (activations.ThresholdedRelu, ("alpha",)),
}


def _activation(name: str) -> tuple[Callable[..., Tensor], tuple[str, ...]]:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"wgonnx does not have the fused activation {name!r}")
    return _ACTIVATIONS[name]


@op(domain=DOMAIN)
def Gelu(x: Tensor) -> Tensor:
    return activations.Gelu(x)


@op(domain=DOMAIN)
def BiasGelu(x: Tensor, bias: Tensor) -> Tensor:
    return activations.Gelu(x + bias)


@op(domain=DOMAIN)
def FastGelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.Gelu(x if bias is None else x + bias, approximate="tanh")


@op(domain=DOMAIN)
def GemmFastGelu(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return FastGelu(matmul(x, w), bias)


@op(domain=DOMAIN)
def BiasSoftmax(x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1) -> Tensor:
    """The rows of the bias repeat one by one if the broadcast is inner, and else all together."""
    axis = x.axis(axis)
    rows, width = dim.product(x.shape[:axis]), dim.product(x.shape[axis:])
    if x.size == 0:
        return x
    own = bias.size // width
    fits = own > 0 and own * width == bias.size and rows % own == 0
    require_fit(fits, f"a bias of {bias.size} values does not fit {rows} rows of {width}")
    groups = [own, rows // own, width] if is_inner_broadcast else [rows // own, own, width]
    repeated = bias.reshape([own, width]).unsqueeze(1 if is_inner_broadcast else 0).expand(groups)
    return flat_softmax(x + repeated.reshape(x.shape), axis=axis)


@op(domain=DOMAIN)
def QuickGelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.Swish(x, alpha=alpha)


@op(domain=DOMAIN)
def ScaledSiLU(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    require_floats(x, scale)
    gain = alpha if scale is None else scalar(scale, "scale").cast(FLOAT32)
    return activations.Swish((x.cast(FLOAT32) * gain).cast(x.dtype))


@op(domain=DOMAIN)
def SwiGLU(
    gate: Tensor,
    up: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    limit: float = 0.0,
    round_activation: int = 0,
) -> Tensor:
    require_floats(gate, up)
    if up is None:
        require(gate.rank > 0, "a gate without up needs an axis to halve")
        gate, up = gate.split(-1, [gate.shape[-1] // 2] * 2)
    require_shape(up, "up", gate.shape)
    opening, value = gate.cast(FLOAT32), up.cast(FLOAT32)
    if limit > 0:
        opening, value = functions.minimum(opening, limit), functions.clamp(value, -limit, limit)
    opening = activations.Swish(opening, alpha=activation_alpha)
    opening = opening.cast(gate.dtype).cast(FLOAT32) if round_activation else opening
    return (opening * (value + activation_beta)).cast(gate.dtype)


@op(domain=DOMAIN)
@op(name="TransposeMatMul", domain=DOMAIN)
def FusedMatMul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = matmul(_transposed(a, transA, transBatchA), _transposed(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


def _transposed(x: Tensor, matrix: int, batch: int) -> Tensor:
    if x.rank < 2:
        return x
    x = x.move(0, -2) if batch else x
    return x.swap(-1, -2) if matrix else x


@op(domain=DOMAIN, attributes=attributes_of(Gemm))
def FusedGemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **gemm: Any,
) -> Tensor:
    function, names = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: given[name] for name in names if given.get(name) is not None}
    return function(Gemm(a, b, c, **gemm), **parameters)


@op(domain=DOMAIN, attributes=attributes_of(Conv))
def FusedConv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    function, names = _activation(activation)
    y = Conv(x, w, bias, **window)
    parameters = dict(zip(names, activation_params, strict=False))
    return function(y if residual is None else y + residual, **parameters)
