"""Reading images at places that depend on data: single points, and the bins of boxes.

Images come with their channels last, and so do the results.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from wgonnx.kernels.taps import fold_taps
from wgonnx.tensor import Dim, Out, Primitive, Target, Tensor, dim, dtypes, functions, launch

BIN_PIXELS = 8192
"""An invocation takes about so many pixels of a bin, where the box lies within the image."""
MAX_BIN_PIXELS = 50_000
"""The most pixels that one bin may cover. More would pass old lavapipe's loop budget."""


def sample(x: Tensor, points: Tensor, *, taps: int = 2, padding: str = "zeros") -> Tensor:
    """[image, *extent, channel] at [image, point, axis], in pixels, gives [image, point, channel].

    taps: neighbours along each axis, so 1 for the nearest, 2 for linear and 4 for cubic.
    padding: 'zeros', 'border', 'mirror at centres' or 'mirror at edges'.
    """
    images, count, channels = x.shape[0], points.shape[1], x.shape[-1]
    quads = dim.ceil_div(channels, 4)
    return launch(
        "spatial/sample.wgsl",
        items=images * count * quads,
        reread=["x"],
        work=images * count * channels * taps ** (x.rank - 2),
        x=x,
        points=points,
        y=Out([images, count, channels], x.dtype),
        extent=x.shape[1:-1],
        count=count,
        quads=quads,
        taps=taps,
        padding=padding,
    )


def crop_regions(
    x: Tensor, images: Tensor, boxes: Tensor, size: Sequence[Dim], *, nearest: bool, outside: float
) -> Tensor:
    """Box n is (y1, x1, y2, x2) in `x[images[n]]`, from 0 to 1. Returns [box, *size, channel]."""
    _, height, width, channels = x.shape
    (rows, columns), quads = size, dim.ceil_div(channels, 4)
    return launch(
        "spatial/crop.wgsl",
        items=boxes.shape[0] * rows * columns * quads,
        reread=["x"],
        x=x,
        images=images,
        boxes=boxes,
        y=Out([boxes.shape[0], rows, columns, channels], x.dtype),
        nearest=nearest,
        outside=outside,
        height=height,
        width=width,
        rows=rows,
        columns=columns,
        quads=quads,
    )


def align_regions(
    x: Tensor,
    images: Tensor,
    boxes: Tensor,
    bins: Sequence[Dim],
    *,
    samples: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    """Bilinear samples in each bin: `samples` along each side, or with 0 about one per pixel."""
    options = {"samples": samples, "aligned": aligned}
    return _fold_bins("spatial/roi_align.wgsl", x, images, boxes, bins, largest=largest, **options)


def pool_regions(x: Tensor, images: Tensor, boxes: Tensor, bins: Sequence[Dim]) -> Tensor:
    """The largest whole pixel in each bin."""
    return _fold_bins("spatial/roi_pool.wgsl", x, images, boxes, bins, largest=True)


def _fold_bins(
    template: str,
    x: Tensor,
    images: Tensor,
    boxes: Tensor,
    bins: Sequence[Dim],
    **options: Hashable,
) -> Tensor:
    """Box n is (x1, y1, x2, y2) in `x[images[n]]`. Returns [box, *bins, channel]."""
    shape = [boxes.shape[0], *bins, x.shape[-1]]
    image = x.cast(dtypes.FLOAT32) if x.dtype == dtypes.FLOAT64 else x
    y = binned(
        shape, image.dtype, image, images, boxes, template=template, bins=(*bins,), **options
    )
    return y.cast(x.dtype)


@Primitive
def binned(
    target: Target,
    x: Tensor,
    images: Tensor,
    boxes: Tensor,
    *,
    template: str,
    bins: Sequence[Dim],
    largest: bool,
    **options: Hashable,
) -> Tensor:
    _, height, width, channels = x.shape
    (rows, columns), regions = bins, boxes.shape[0]
    pixels = dim.ceil_div(height, rows) * dim.ceil_div(width, columns)
    shares = 1 if pixels <= BIN_PIXELS else dim.ceil_div(pixels, BIN_PIXELS)
    reach = (height + 8) * (width + 8)
    if target.caps_loops and not options.get("samples") and reach > MAX_BIN_PIXELS:
        shares = dim.maximum(shares, dim.ceil_div(reach, MAX_BIN_PIXELS))
    quads = dim.ceil_div(channels, 4)
    partial = launch(
        template,
        items=regions * rows * columns * shares * quads,
        reread=["x"],
        work=regions * height * width * channels,
        x=x,
        images=images,
        boxes=boxes,
        y=Out([regions, rows, columns, shares, channels], x.dtype),
        start=dtypes.limits(dtypes.FLOAT32)[0] if largest else 0.0,
        largest=largest,
        height=height,
        width=width,
        rows=rows,
        columns=columns,
        shares=shares,
        quads=quads,
        **options,
    )
    return fold_taps(partial, functions.maximum if largest else functions.add, [3])
