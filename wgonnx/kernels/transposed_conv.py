"""Transposed convolution, as a plain one that never multiplies by the zeros between strides.

Output `i * stride + phase` depends only on the taps `phase`, `phase + stride` and so on. So each
phase is a short convolution of the input, and all of them are the features of a single one.
"""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.kernels.conv import conv
from wgonnx.tensor import Dim, Tensor, dim


def transposed_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    crops: Sequence[tuple[Dim, Dim]],
    groups: int,
) -> Tensor:
    """`w` is [channels, features / groups, ...]. A crop is the start and length of what is kept."""
    rank, share = len(strides), w.shape[1]
    gaps, pads = [], []
    for axis, (stride, gap, (start, count)) in enumerate(
        zip(strides, dilations, crops, strict=True), 2
    ):
        if stride > 1:
            w, gap = _dilated(w, axis, gap), 1
        reach = (dim.ceil_div(w.shape[axis], stride) - 1) * gap
        before = reach - start // stride
        after = dim.ceil_div(start + count, stride) - x.shape[axis]
        skipped = dim.maximum(-before, 0)
        x = x.slice(axis, skipped, x.shape[axis] - skipped + dim.minimum(after, 0))
        pads.append((dim.maximum(before, 0), dim.maximum(after, 0)))
        gaps.append(gap)

    filters = _by_phase(w, strides, groups)
    y = conv(x, filters, strides=[1] * rank, pads=pads, dilations=gaps, groups=groups).move(1, -1)
    batch, *places, _ = y.shape
    y = y.reshape([batch, *places, groups, *strides, share])
    if bias is not None:
        y = y + bias.reshape([groups, *[1] * rank, share])

    interleaved = (n for axis in range(rank) for n in (1 + axis, 2 + rank + axis))
    lengths = [count * stride for count, stride in zip(places, strides, strict=True)]
    y = y.permute([0, *interleaved, 1 + rank, -1]).reshape([batch, *lengths, groups * share])
    for axis, (stride, (start, count)) in enumerate(zip(strides, crops, strict=True), 1):
        y = y.slice(axis, start % stride, count)
    return y.move(-1, 1)


def _dilated(w: Tensor, axis: int, gap: int) -> Tensor:
    shape = [*w.shape[:axis], w.shape[axis] * gap, *w.shape[axis + 1 :]]
    spread = w.unsqueeze(axis + 1).pad_to(axis + 1, gap).reshape(shape)
    return spread.slice(axis, 0, shape[axis] - gap + 1)


def _by_phase(w: Tensor, strides: Sequence[int], groups: int) -> Tensor:
    """Filters for `conv`, whose features run over groups, then phases, then those of `w`."""
    channels, share = w.shape[0] // groups, w.shape[1]
    taps = [dim.ceil_div(size, stride) for size, stride in zip(w.shape[2:], strides, strict=True)]
    split: list[Dim] = [groups, channels, share]
    for axis, (count, stride) in enumerate(zip(taps, strides, strict=True), 2):
        w = w.pad_to(axis, count * stride)
        split += [count, stride]
    w = w.reshape(split)
    tap_axes, phase_axes = range(3, w.rank, 2), range(4, w.rank, 2)
    for axis in tap_axes:
        w = w.flip(axis)
    features = groups * dim.product(strides) * share
    return w.permute([0, *phase_axes, 2, 1, *tap_axes]).reshape([features, channels, *taps])
