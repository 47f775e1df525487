"""What ONNX Runtime's optimiser fuses in a UNet or a VAE. Images have their channels last."""

from __future__ import annotations

from typing import Any

from wgonnx.errors import require, require_fit
from wgonnx.ops import activations
from wgonnx.ops.checks import require_floats, require_rank, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.normalisation import GroupNormalization
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor
from wgonnx.text import shape_text


@op(domain=DOMAIN)
def GroupNorm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    require_floats(x, gamma, beta)
    require_rank(x, "X", 4)
    require(activation in (0, 1), f"activation must be 0 for none or 1 for SiLU, not {activation}")
    planes = x.move(-1, 1) if channels_last else x
    require_shape(gamma, "gamma", planes.shape[1:2])
    require_shape(beta, "beta", planes.shape[1:2])
    y = GroupNormalization(
        planes.cast(gamma.dtype), gamma, beta, num_groups=groups, epsilon=epsilon
    )
    y = (activations.Swish(y) if activation else y).cast(x.dtype)
    return y.move(1, -1) if channels_last else y


@op(domain=DOMAIN, attributes=attributes_of(GroupNorm))
def SkipGroupNorm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 1,
    **norm: Any,
) -> tuple[Tensor, Tensor]:
    require_rank(x, "X", 4)
    images, channels = x.shape[0], x.shape[-1 if channels_last else 1]
    pixel = [1, 1, channels] if channels_last else [channels, 1, 1]
    if skip.rank == 2:
        require_shape(skip, "skip", [images, channels])
        skip = skip.reshape([images, *pixel])
    require_rank(skip, "skip", 4)
    summed = x + skip.expand(x.shape)
    if bias is not None:
        require_shape(bias, "bias", [channels])
        summed += bias.reshape(pixel)
    return GroupNorm(summed, gamma, beta, channels_last=channels_last, **norm), summed


@op(domain=DOMAIN)
def BiasSplitGelu(x: Tensor, bias: Tensor) -> Tensor:
    biased = _biased(x, bias)
    require_fit(x.shape[2] % 2 == 0, f"cannot halve the last axis of {shape_text(x.shape)}")
    value, gate = biased.split(2, [x.shape[2] // 2] * 2)
    return value * activations.Gelu(gate)


@op(domain=DOMAIN)
def BiasAdd(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    require_shape(skip, "skip", x.shape)
    return _biased(x, bias) + skip


def _biased(x: Tensor, bias: Tensor) -> Tensor:
    require_floats(x)
    require_rank(x, "X", 3)
    require_shape(bias, "bias", x.shape[2:])
    return x + bias
