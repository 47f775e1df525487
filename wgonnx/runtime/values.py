"""The values that plans take and give."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from wgonnx.gpu.device import Buffer
from wgonnx.tensor import Tensor, dtypes
from wgonnx.tensor.core import fingerprint
from wgonnx.tensor.dtypes import SEQUENCE, DType

if TYPE_CHECKING:
    from wgonnx.runtime.ring import Ring

Labels: TypeAlias = tuple[str | None, ...]
"""For each axis, a name if its size may change from run to run."""


@dataclass(frozen=True, eq=False)
class OnHost:
    """A feed, or something that the host has worked out or read back."""

    array: NDArray[Any]
    labels: Labels
    is_sizes: bool = False
    """Whether it came from shape arithmetic, and so stays on the host."""

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


class Room:
    """Spare capacity: a tensor lies in `runs` equal pieces, which start `pitch` bytes apart.

    The tensors that share a room are each a beginning of the next, so only the longest may grow.
    """

    def __init__(self, runs: int, filled: int, pitch: int) -> None:
        self.runs, self.pitch = runs, pitch
        self._filled = filled
        self._lock = threading.Lock()

    def claim(self, start: int, stop: int) -> bool:
        """Take these bytes of each run, unless somebody has been there first."""
        with self._lock:
            if free := start == self._filled:
                self._filled = stop
            return free


@dataclass(frozen=True, eq=False)
class Lease:
    """A claim on buffers. While it lives, no plan overwrites what they hold."""

    buffers: tuple[Buffer, ...]
    room: Room | None = None
    ring: weakref.ref[Ring] | None = None
    halved: bool = False
    """Whether they hold float16 at two bytes an element, and not in a word each."""

    def detach(self) -> None:
        """Never use these buffers again, so that their memory goes when the lease does."""
        if self.ring and (ring := self.ring()):
            ring.forget(self.buffers)


@dataclass(frozen=True, eq=False)
class OnDevice:
    lease: Lease
    dtype: DType
    shape: tuple[int, ...]
    labels: Labels

    @property
    def bytes(self) -> int:
        if self.lease.halved:
            return -(-math.prod(self.shape) // 2) * 4
        return math.prod(self.shape) * dtypes.on_device(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Fixed:
    """A constant. The next plan traces on with the tensor itself."""

    tensor: Tensor

    @cached_property
    def key(self) -> object:
        return fingerprint(self.tensor)


@dataclass(frozen=True, eq=False)
class Bundle:
    """A sequence that counts as one value, so that a plan holds whatever its length."""

    items: tuple[OnHost | OnDevice, ...]
    dtype = SEQUENCE
    labels = ("length",)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items),)


Leaf: TypeAlias = OnHost | OnDevice | Fixed | Bundle
Datum: TypeAlias = Leaf | list["Datum"] | None


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to every tensor in nested sequences and optionals."""
    if isinstance(tree, list):
        return [map_leaves(function, item) for item in tree]
    return None if tree is None else function(tree)


def varying(datum: Any) -> Any:
    """A small constant as an argument, so that the plan that takes it holds for others too."""
    if isinstance(datum, Fixed) and (array := datum.tensor.host) is not None:
        return OnHost(array, (None,) * array.ndim)
    return datum


def unbundled(tree: Any) -> Any:
    """The same values, with a list in the place of each bundle."""
    return map_leaves(lambda leaf: list(leaf.items) if isinstance(leaf, Bundle) else leaf, tree)


def leaves_of(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list):
        for item in tree:
            yield from leaves_of(item)
    elif tree is not None:
        yield tree
