"""Sequences whose items a trace does not see.

A sequence is usually a Python list of tensors, and a plan holds for one length of it. That would
not do for a sequence that a loop reads or grows, so there the runtime keeps the items to itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dim import Dim
from wgonnx.tensor.leaves import Input


class HeldSequence(Input, ABC):
    """Its shape is its length. Positions count from the front, and are in range."""

    @abstractmethod
    def item(self, position: Dim) -> Tensor: ...

    @abstractmethod
    def replaced(self, start: Dim, stop: Dim, items: list[Tensor]) -> HeldSequence:
        """A new sequence, with `items` in the place of those from `start` up to `stop`."""

    @abstractmethod
    def gathered(self) -> Tensor | list[Tensor]:
        """Its items stacked along a new first axis or, if they differ in shape, as a list."""


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to every tensor in nested sequences and optionals."""
    if isinstance(tree, list):
        return [map_leaves(function, item) for item in tree]
    return None if tree is None else function(tree)


def leaves_of(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list):
        for item in tree:
            yield from leaves_of(item)
    elif tree is not None:
        yield tree


def is_sequence(value: object) -> bool:
    return isinstance(value, list | HeldSequence)
