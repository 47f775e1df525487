"""Convolution, and its reverse: ConvTranspose and Col2Im spread each element over a patch."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.conv import conv
from wgonnx.kernels.taps import filter_axis
from wgonnx.kernels.transposed_conv import transposed_conv
from wgonnx.ops.attributes import Dims, Ints
from wgonnx.ops.checks import per_channel
from wgonnx.ops.registry import op
from wgonnx.ops.windows import Window, any_image, kernel_of
from wgonnx.tensor import Dim, Tensor, coordinates, dim, where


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


@op
def ConvTranspose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    kernel = kernel_of(w, x, kernel_shape)
    window = Window.over(
        any_image(x), kernel, auto_pad=auto_pad, strides=strides, pads=pads, dilations=dilations
    )
    require(group > 0 and w.shape[0] % group == 0, f"the channels do not form {group} groups")
    require_fit(x.shape[1] == w.shape[0], f"the input has {x.shape[1]} channels, not {w.shape[0]}")
    features = w.shape[1] * group
    require(bias is None or bias.shape == (features,), f"the bias must have {features} values")
    rank = len(kernel)
    extras = output_padding or (0,) * rank
    require(len(extras) == rank and min(extras) >= 0, f"output_padding must be {rank} sizes")
    require(len(output_shape or extras) in (rank, x.rank), f"output_shape must be {rank} sizes")

    crops: list[tuple[Dim, Dim]] = []
    for axis, size in enumerate(x.shape[2:]):
        whole = window.covered(axis, size) + extras[axis]
        if output_shape or auto_pad.startswith("SAME"):
            count = output_shape[axis - rank] if output_shape else size * window.strides[axis]
            excess = dim.maximum(whole - count, 0)
            before = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
        else:
            before, after = window.pads[axis]
            count = whole - before - after
        require_fit(size > 0 and count > 0, f"an axis of size {size} would get the size {count}")
        crops.append((before, count))
    return transposed_conv(
        x, w, bias, strides=window.strides, dilations=window.dilations, crops=crops, groups=group
    )


@op
def Col2Im(
    x: Tensor,
    image_shape: Dims,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    require(x.rank == 3, f"the input needs 3 axes, but has {x.rank}")
    window = Window.over(image_shape, block_shape, strides=strides, pads=pads, dilations=dilations)
    taps, blocks = dim.product(block_shape), dim.product(window.counts)
    require_fit(x.shape[1] % taps == 0, f"{x.shape[1]} rows are no whole blocks of {taps}")
    require_fit(x.shape[2] == blocks, f"the image has {blocks} blocks, but got {x.shape[2]}")

    rank = len(block_shape)
    y = x.reshape([x.shape[0], x.shape[1] // taps, *block_shape, *window.counts])
    y = y.permute([0, 1, *(2 + axis + half for axis in range(rank) for half in (0, rank))])
    y = y.reshape([*y.shape[:2], *(k * n for k, n in zip(block_shape, window.counts, strict=True))])
    for axis, size in enumerate(image_shape):
        with_zero = y.pad_to(2 + axis, y.shape[2 + axis] + 1)
        y = filter_axis(with_zero, 2 + axis, _contributors(window, axis, size))
    return y


def _contributors(window: Window, axis: int, size: Dim) -> Tensor:
    """For each pixel, `tap * blocks + block` of the blocks that cover it, or else one too many."""
    taps, blocks = window.kernel[axis], window.counts[axis]
    stride, gap = window.strides[axis], window.dilations[axis]
    pixel, back = coordinates([size, dim.ceil_div(window.covered(axis, 1), stride)])
    padded = pixel + window.pads[axis][0]
    block = padded / stride - back
    offset = padded - block * stride
    tap = offset / gap
    covers = (block >= 0) & (block < blocks) & (tap < taps) & offset.equal(tap * gap)
    return where(covers, tap * blocks + block, taps * blocks)
