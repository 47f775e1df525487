"""Sequences and optionals. Their tensors stay on the device; only the containers are the host's.

A sequence is a list of tensors or, once a loop has had it, a `HeldSequence`. An optional is its
value, or None.
"""

from __future__ import annotations

from typing import TypeAlias

from wgonnx.errors import ModelError, require, require_fit
from wgonnx.model import ValueInfo
from wgonnx.model.limits import MAX_PIECES
from wgonnx.ops.attributes import Size
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, Value, concat, constant, dim, sizes, stack
from wgonnx.tensor.joins import require_same_type
from wgonnx.tensor.queries import dims_of
from wgonnx.tensor.sequences import HeldSequence

Items: TypeAlias = list[Tensor] | HeldSequence


def length_of(sequence: object) -> Dim:
    if isinstance(sequence, HeldSequence):
        return sequence.shape[0]
    if not isinstance(sequence, list):
        raise ModelError("expected a sequence")
    return len(sequence)


@op
def SequenceEmpty(*, dtype: int = 1) -> Items:
    return []


@op(lazy_strings=True)
def SequenceConstruct(*items: Tensor) -> Items:
    require_same_type(items)
    return list(items)


@op
def SequenceLength(sequence: Items) -> Tensor:
    return sizes(length_of(sequence))


@op
def SequenceAt(sequence: Items, position: Size) -> Tensor:
    position = _from_front(sequence, position)
    return sequence[position] if isinstance(sequence, list) else sequence.item(position)


@op(lazy_strings=True)
def SequenceInsert(sequence: Items, x: Tensor, position: Size | None = None) -> Items:
    if isinstance(sequence, list):
        require_same_type([*sequence[:1], x])
    start = length_of(sequence) if position is None else _from_front(sequence, position, spare=1)
    return _replaced(sequence, start, start, [x])


@op
def SequenceErase(sequence: Items, position: Size = -1) -> Items:
    start = _from_front(sequence, position)
    return _replaced(sequence, start, start + 1, [])


@op
def ConcatFromSequence(sequence: Items, *, axis: int, new_axis: int = 0) -> Tensor:
    require_fit(length_of(sequence) > 0, "the sequence is empty")
    items = sequence if isinstance(sequence, list) else sequence.gathered()
    if isinstance(items, list):
        return stack(items, axis) if new_axis else concat(items, axis)
    if new_axis:
        return items.move(0, axis)
    count, *shape = items.shape
    axis = items.at(0, 0).axis(axis)
    shape[axis] *= count
    return items.move(0, axis).reshape(shape)


@op
def SplitToSequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Items:
    size = x.shape[x.axis(axis)]
    split = sizes(1) if split is None else split
    require(split.rank <= 1, "split must be a scalar or a vector")
    lengths = dims_of(split)
    if split.rank == 0:
        (step,) = lengths
        require(step > 0, f"split is {step}, but must be positive")
        count = dim.hint(dim.ceil_div(size, step))
        require_fit(count <= MAX_PIECES, f"{count:,} pieces are past the limit of {MAX_PIECES:,}")
        # The standard ignores keepdims beside a split, but PyTorch's unbind spells out the 1.
        if step == 1 and not keepdims:
            return [x.at(axis, n) for n in range(size)]
        lengths = [dim.minimum(step, size - n * step) for n in range(dim.ceil_div(size, step))]
    return x.split(axis, lengths)


@op(lazy_strings=True)
def Optional(x: Value = None, *, type: ValueInfo | None = None) -> Value:
    return x


@op(lazy_strings=True)
def OptionalHasElement(x: Value = None) -> Tensor:
    return constant(x is not None)


@op(lazy_strings=True)
def OptionalGetElement(x: Value = None) -> Value:
    require_fit(x is not None, "the optional is empty")
    return x


def _from_front(sequence: Items, position: Dim, spare: int = 0) -> Dim:
    length = length_of(sequence)
    fault = f"position {position} is out of range for a sequence of {length}"
    require_fit(-length <= position < length + spare, fault)
    return position + length if position < 0 else position


def _replaced(sequence: Items, start: Dim, stop: Dim, items: list[Tensor]) -> Items:
    if isinstance(sequence, list):
        return sequence[:start] + items + sequence[stop:]
    return sequence.replaced(start, stop, items)
