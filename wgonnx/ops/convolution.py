"""Convolution."""

from __future__ import annotations

from wgonnx.errors import require
from wgonnx.kernels.conv import conv
from wgonnx.ops.registry import Ints, op
from wgonnx.ops.windows import Window
from wgonnx.tensor import Tensor, dim


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """A vector with an entry for each channel of `x`, shaped to broadcast along the others."""
    fits = values.rank == 1 and x.rank > 1 and values.shape[0] == x.shape[1]
    require(fits, f"{dim.show(values.shape)} is not one value per channel of {dim.show(x.shape)}")
    return values.reshape([x.shape[1], *[1] * (x.rank - 2)])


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
    require(x.rank == w.rank, "the input and the weights must have one rank")
    kernel = tuple(map(int, w.shape[2:]))
    require(not kernel_shape or kernel_shape == kernel, "kernel_shape is not that of the weights")
    window = Window.over(
        x.shape[2:], kernel, auto_pad=auto_pad, strides=strides, pads=pads, dilations=dilations
    )
    y = conv(
        x, w, strides=window.strides, pads=window.pads, dilations=window.dilations, groups=group
    )
    return y if bias is None else y + per_channel(bias, y)
