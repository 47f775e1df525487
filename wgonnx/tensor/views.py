"""Views: tensors that show the elements of others in a new arrangement.

A view says where each of its elements comes from, twice over: `locate` for shaders, in symbolic
indices, and `arrange` for the host, which folds small constants and packs weights with it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from wgonnx.errors import require, require_fit
from wgonnx.tensor import dim, dtypes, leaves
from wgonnx.tensor.core import Tensor, postorder
from wgonnx.tensor.dim import Dim, Shape, same
from wgonnx.tensor.division import ravel, unravel
from wgonnx.text import shape_text

Walk: TypeAlias = tuple[int, int]
"""The source axis that an axis moves along, and its step. A step of 0 repeats."""
STILL: Walk = (0, 0)


class View(Tensor):
    @property
    def source(self) -> Tensor:
        return self.sources[0]

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        """This view of arrays that stand for its sources."""
        raise NotImplementedError

    def folded(self) -> Tensor:
        """Itself, or its value if that is small and known."""
        if not leaves.foldable(self.shape, self.sources):
            return self
        arrays: list[Any] = [source.elements for source in self.sources]
        return leaves.from_elements(self.arrange(*arrays), self.dtype)


class Mapping(View):
    """A view in which every element is found in one source by index arithmetic alone."""

    def locate(self, coordinates: Shape) -> Shape:
        """Where in the source the element at these coordinates lies."""
        raise NotImplementedError

    def folded(self) -> Tensor:
        value, source = super().folded(), self.source
        if value is self or not source.constant:
            return value
        if isinstance(source, leaves.Constant) and self.size <= source.size:
            return value
        # Broadcasts and coordinates stay views, since their values would take a buffer.
        self.elements = value.elements
        return self


class Reshape(Mapping):
    def locate(self, coordinates: Shape) -> Shape:
        located: list[Dim] = []
        for mine, theirs in matching_runs(self.shape, self.source.shape):
            position = ravel(coordinates[mine], self.shape[mine])
            located += unravel(position, self.source.shape[theirs])
        return tuple(located)

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        return arrays[0].reshape([int(size) for size in self.shape])

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        return _reshaped(sources[0], self.shape)


class Strided(Mapping):
    """Transposes, slices, broadcasts and sliding windows, in any combination."""

    def __init__(self, source: Tensor, shape: Shape, walks: Sequence[Walk], starts: Shape) -> None:
        super().__init__(shape, source.dtype, [source])
        self.walks, self.starts = tuple(walks), starts
        self.constant &= dim.is_fixed(starts)

    @property
    def details(self) -> Hashable:
        return self.walks, self.starts

    @property
    def order(self) -> list[int] | None:
        """The permutation that this view is, if it is nothing more."""
        source = self.source
        if self.rank != source.rank or not all(same(start, 0) for start in self.starts):
            return None
        # An axis of size 1 has no walk, and stands for any such axis of the source.
        units = [axis for axis, size in enumerate(source.shape) if same(size, 1)]
        order = []
        for size, (axis, step) in zip(self.shape, self.walks, strict=True):
            if same(size, 1) and units:
                order.append(units.pop(0))
            elif step == 1 and same(size, source.shape[axis]):
                order.append(axis)
        return order if len(set(order)) == self.rank else None

    def locate(self, coordinates: Shape) -> Shape:
        located = list(self.starts)
        for coordinate, (axis, step) in zip(coordinates, self.walks, strict=True):
            if step:
                located[axis] += step * coordinate
        return tuple(located)

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        array, shape = arrays[0], [int(size) for size in self.shape]
        if 0 in shape:
            return np.empty(shape, array.dtype)
        spans = [[int(start)] * 2 for start in self.starts]
        for size, (axis, step) in zip(shape, self.walks, strict=True):
            if step:
                spans[axis][step > 0] += step * (size - 1)
        # as_strided checks nothing, and these numbers come from a model.
        inside = (0 <= a <= b < size for (a, b), size in zip(spans, array.shape, strict=True))
        require(all(inside), f"reads outside a tensor of shape {shape_text(array.shape)}")
        onwards: Any = (*(slice(int(start), None) for start in self.starts), ...)
        corner = array[onwards]
        strides = [array.strides[axis] * step if step else 0 for axis, step in self.walks]
        raw = corner if array.dtype == object else corner.view(f"V{array.itemsize}")
        return as_strided(raw, shape, strides, writeable=False).view(array.dtype)

    def folded(self) -> Tensor:
        return super().folded() if dim.is_fixed(self.starts) else self

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        return strided(sources[0], self.shape, self.walks, self.starts)


class Stored(Mapping):
    """Its source, which must lie in a buffer of its own in row-major order."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.shape, source.dtype, [source])

    def locate(self, coordinates: Shape) -> Shape:
        return coordinates

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        return arrays[0]


