"""Ops that read an image at places given by another tensor: grids, offsets and boxes."""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.errors import require, require_fit
from wgonnx.kernels.conv import conv
from wgonnx.kernels.sampling import align_regions, pool_regions, sample
from wgonnx.model.limits import MAX_SAMPLING_RATIO
from wgonnx.ops.attributes import Dims, Ints
from wgonnx.ops.checks import per_channel, require_floats, require_shape
from wgonnx.ops.registry import op
from wgonnx.ops.windows import Window, kernel_of
from wgonnx.tensor import Tensor, checked, coordinates, dim, dtypes, sizes, stack
from wgonnx.tensor.dtypes import FLOAT32, INT32

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}


@op
def GridSample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    """Limits: integer images are sampled as float32, which is exact up to 2**24."""
    require(mode in _TAPS, f"unknown mode {mode!r}")
    mirror = "mirror at centres" if align_corners else "mirror at edges"
    paddings = {"zeros": "zeros", "border": "border", "reflection": mirror}
    require(padding_mode in paddings, f"unknown padding_mode {padding_mode!r}")
    require(x.rank >= 3, f"x needs at least 3 axes, but has {x.rank}")
    images, channels, *extent = x.shape
    require_fit(
        grid.rank == x.rank and grid.shape[0] == images and grid.shape[-1] == len(extent),
        f"the grid must have the shape [{images}, {'size, ' * len(extent)}{len(extent)}]",
    )
    require_fit(all(size > 0 for size in extent), "cannot sample an empty image")

    shape = grid.shape[1:-1]
    doubled = grid.cast(FLOAT32).reshape([images, dim.product(shape), len(extent)]).flip(2) + 1
    lengths = sizes(extent, INT32).cast(FLOAT32)
    points = (doubled * (lengths - 1) if align_corners else doubled * lengths - 1) * 0.5
    y = sample(
        x.cast(FLOAT32).move(1, -1), points, taps=_TAPS[mode], padding=paddings[padding_mode]
    )
    return y.cast(x.dtype).reshape([images, *shape, channels]).move(-1, 1)


@op
def AffineGrid(theta: Tensor, size: Dims, *, align_corners: int = 0) -> Tensor:
    require(len(size) in (4, 5), f"size needs 4 or 5 values, but has {len(size)}")
    images, _, *extent = size
    rank = len(extent)
    require_shape(theta, "theta", [images, rank, rank + 1])
    matrix = theta.widened().reshape([images, *[1] * rank, rank, rank + 1])
    grid = matrix.at(-1, rank)
    for column, counter in enumerate(reversed(coordinates([*extent, 1])[:-1])):
        length = extent[rank - 1 - column]
        if align_corners:
            position = counter.cast(grid.dtype) * 2 / dim.maximum(length - 1, 1) - 1
        else:
            position = (counter.cast(grid.dtype) * 2 + 1) / length - 1
        grid = grid + matrix.at(-1, column) * position
    return grid.cast(theta.dtype)


@op
def DeformConv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """Samples every tap of every window, and convolves the rows that this gives."""
    require_floats(x)
    kernel = kernel_of(w, x, kernel_shape)
    window = Window.over(x.shape[2:], kernel, strides=strides, pads=pads, dilations=dilations)
    images, channels, *extent = x.shape
    require_fit(channels == w.shape[1] * group, "the channels are not those of the weights")
    require(offset_group > 0 and channels % offset_group == 0, "offset_group must divide channels")
    rank, taps, places = len(kernel), dim.product(kernel), dim.product(window.counts)
    require_shape(offset, "offset", [images, offset_group * taps * rank, *window.counts])

    stacks, share = images * offset_group, channels // offset_group
    shifts = offset.cast(FLOAT32).reshape([stacks, taps, rank, places]).move(-1, 1)
    points = (shifts + _regular_taps(window)).reshape([stacks, places * taps, rank])
    patches = sample(x.reshape([stacks, share, *extent]).move(1, -1), points)
    if mask is not None:
        require_shape(mask, "mask", [images, offset_group * taps, *window.counts])
        gains = mask.reshape([stacks, taps, places]).swap(1, 2)
        patches = patches * gains.reshape([stacks, places * taps, 1])

    patches = patches.reshape([images, offset_group, places, taps, share]).permute([0, 1, 4, 2, 3])
    y = conv(
        patches.reshape([images, channels, places, taps]),
        w.reshape([*w.shape[:2], 1, taps]),
        strides=(1, 1),
        pads=[(0, 0)] * 2,
        dilations=(1, 1),
        groups=group,
    ).reshape([images, w.shape[0], *window.counts])
    return y if bias is None else y + per_channel(bias, y)


@op(since=16)
def RoiAlign(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    require(mode in ("avg", "max"), f"unknown mode {mode!r}")
    require(
        coordinate_transformation_mode in ("half_pixel", "output_half_pixel"),
        f"unknown coordinate_transformation_mode {coordinate_transformation_mode!r}",
    )
    too_many = f"sampling_ratio is {sampling_ratio:,}; the limit is {MAX_SAMPLING_RATIO}"
    require(sampling_ratio <= MAX_SAMPLING_RATIO, too_many)
    bins = (output_height, output_width)
    require_regions(x, rois, 4)
    _require_bins(bins)
    require_shape(batch_indices, "batch_indices", rois.shape[:1])
    aligned = coordinate_transformation_mode == "half_pixel"
    y = align_regions(
        x.move(1, -1),
        images_of_boxes(batch_indices, x),
        rois.cast(FLOAT32) * spatial_scale - (0.5 if aligned else 0.0),
        bins,
        samples=max(sampling_ratio, 0),
        largest=mode == "max",
        aligned=aligned,
    )
    return y.move(-1, 1)


@op(name="RoiAlign")
def first_roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    return RoiAlign(
        x,
        rois,
        batch_indices,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@op
def MaxRoiPool(
    x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Tensor:
    require_regions(x, rois, 5)
    _require_bins(pooled_shape)
    boxes = rois.slice(1, 1, 4).cast(FLOAT32) * spatial_scale
    images = images_of_boxes(rois.at(1, 0).cast(INT32), x)
    return pool_regions(x.move(1, -1), images, boxes, pooled_shape).move(-1, 1)


def _regular_taps(window: Window) -> Tensor:
    """Where a plain convolution would read: [place, tap, axis]."""
    rank, shape = len(window.kernel), [*window.counts, *window.kernel]
    counters = coordinates(shape)
    positions = [
        counters[axis] * window.strides[axis]
        + counters[rank + axis] * window.dilations[axis]
        - window.pads[axis][0]
        for axis in range(rank)
    ]
    stacked = stack([position.expand(shape) for position in positions], -1).cast(FLOAT32)
    return stacked.reshape([dim.product(window.counts), dim.product(window.kernel), rank])


def require_regions(x: Tensor, rois: Tensor, width: int) -> None:
    require(x.rank == 4 and dtypes.is_float(x.dtype), "x must be a float tensor with 4 axes")
    require_fit(x.shape[2] * x.shape[3] > 0, "cannot pool an empty image")
    require_fit(rois.rank == 2 and rois.shape[1] == width, f"rois must have the shape [n, {width}]")


def _require_bins(bins: Sequence[int]) -> None:
    require(len(bins) == 2 and min(bins) > 0, f"cannot pool to the shape {list(bins)}")


def images_of_boxes(indices: Tensor, x: Tensor) -> Tensor:
    valid = (indices >= 0) & (indices < x.shape[0])
    return checked(indices, valid, "a box names an image that is not in the batch").cast(INT32)
