"""Reads a view of weights piece by piece, so that the host never holds much of a large one.

A piece is a box: a range along each axis. Each view knows which box of its source it needs for
one of its own, so a transposed or packed weight fetches just that from the file.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wgonnx.model import Weight
from wgonnx.tensor import Tensor, views
from wgonnx.tensor.core import postorder
from wgonnx.tensor.joins import Concat, Pad
from wgonnx.tensor.leaves import Constant

Box: TypeAlias = Sequence[range]

PIECE_BYTES = 8 << 20
MIN_READ_BYTES = 256
"""Rather than ask the system for less than this, read whole rows and drop what is not wanted."""
READS_PER_WRITE = 5
"""A small write to the device costs about as much as so many small reads of a file."""
WHOLE_WORDS = 16
"""So many elements fill whole words, even at two bits each."""
MAX_VIEWS = 64
"""Boxes are fetched by recursion, so a weight under more views than this is read whole."""


def arranged(tensor: Tensor) -> NDArray[Any]:
    """All the elements of a view of weights."""
    if tensor.elements is not None:
        return tensor.elements
    arrays: dict[Tensor, NDArray[Any]] = {}
    order = postorder([tensor])
    last_reader = {source: x for x in order for source in x.sources}
    for x in order:
        if x.elements is not None:
            arrays[x] = x.elements
        elif isinstance(x, Constant):
            arrays[x] = x.weight.read()
        else:
            assert isinstance(x, views.View)
            arrays[x] = x.arrange(*(arrays[source] for source in x.sources))
        for source in x.sources:
            if last_reader[source] is x:
                arrays.pop(source, None)
    return arrays[tensor]


def pieces(tensor: Tensor) -> Iterator[tuple[int, NDArray[Any]]]:
    """A view's elements as vectors, each with its offset. Packed, each begins on a whole word."""
    tensor = views.under(tensor, views.Stored, views.Reshape)
    shape, limit = _shape(tensor), PIECE_BYTES // tensor.dtype.itemsize
    if tensor.size <= limit or _depth(tensor) > MAX_VIEWS:
        yield 0, arranged(tensor).reshape(-1)
        return
    axis = _along_file(tensor)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    aligned = inner % WHOLE_WORDS == 0 and outer * inner <= limit
    if aligned and outer * READS_PER_WRITE < shape[axis]:
        yield from _in_file_order(tensor, axis, limit // (outer * inner))
    else:
        yield from _in_own_order(tensor, limit)


def _depth(tensor: Tensor) -> int:
    depths: dict[Tensor, int] = {}
    for x in postorder([tensor]):
        depths[x] = 1 + max((depths[source] for source in x.sources), default=0)
    return depths[tensor]


def _in_file_order(x: Tensor, axis: int, step: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Reads whole rows of the file, and scatters them."""
    shape = _shape(x)
    inner, box = math.prod(shape[axis + 1 :]), [*map(range, shape)]
    for start in range(0, shape[axis], step):
        box[axis] = range(start, min(start + step, shape[axis]))
        for number, run in enumerate(_part(x, box).reshape(-1, len(box[axis]) * inner)):
            yield (number * shape[axis] + start) * inner, np.ascontiguousarray(run)


def _in_own_order(x: Tensor, limit: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Gathers from all over the file."""
    done, rest = 0, np.empty(0, x.dtype)
    for box in _boxes(_shape(x), limit):
        piece = _part(x, box).reshape(-1)
        if rest.size:
            piece = np.concatenate([rest, piece])
        piece, rest = np.split(piece, [piece.size - piece.size % WHOLE_WORDS])
        yield done, piece
        done += piece.size
    yield done, rest


def _along_file(x: Tensor) -> int:
    """The axis that goes from row to row of the stored weight. Only speed depends on it."""
    if not x.sources:
        return 0
    axis = _along_file(x.sources[0])
    if isinstance(x, views.Strided):
        return next((n for n, (along, step) in enumerate(x.walks) if step and along == axis), 0)
    if isinstance(x, views.Reshape):
        runs = views.matching_runs(x.shape, x.source.shape)
        axis = next(mine.start for mine, theirs in reversed(runs) if theirs.start <= axis)
    return max(0, min(axis, x.rank - 1))


def _boxes(shape: Sequence[int], limit: int) -> Iterator[Box]:
    """Boxes of at most `limit` elements that follow one another in memory."""
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            cut = range(start, min(start + step, shape[axis]))
            yield [*(range(i, i + 1) for i in outer), cut, *map(range, shape[axis + 1 :])]


def _part(x: Tensor, box: Box) -> NDArray[Any]:
    if x.elements is None and list(map(len, box)) != _shape(x):
        match x:
            case Constant():
                return _stored_part(x.weight, box)
            case views.Stored() | views.Halved():
                return x.arrange(_part(x.source, box))
            case views.Words():
                *outer, words = box
                return x.arrange(_part(x.source, [*outer, range(4 * words.start, 4 * words.stop)]))
            case views.Strided():
                return _strided_part(x, box)
            case views.Reshape():
                return _reshaped_part(x, box)
            case Pad() | Concat():
                return _joined_part(x, box)
    return _cropped(arranged(x), box)


def _stored_part(weight: Weight, box: Box) -> NDArray[Any]:
    rows, inner = box[0], [*map(range, weight.shape[1:])]
    if list(box[1:]) == inner:
        return weight.rows(rows.start, rows.stop)
    row, cell = math.prod(weight.shape[1:]), math.prod(weight.shape[2:])
    first, count, size = box[1].start * cell, len(box[1]) * cell, weight.dtype.itemsize
    if weight.read_runs and list(box[2:]) == inner[1:] and count * size >= MIN_READ_BYTES:
        starts = range(rows.start * row + first, rows.stop * row, row)
        return weight.read_runs(starts, count).reshape([*map(len, box)])
    part = np.empty([*map(len, box)], weight.dtype)
    step = max(1, PIECE_BYTES // (row * size))
    for done in range(0, len(rows), step):
        some = rows[done : done + step]
        whole = weight.rows(some.start, some.stop)
        part[done : done + step] = _cropped(whole, [range(len(some)), *box[1:]])
    return part


def _strided_part(x: views.Strided, box: Box) -> NDArray[Any]:
    corner = [int(start) for start in x.locate(tuple(span.start for span in box))]
    ends = [[start, start] for start in corner]
    for span, (axis, step) in zip(box, x.walks, strict=True):
        if step:
            ends[axis][step > 0] += step * (len(span) - 1)
    source = _part(x.source, [range(low, high + 1) for low, high in ends])
    starts = tuple(start - low for start, (low, _) in zip(corner, ends, strict=True))
    return views.Strided(x.source, tuple(map(len, box)), x.walks, starts).arrange(source)


def _reshaped_part(x: views.Reshape, box: Box) -> NDArray[Any]:
    """Where several axes are regrouped, only the first of them narrows what is fetched."""
    shape, source_shape = _shape(x), _shape(x.source)
    needed: list[range] = []
    flat: list[tuple[int, range]] = []
    got: list[range] = []
    for mine, theirs in views.matching_runs(x.shape, x.source.shape):
        spans, elements = _widened(shape[mine], box[mine])
        got += spans
        spans, covered = _widened(source_shape[theirs], _covering(source_shape[theirs], elements))
        needed += spans
        flat.append((len(covered), _moved(elements, covered.start)))
    runs = _part(x.source, needed).reshape([size for size, _ in flat])
    array = _cropped(runs, [span for _, span in flat]).reshape([*map(len, got)])
    return _cropped(array, [_moved(span, g.start) for span, g in zip(box, got, strict=True)])


def _widened(shape: Sequence[int], box: Box) -> tuple[list[range], range]:
    """The least box around this one that is all of a piece in memory, and its elements there."""
    axis = next((axis for axis, span in enumerate(box) if len(span) > 1), len(box))
    spans = [*box[: axis + 1], *map(range, shape[axis + 1 :])]
    start = sum(span.start * math.prod(shape[a + 1 :]) for a, span in enumerate(spans))
    return spans, range(start, start + math.prod(map(len, spans)))


def _covering(shape: Sequence[int], elements: range) -> Box:
    """The box from the first of these elements to the last, as far as they share coordinates."""
    first, last = (np.unravel_index(end, shape) for end in (elements[0], elements[-1]))
    return [range(int(a), int(b) + 1) for a, b in zip(first, last, strict=True)]


def _joined_part(x: Pad | Concat, box: Box) -> NDArray[Any]:
    part = None
    for source, corner in x.pieces:
        common = [
            range(max(span.start, int(start)), min(span.stop, int(start) + size))
            for span, start, size in zip(box, corner, _shape(source), strict=True)
        ]
        if not all(common):
            continue
        values = _part(source, [_moved(c, int(s)) for c, s in zip(common, corner, strict=True)])
        if common == list(box):
            return values
        part = _ground(x, box) if part is None else part
        place = [_moved(c, span.start) for c, span in zip(common, box, strict=True)]
        _cropped(part, place)[...] = values
    return _ground(x, box) if part is None else part


def _ground(x: Pad | Concat, box: Box) -> NDArray[Any]:
    fill = arranged(x.sources[1]) if isinstance(x, Pad) else 0
    return np.full([*map(len, box)], fill, x.dtype)


def _shape(x: Tensor) -> list[int]:
    return [int(size) for size in x.shape]


def _moved(span: range, origin: int) -> range:
    return range(span.start - origin, span.stop - origin)


def _cropped(array: NDArray[Any], box: Box) -> NDArray[Any]:
    index: Any = (*(slice(span.start, span.stop) for span in box), ...)
    return np.asarray(array[index])