class Words(View):
    """A weight's bytes, four to a uint32. Only the host can arrange this, so it must be stored."""

    def __init__(self, source: Tensor) -> None:
        shape = (*source.shape[:-1], source.shape[-1] // 4)
        super().__init__(shape, np.dtype(np.uint32), [source])

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(arrays[0]).view(np.uint32)


class Halved(View):
    """Float32 weights, rounded to float16 as they are uploaded. It must be `stored`."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.shape, np.dtype(np.float16), [source])

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        return arrays[0].clip(*dtypes.limits(self.dtype)).astype(self.dtype)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    fault = f"cannot reshape {shape_text(x.shape)} to {shape_text(shape)}"
    if free := [axis for axis, size in enumerate(shape) if same(size, -1)]:
        known = dim.product(size for size in shape if not same(size, -1))
        require(len(free) == 1, f"{fault}: more than one size is -1")
        require_fit(known != 0, f"{fault}: -1 is ambiguous beside a 0")
        shape = (*shape[: free[0]], x.size // known, *shape[free[0] + 1 :])
    require_fit(all(size >= 0 for size in shape) and dim.product(shape) == x.size, fault)
    return _reshaped(x, shape)


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    if isinstance(x, Reshape):
        x = x.source
    if dim.same_shape(x.shape, shape):
        return x
    return Reshape(shape, x.dtype, [x]).folded()


def strided(x: Tensor, shape: Sequence[Dim], walks: Sequence[Walk], starts: Shape) -> Tensor:
    if isinstance(x, Strided):
        starts = x.locate(starts)
        walks = [(x.walks[axis][0], x.walks[axis][1] * n) if n else STILL for axis, n in walks]
        x = x.source
    walks = [
        walk if walk[1] and not same(size, 1) else STILL
        for size, walk in zip(shape, walks, strict=True)
    ]
    view = Strided(x, tuple(shape), walks, starts)
    moving = [(size, walk) for size, walk in zip(shape, walks, strict=True) if not same(size, 1)]
    whole = [(size, (axis, 1)) for axis, size in enumerate(x.shape) if not same(size, 1)]
    if len(moving) == len(whole) and all(
        same(size, full) and walk == plain
        for (size, walk), (full, plain) in zip(moving, whole, strict=True)
    ):
        return _reshaped(x, tuple(shape))
    return view.folded()


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    require(sorted(order) == list(range(x.rank)), f"{order} is no order of {x.rank} axes")
    return strided(x, [x.shape[a] for a in order], [(a, 1) for a in order], (0,) * x.rank)


def expand(x: Tensor, shape: Shape) -> Tensor:
    if dim.same_shape(x.shape, shape):
        return x
    added = len(shape) - x.rank
    fault = f"cannot broadcast {shape_text(x.shape)} to {shape_text(shape)}"
    require_fit(added >= 0 and all(size >= 0 for size in shape), fault)

    def step(old: Dim, new: Dim) -> int:
        repeats = same(old, 1) or old != new
        require_fit(not repeats or old == 1, fault)
        return 0 if repeats else 1

    walks = [STILL] * added
    for axis, (old, new) in enumerate(zip(x.shape, shape[added:], strict=True)):
        moves = 1 if same(old, new) else 0 if same(old, 1) else dim.merged(step, old, new)
        if not isinstance(moves, int):
            return Tensor(shape, x.dtype, [x])  # There are no values, and so nothing to locate.
        walks.append((axis, moves))
    return strided(x, shape, walks, (0,) * x.rank)


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    def joint(a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        require_fit(a == 1, f"cannot broadcast {' and '.join(map(shape_text, shapes))} together")
        return b

    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if same(result[axis], 1):
                result[axis] = size
            elif not same(size, 1) and not same(size, result[axis]):
                result[axis] = dim.merged(joint, result[axis], size)
    return tuple(result)


def take_range(x: Tensor, axis: int, start: Dim, count: Dim, step: int) -> Tensor:
    shape, starts = list(x.shape), list[Dim]([0] * x.rank)
    walks = [(other, 1) for other in range(x.rank)]
    shape[axis], starts[axis], walks[axis] = count, start, (axis, step)
    return strided(x, shape, walks, tuple(starts))


def windows(x: Tensor, axis: int, count: Dim, size: Dim, step: int, gap: int) -> Tensor:
    shape, walks = list(x.shape), [(other, 1) for other in range(x.rank)]
    shape[axis : axis + 1] = count, size
    walks[axis : axis + 1] = (axis, step), (axis, gap)
    return strided(x, shape, walks, (0,) * x.rank)


@dim.remember
def matching_runs(a: Shape, b: Shape) -> list[tuple[slice, slice]]:
    """Cut two shapes of one size into runs of axes that hold the same elements."""
    runs = []
    start_a = start_b = 0
    for end_a in range(1, len(a)):
        size = dim.product(a[start_a:end_a])
        for end_b in range(start_b, len(b) + 1):
            if same(size, dim.product(b[start_b:end_b])):
                runs.append((slice(start_a, end_a), slice(start_b, end_b)))
                start_a, start_b = end_a, end_b
                break
    return [*runs, (slice(start_a, None), slice(start_b, None))]


def under(x: Tensor, *kinds: type[View]) -> Tensor:
    """What `x` shows, through any number of views of these kinds."""
    while isinstance(x, kinds):
        x = x.source
    return x


def is_rearrangement(x: Tensor) -> bool:
    """Whether `x` is a reshape or a transpose, and so can be undone."""
    return isinstance(x, Reshape) or (isinstance(x, Strided) and x.order is not None)


def undone(view: Tensor, x: Tensor) -> Tensor:
    """`x`, which has the shape of a rearrangement, put back in the order of that one's source."""
    if isinstance(view, Strided) and (order := view.order) is not None:
        return x.permute(order.index(axis) for axis in range(len(order)))
    return x.reshape(view.sources[0].shape)


def transplanted(x: Tensor, base: Tensor, other: Tensor) -> Tensor:
    """The same views as lead from `base` to `x`, of another tensor of that shape."""
    return other if x is base else x.rebuilt([transplanted(x.sources[0], base, other)])


def located(x: Tensor, coordinates: Shape) -> tuple[Tensor, Shape]:
    """The tensor under the mappings of `x`, and where in it an element of `x` lies."""
    while isinstance(x, Mapping):
        coordinates = x.locate(coordinates)
        x = x.source
    return x, coordinates


def is_arrangement(x: Tensor) -> bool:
    """Whether a constant only rearranges stored weights, which the host does as it uploads."""
    return all(isinstance(step, leaves.Constant | View) for step in postorder([x]))
