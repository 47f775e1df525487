"""Caches of a fixed size, whose first positions count and whose oldest may drop out.

These are only views. They stay whole until they are lowered, so that compiler/appends.py can
tell what continues what, and write the new part alone.
"""

from __future__ import annotations

from wgonnx.tensor import Dim, Primitive, Target, Tensor, concat

AXIS = 2
"""A cache is [batch, head, position, feature]."""


def history(past: Tensor, new: Tensor, count: Dim, first: Dim) -> Tensor:
    """`count` positions of `past`, and then `new`. `first` positions have dropped out before."""
    shape = concat([past.slice(AXIS, 0, count), new], AXIS).shape
    return continuation(shape, past.dtype, past, new, count=count, first=first)


def retained(whole: Tensor, dropped: Dim, capacity: Dim) -> Tensor:
    """A `history` without its oldest positions, and with zeros up to the capacity."""
    shape = [*whole.shape[:AXIS], capacity, *whole.shape[AXIS + 1 :]]
    return retention(shape, whole.dtype, whole, dropped=dropped, capacity=capacity)


@Primitive
def continuation(target: Target, past: Tensor, new: Tensor, *, count: Dim, first: Dim) -> Tensor:
    return concat([past.slice(AXIS, 0, count), new], AXIS)


@Primitive
def retention(target: Target, whole: Tensor, *, dropped: Dim, capacity: Dim) -> Tensor:
    return whole.slice(AXIS, dropped, whole.shape[AXIS] - dropped).pad_to(AXIS, capacity)
