"""Values that ops can take, in the place of those of which only an outline is known."""

from __future__ import annotations

from typing import Any

from wgonnx.preparation.paths import Path, TooOpenError
from wgonnx.preparation.values import OPTIONAL, SEQUENCE, Known, Opaque, Outline, common, outline
from wgonnx.tensor import Dim, Tensor
from wgonnx.tensor.joins import require_same_type
from wgonnx.tensor.leaves import Sizes
from wgonnx.tensor.sequences import HeldSequence


class OpenSequence(HeldSequence):
    """Any number of tensors that fit one outline."""

    def __init__(self, items: Outline, length: Dim, path: Path) -> None:
        assert items.dtype is not None
        super().__init__([length], items.dtype, number=-1)
        self.items, self._path = items, path

    def item(self, position: Dim) -> Tensor:
        return _tensor(self.items, self._path)

    def replaced(self, start: Dim, stop: Dim, items: list[Tensor]) -> HeldSequence:
        require_same_type([self, *items])
        length = self.shape[0] - (stop - start) + len(items)
        return OpenSequence(common([self.items, *map(outline, items)]), length, self._path)

    def gathered(self) -> Tensor | list[Tensor]:
        shape = self.items.shape
        if shape is None or any(size is None for size in shape):
            return [self.item(position) for position in range(self.shape[0])]
        return Opaque([*self.shape, *self.item(0).shape], self.dtype)


def stand_in(value: Known, path: Path) -> Any:
    if not isinstance(value, Outline):
        return value
    if not value.containers:
        return _tensor(value, path)
    inner = Outline(value.dtype, value.shape, value.containers[1:], value.is_empty)
    new = path.facts.symbols.new
    if value.containers[0] == OPTIONAL:
        is_absent = value.is_empty and not inner.containers
        return None if is_absent or path.once(lambda: new(0, 1)) == 0 else stand_in(inner, path)
    if value.containers != (SEQUENCE,):
        raise TooOpenError
    return OpenSequence(inner, path.once(new), path)


def from_stand_in(value: Known) -> Known:
    return value.items.inside(SEQUENCE) if isinstance(value, OpenSequence) else value


def generalised(value: Known) -> Known:
    """The value without its symbolic elements or its length, so that an op asks fewer questions."""
    if isinstance(value, Sizes):
        return Opaque(value.shape, value.dtype)
    return outline(value) if isinstance(value, list) and value else value


def _tensor(known: Outline, path: Path) -> Tensor:
    assert known.dtype is not None
    shape = (None,) * path.rank() if known.shape is None else known.shape
    new = path.facts.symbols.new
    return Opaque([path.once(new) if size is None else size for size in shape], known.dtype)
