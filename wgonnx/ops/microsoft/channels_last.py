"""Convolutions and pools of images that ONNX Runtime's optimisers have turned channels-last."""

from __future__ import annotations

from typing import Any

from wgonnx.errors import require
from wgonnx.ops import integer_products
from wgonnx.ops.convolution import Conv
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.microsoft.fused import FusedConv
from wgonnx.ops.pooling import MaxPool
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor


@op(domain=DOMAIN, attributes=attributes_of(Conv))
def NhwcConv(x: Tensor, w: Tensor, bias: Tensor | None = None, **window: Any) -> Tensor:
    """The weights have their channels last too, which the operator's own text does not say."""
    return Conv(_planes(x), _planes(w), bias, **window).move(1, -1)


@op(domain=DOMAIN, attributes=attributes_of(FusedConv) | attributes_of(Conv))
def NhwcFusedConv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, residual: Tensor | None = None, **fused: Any
) -> Tensor:
    residual = None if residual is None else _planes(residual)
    return FusedConv(_planes(x), w, bias, residual, **fused).move(1, -1)


@op(domain=DOMAIN, attributes=attributes_of(Conv))
def QLinearConv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Tensor:
    others = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias
    y = integer_products.QLinearConv(_planes(x) if channels_last else x, *others, **window)
    return y.move(1, -1) if channels_last else y


@op(domain=DOMAIN, attributes=attributes_of(MaxPool))
def NhwcMaxPool(x: Tensor, **window: Any) -> Tensor:
    return MaxPool(_planes(x), **window)[0].move(1, -1)


def _planes(x: Tensor) -> Tensor:
    require(x.rank >= 3, f"images and weights need at least 3 axes, but one has {x.rank}")
    return x.move(-1, 1)
