"""Ops that keep some of their input, so that the size of their result depends on data."""

from __future__ import annotations

from wgonnx.errors import require
from wgonnx.kernels.reduce import reduce
from wgonnx.kernels.scan import find_true, tally, true_places
from wgonnx.kernels.sort import LAST_KEY, along_rows, argsort, sort_keys
from wgonnx.kernels.suppress import suppress
from wgonnx.model import MAX_ELEMENTS
from wgonnx.ops.checks import require_floats, require_shape
from wgonnx.ops.registry import op
from wgonnx.ops.string_views import moved
from wgonnx.tensor import (
    Shape,
    Tensor,
    arange,
    checked,
    concat,
    constant,
    coordinates,
    dim,
    full,
    resolver,
    stack,
    views,
    where,
)
from wgonnx.tensor.dtypes import BOOL, FLOAT32, INT64, STRING, UINT32
from wgonnx.tensor.functions import clamp, maximum, minimum
from wgonnx.tensor.maths import remainder


@op
def NonZero(x: Tensor) -> Tensor:
    source = views.under(x, views.Mapping)
    if source.constant and source.elements is not None and source.elements.all():
        places = arange(x.size)  # How older exporters count up to a size.
    else:
        places, _ = find_true(~x.equal(constant("", STRING)) if x.dtype == STRING else x.cast(BOOL))
    if x.rank == 0:
        return full([0, places.size], 0, INT64)
    return stack(_unravelled(places, x.shape), 0).cast(INT64)


def _unravelled(places: Tensor, shape: Shape) -> list[Tensor]:
    """The coordinates of flat positions."""
    found = []
    for size in reversed(shape[1:]):
        divisor = dim.maximum(size, 1)
        found.append(remainder(places, divisor))
        places = places / divisor
    return [places, *reversed(found)]


@op(lazy_strings=True)
def Compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require(condition.rank == 1, f"the condition must have one axis, not {condition.rank}")
    if axis is None:
        x, axis = x.flatten(), 0
    length = dim.minimum(x.shape[x.axis(axis)], condition.size)
    places, _ = find_true(condition.slice(0, 0, length).cast(BOOL))
    return moved(lambda table: table.take(axis, places), x)


@op
def NonMaxSuppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    require_floats(boxes, iou_threshold)
    require(scores.rank == 3, "the scores must have the shape [batch, classes, boxes]")
    batch, classes, count = scores.shape
    require_shape(boxes, "the boxes of these scores", [batch, count, 4])
    if max_output_boxes_per_class is None or dim.same(scores.size, 0):
        return full([0, 3], 0, INT64)
    limit = clamp(max_output_boxes_per_class.reshape([]), 0, MAX_ELEMENTS).cast(UINT32)
    overlap = constant(0, FLOAT32) if iou_threshold is None else iou_threshold.reshape([])
    overlap = checked(overlap, (overlap >= 0) & (overlap <= 1), "iou_threshold is not in [0, 1]")

    ranked = _ranked(scores.reshape([batch * classes, count]), score_threshold)
    if dim.same(ranked.size, 0):
        return full([0, 3], 0, INT64)
    row, _, side = coordinates([*ranked.shape, 4])
    corners = _corners(boxes, centred=bool(center_point_box))
    contenders = corners.pick(row / classes, maximum(ranked, 0).unsqueeze(2), side)
    kept, counts = suppress(contenders, ranked >= 0, overlap, limit)

    is_filled = arange(ranked.shape[1]) < counts.unsqueeze(1)
    places, (chosen,) = find_true(is_filled, along_rows(ranked, kept))
    image, label, _ = _unravelled(places, (batch, classes, ranked.shape[1]))
    return stack([image, label, chosen.flatten().take(0, places)], 1).cast(INT64)


def _ranked(scores: Tensor, threshold: Tensor | None) -> Tensor:
    """For each row, the places of the scores above the threshold, best first, and then -1."""
    if threshold is None:
        return argsort(sort_keys(scores, descending=True))
    # Few pass as a rule, so it pays to wait for their number, and sort no more than those.
    counted = tally(scores > threshold.reshape([]))
    longest = reduce(counted.at(1, scores.shape[1] - 1), maximum, [0])
    most, (counted,) = resolver().count(longest, counted)
    places = true_places(counted, most)
    keys = sort_keys(along_rows(scores, maximum(places, 0)), descending=True)
    return along_rows(places, argsort(where((places >= 0).unsqueeze(2), keys, LAST_KEY)))


def _corners(boxes: Tensor, *, centred: bool) -> Tensor:
    """Each box as its low corner and then its high one."""
    first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2, 2)
    if centred:
        return concat([first - second * 0.5, first + second * 0.5], 2)
    return concat([minimum(first, second), maximum(first, second)], 2)
