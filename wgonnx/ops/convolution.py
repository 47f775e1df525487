"""Convolution."""

from __future__ import annotations

from wgonnx.kernels.conv import conv
from wgonnx.ops.checks import per_channel
from wgonnx.ops.registry import Ints, op
from wgonnx.ops.windows import Window, kernel_of
from wgonnx.tensor import Tensor


@op
def Conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    kernel = kernel_of(w, x, kernel_shape)
    window = Window.over(
        x.shape[2:], kernel, auto_pad=auto_pad, strides=strides, pads=pads, dilations=dilations
    )
    y = conv(
        x, w, strides=window.strides, pads=window.pads, dilations=window.dilations, groups=group
    )
    return y if bias is None else y + per_channel(bias, y)
