"""Views that choose, element by element, where to read: pads, concatenations and gathers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require, require_fit
from wgonnx.tensor import dim, dtypes, leaves
from wgonnx.tensor.core import Operand, Tensor
from wgonnx.tensor.dim import Dim, Shape, same
from wgonnx.tensor.views import View, broadcast_shapes
from wgonnx.text import shape_text


class Pad(View):
    """Its first source, moved by `before`, on a ground of its second, a scalar."""

    def __init__(self, source: Tensor, fill: Tensor, before: Shape, shape: Shape) -> None:
        super().__init__(shape, source.dtype, [source, fill])
        self.before = before
        self.constant &= dim.is_fixed(before)

    @property
    def details(self) -> Hashable:
        return self.before

    @property
    def adds_zeros(self) -> bool:
        fill = self.sources[1]
        return fill.constant and fill.elements is not None and not fill.elements.any()

    @property
    def pieces(self) -> list[tuple[Tensor, Shape]]:
        """The sources that show in it, each with the coordinates at which it starts."""
        return [(self.source, self.before)]

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        source, fill = arrays
        dtype = object if fill.dtype == object else source.dtype
        padded = np.full([int(size) for size in self.shape], fill, dtype)
        spans = zip(self.before, source.shape, strict=True)
        padded[tuple(slice(start, start + size) for start, size in spans)] = source
        return padded

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        return self._with(sources).folded()


class Concat(View):
    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        shape = list(parts[0].shape)
        shape[axis] = dim.total(part.shape[axis] for part in parts)
        super().__init__(shape, parts[0].dtype, parts)
        self.along = axis

    @property
    def details(self) -> Hashable:
        return self.along

    @property
    def pieces(self) -> list[tuple[Tensor, Shape]]:
        pieces = []
        start: list[Dim] = [0] * self.rank
        for part in self.sources:
            pieces.append((part, tuple(start)))
            start[self.along] += part.shape[self.along]
        return pieces

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(arrays, self.along)

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        return self._with(sources).folded()


class Pick(View):
    """Elements of its first source, at the coordinates that the other sources hold."""

    def arrange(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        source, *coordinates = arrays
        return np.asarray(source[tuple(axis.astype(np.intp) for axis in coordinates)], source.dtype)

    def folded(self) -> Tensor:
        symbolic = any(isinstance(axis, leaves.Sizes) for axis in self.sources[1:])
        return self if symbolic else super().folded()

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        return self._with(sources).folded()


def pad(x: Tensor, widths: Sequence[tuple[Dim, Dim]], fill: Operand) -> Tensor:
    require(
        len(widths) == x.rank, f"got pads for {len(widths)} axes of shape {shape_text(x.shape)}"
    )
    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, widths, strict=True))
    require_fit(
        all(size >= 0 for size in shape), f"the pads crop more than {shape_text(x.shape)} has"
    )
    before = []
    for axis, (ahead, behind) in enumerate(widths):
        start, cut = dim.maximum(-ahead, 0), dim.maximum(-behind, 0)
        if not same(start + cut, 0):
            x = x.slice(axis, start, dim.maximum(x.shape[axis] - start - cut, 0))
        before.append(dim.maximum(ahead, 0))
    if dim.same_shape(shape, x.shape):
        return x
    scalar = leaves.as_tensor(fill, x.dtype).reshape([])
    require(scalar.dtype == x.dtype, f"cannot pad {x.dtype} with {scalar.dtype}")
    return Pad(x, scalar, tuple(before), shape).folded()


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    require(parts, "there is nothing to concatenate")
    require_same_type(parts)
    first = parts[0]
    axis = first.axis(axis)
    # Exporters join onto `torch.tensor([])`, whatever the other axes are.
    parts = [part for part in parts if part.rank != first.rank or not same(part.shape[axis], 0)]
    for part in parts:
        others = (a for a in range(first.rank) if a != axis)
        require_fit(
            part.rank == first.rank and all(part.shape[a] == parts[0].shape[a] for a in others),
            f"cannot join {shape_text(parts[0].shape)} and {shape_text(part.shape)} "
            f"along axis {axis}",
        )
    if len(parts) < 2:
        return parts[0] if parts else first
    return Concat(parts, axis).folded()


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def pick(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    require(len(coordinates) == x.rank, f"got {len(coordinates)} indices for rank {x.rank}")
    require(all(dtypes.is_integer(c.dtype) for c in coordinates), "indices must be integers")
    if not coordinates:
        return x
    shape = broadcast_shapes(*(axis.shape for axis in coordinates))
    return Pick(shape, x.dtype, [x, *(axis.expand(shape) for axis in coordinates)]).folded()


def take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    if indices.elements is not None and indices.size == 1:
        position = indices.elements.item()
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return x.slice(axis, position, 1).reshape(shape)
    after = x.rank - axis - 1
    grid = leaves.coordinates([*x.shape[:axis], *[1] * indices.rank, *x.shape[axis + 1 :]])
    spread = indices.append_axes(after)
    return x.pick(*grid[:axis], spread, *grid[len(grid) - after :])


def require_same_type(tensors: Sequence[Tensor]) -> None:
    if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        names = dict.fromkeys(dtypes.name(tensor.dtype) for tensor in tensors)
        require(False, f"the operands must have one type, but they are {' and '.join(names)}")
