"""Ops that cut a tensor up, repeat it, frame it or shuffle its blocks. All are views."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.ops.attributes import Dims, Ints
from wgonnx.ops.checks import distinct_axes
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, arange, checked, constant, coordinates, dim, dtypes, where
from wgonnx.tensor.functions import absolute, clamp
from wgonnx.tensor.maths import remainder
from wgonnx.text import shape_text


@op(moves_strings="first")
def Split(
    x: Tensor,
    split: Dims | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    size = x.shape[x.axis(axis)]
    require(num_outputs in (None, outputs), f"num_outputs is {num_outputs}, but it lists {outputs}")
    if not split:
        part = dim.ceil_div(size, outputs)
        split = (*[part] * (outputs - 1), size - part * (outputs - 1))
    require(len(split) == outputs, f"got {len(split)} sizes for {outputs} outputs")
    return tuple(x.split(axis, split))


@op(moves_strings="first")
def Tile(x: Tensor, repeats: Dims) -> Tensor:
    require(len(repeats) == x.rank, f"got {len(repeats)} repeats for shape {shape_text(x.shape)}")
    require_fit(all(times >= 0 for times in repeats), "a number of repeats is negative")
    for axis, times in enumerate(repeats):
        ahead, size, behind = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = x.unsqueeze(axis).expand([*ahead, times, size, *behind])
        x = copies.reshape([*ahead, times * size, *behind])
    return x


@op
def Pad(
    x: Tensor,
    pads: Dims,
    constant_value: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Tensor:
    require(mode in ("constant", "edge", "reflect", "wrap"), f"there is no mode {mode!r}")
    padded = distinct_axes(x, axes)
    require(len(pads) == 2 * len(padded), f"got {len(pads)} pads for {len(padded)} axes")
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for position, axis in enumerate(padded):
        widths[axis] = pads[position], pads[len(padded) + position]
    if mode == "constant":
        if constant_value is None or constant_value.size == 0:
            constant_value = constant("" if x.dtype == dtypes.STRING else value, x.dtype)
        return x.pad(widths, constant_value)
    x = x.pad([(dim.minimum(before, 0), dim.minimum(after, 0)) for before, after in widths])
    for axis, (before, after) in enumerate(widths):
        x = _continued(x, axis, dim.maximum(before, 0), dim.maximum(after, 0), mode)
    return x


def _continued(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """`x` with an axis made longer by its own elements."""
    if dim.same(before + after, 0):
        return x
    size = x.shape[axis]
    require_fit(size > 0 or before + after == 0, f"{mode} mode cannot pad an empty axis")
    position = arange(before + size + after) - before
    if mode == "edge" or dim.same(size, 1):
        return x.take(axis, clamp(position, 0, size - 1))
    if mode == "wrap":
        return x.take(axis, remainder(position + dim.ceil_div(before, size) * size, size))
    last = size - 1
    phase = remainder(absolute(position), dim.maximum(2 * last, 1))
    return x.take(axis, last - absolute(phase - last))


@op
def CenterCropPad(x: Tensor, shape: Dims, *, axes: Ints | None = None) -> Tensor:
    changed = distinct_axes(x, axes)
    require(len(shape) == len(changed), f"got {len(shape)} sizes for {len(changed)} axes")
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, size in zip(changed, shape, strict=True):
        growth = size - x.shape[axis]
        before = dim.maximum(growth, 0) // 2 - dim.maximum(-growth, 0) // 2
        widths[axis] = before, growth - before
    return x.pad(widths)


@op
def DepthToSpace(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    area = blocksize**2
    require_fit(depth % area == 0, f"{depth} channels do not make blocks of {area}")
    if mode == "DCR":
        blocks = x.reshape([batch, blocksize, blocksize, depth // area, height, width]).move(3, 1)
    else:
        blocks = x.reshape([batch, depth // area, blocksize, blocksize, height, width])
    shape = [batch, depth // area, height * blocksize, width * blocksize]
    return blocks.permute([0, 1, 4, 2, 5, 3]).reshape(shape)


@op
def SpaceToDepth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    require_fit(
        height % blocksize == 0 and width % blocksize == 0,
        f"an image of {height} by {width} does not divide into blocks of {blocksize}",
    )
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, depth, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.permute(order).reshape([batch, depth * blocksize**2, rows, columns])


def _require_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require(x.rank == 4, f"it takes a tensor of 4 axes, not {x.rank}")
    require(blocksize > 0, f"blocksize must be positive, not {blocksize}")
    require(mode in ("DCR", "CRD"), f"there is no mode {mode!r}")


@op
def ReverseSequence(
    x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require(x.rank >= 2, f"it takes a tensor of at least 2 axes, not {x.rank}")
    require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis must be 0 and 1")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    require_fit(
        sequence_lens.rank == 1 and sequence_lens.size == batch,
        f"got lengths of shape {shape_text(sequence_lens.shape)} for a batch of {batch}",
    )
    valid = (sequence_lens >= 0) & (sequence_lens <= steps)
    fault = f"a sequence length is negative, or more than the {steps} steps that there are"
    grid = coordinates(x.shape)
    lengths = checked(where(valid, sequence_lens, 0), valid, fault).cast(dtypes.INT32)
    lengths, time = lengths.reshape(grid[batch_axis].shape), grid[time_axis]
    grid[time_axis] = where(time < lengths, lengths - 1 - time, time)
    return x.pick(*grid)
