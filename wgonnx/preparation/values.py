"""Values of which only part is known, and what several values have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from wgonnx.tensor import Dim, Tensor, dim, dtypes, sizes
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.leaves import Sizes

SEQUENCE, OPTIONAL = "seq(", "optional("
SIZE_TYPES = (dtypes.INT64, dtypes.INT32)


class Opaque(Tensor):
    """A tensor whose type and shape are known, but not its elements."""

    def __init__(self, shape: Sequence[Dim], dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.constant = False

    @property
    def details(self) -> int:
        return id(self)


class NoItems(list[Any]):
    """An empty sequence that knows what it would hold."""

    def __init__(self, dtype: DType | None) -> None:
        self.dtype = dtype


@dataclass(frozen=True, eq=False)
class Outline:
    """A value's type, as far as it is known. It stands for the value where no more is."""

    dtype: DType | None = None
    shape: tuple[Dim | None, ...] | None = None
    """None for an unknown rank, and for a size in which the items of a sequence differ."""
    containers: tuple[str, ...] = ()
    """What the tensor lies in, from the outside in, as ONNX begins to spell each."""
    is_empty: bool = False
    """A container that is known to hold nothing, and so says nothing of shapes."""

    @property
    def is_resolved(self) -> bool:
        return self.dtype is not None and (self.shape is not None or bool(self.containers))

    def inside(self, container: str) -> Outline:
        return replace(self, containers=(container, *self.containers))

    def without(self, is_unknown: Callable[[Dim], bool]) -> Outline:
        """The same with some of its sizes forgotten."""
        if self.shape is None:
            return self
        return replace(
            self, shape=tuple(n if n is None or not is_unknown(n) else None for n in self.shape)
        )


Known: TypeAlias = Tensor | Outline | list[Any] | None
"""A `Value`, or only the outline of one."""

Merge: TypeAlias = Callable[[Sequence[Dim]], Dim]
"""Gives the one size that stands for the sizes which an axis has in several values."""


def outline(value: Known) -> Outline:
    if isinstance(value, Outline):
        return value
    if isinstance(value, Tensor):
        return Outline(value.dtype, value.shape)
    if value is None:
        return Outline(containers=(OPTIONAL,), is_empty=True)
    if not value:
        return Outline(getattr(value, "dtype", None), None, (SEQUENCE,), is_empty=True)
    kinds = {(x.dtype, *map(id, x.shape)) if isinstance(x, Tensor) else id(x): x for x in value}
    return common([outline(item) for item in kinds.values()]).inside(SEQUENCE)


def joined(values: Sequence[Known], size: Merge, element: Merge | None = None) -> Known:
    """A value that covers all of these. With `element`, integers on the host stay there."""
    if all(value is None for value in values):
        return None
    lists = [value for value in values if isinstance(value, list)]
    if len(lists) == len(values) and len(set(map(len, lists))) == 1:
        return [joined(items, size, element) for items in zip(*lists, strict=True)] or lists[0]
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) == len(values) and len({(x.dtype, x.rank) for x in tensors}) == 1:
        return _joined_tensors(tensors, size, element)
    return common([outline(value) for value in values])


def _joined_tensors(tensors: Sequence[Tensor], size: Merge, element: Merge | None) -> Tensor:
    first = tensors[0]
    shape = [size(axis) for axis in zip(*(x.shape for x in tensors), strict=True)]
    arrays = [
        x.elements for x in tensors if x.elements is not None and dim.same_shape(x.shape, shape)
    ]
    if element is not None and len(arrays) == len(tensors):
        if len({_content(x) for x in tensors}) == 1:
            return first
        if first.dtype in SIZE_TYPES:
            columns = zip(*(array.ravel().tolist() for array in arrays), strict=True)
            elements = np.array([element(column) for column in columns], object)
            return sizes(elements.reshape(arrays[0].shape), first.dtype)
    return Opaque(shape, first.dtype)


def _content(x: Tensor) -> str | bytes:
    assert x.elements is not None
    return str(x.elements.tolist()) if x.elements.dtype == object else x.elements.tobytes()


def common(outlines: Sequence[Outline]) -> Outline:
    containers = max((item.containers for item in outlines), key=len)
    if any(OPTIONAL in item.containers for item in outlines):
        inner = max((tuple(c for c in o.containers if c != OPTIONAL) for o in outlines), key=len)
        containers = (OPTIONAL, *inner)
    types = {item.dtype for item in outlines if item.dtype is not None}
    dtype = types.pop() if len(types) == 1 else None
    filled = [item for item in outlines if not item.is_empty]
    shapes = [item.shape for item in filled if item.shape is not None]
    if len(shapes) < len(filled) or len(set(map(len, shapes))) != 1:
        return Outline(dtype, None, containers, is_empty=not filled)
    shape = [
        axis[0] if len(set(map(str, axis))) == 1 else None for axis in zip(*shapes, strict=True)
    ]
    return Outline(dtype, tuple(shape), containers)


def resized(value: Known, change: Callable[[Dim], Dim]) -> Known:
    """The value with each of its sizes rewritten; the same object if none of them changes."""
    if isinstance(value, list):
        return [resized(item, change) for item in value] or value
    if isinstance(value, Sizes):
        old = value.elements.ravel().tolist()
        new = [change(size) for size in old]
        array = np.array(new, object).reshape(value.elements.shape)
        return value if dim.same_shape(old, new) else sizes(array, value.dtype)
    if isinstance(value, Tensor):
        shape = [change(size) for size in value.shape]
        return value if dim.same_shape(shape, value.shape) else Opaque(shape, value.dtype)
    if value is None or value.shape is None:
        return value
    return replace(value, shape=tuple(n if n is None else change(n) for n in value.shape))


def spelled(value: Known) -> str:
    """Text that is equal for values of which the same is known."""
    if isinstance(value, list):
        return str([spelled(item) for item in value])
    if isinstance(value, Tensor):
        return f"{value.dtype} {value.shape} {value.elements is None or _content(value)!r}"
    return str(value)
