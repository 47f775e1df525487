"""The values that plans take and give."""

from __future__ import annotations

import math
import threading
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from wgonnx.compiler.signature import Fixed, Form, Labels
from wgonnx.gpu.device import Buffer
from wgonnx.tensor import dtypes
from wgonnx.tensor.dtypes import SEQUENCE, DType
from wgonnx.tensor.sequences import map_leaves

if TYPE_CHECKING:
    from wgonnx.runtime.ring import Ring


@dataclass(frozen=True, eq=False)
class OnHost:
    """A feed, or something that the host has worked out or read back."""

    array: NDArray[Any]
    labels: Labels
    is_sizes: bool = False
    """Whether it came from shape arithmetic, and so stays on the host."""

    @property
    def form(self) -> Form:
        return "sizes" if self.is_sizes else "array"

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


class Capacity:
    """Spare capacity: a tensor lies in `runs` equal pieces, which start `pitch` bytes apart.

    Caches that share a buffer are prefixes of one another, so only the longest may grow.
    """

    def __init__(self, runs: int, filled: int, pitch: int) -> None:
        self.runs, self.pitch = runs, pitch
        self._filled = filled
        self._lock = threading.Lock()

    def claim(self, start: int, stop: int) -> bool:
        """Take these bytes of each run, unless another cache has grown into them."""
        with self._lock:
            if free := start == self._filled:
                self._filled = stop
            return free


@dataclass(frozen=True, eq=False)
class Lease:
    """A claim on buffers. While it lives, no plan overwrites what they hold."""

    buffers: tuple[Buffer, ...]
    capacity: Capacity | None = None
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
    def form(self) -> Form:
        return "halved buffers" if self.lease.halved else "buffers"

    @property
    def bytes(self) -> int:
        if self.lease.halved:
            return -(-math.prod(self.shape) // 2) * 4
        return math.prod(self.shape) * dtypes.on_device(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Bundle:
    """A sequence that counts as one value, so that a plan holds whatever its length."""

    items: tuple[OnHost | OnDevice, ...]
    dtype = SEQUENCE
    labels = ("length",)
    form = "bundle"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items),)


Leaf: TypeAlias = OnHost | OnDevice | Fixed | Bundle
Datum: TypeAlias = Leaf | list["Datum"] | None


def varying(datum: Any) -> Any:
    """A small constant as an argument, so that the plan that takes it holds for others too."""
    if isinstance(datum, Fixed) and (array := datum.tensor.elements) is not None:
        return OnHost(array, (None,) * array.ndim)
    return datum


def bundled(datum: Datum) -> Datum:
    """A list of tensors as a bundle. Anything else stays as it is."""
    if not isinstance(datum, list):
        return datum
    tensors = tuple(item for item in map(varying, datum) if isinstance(item, OnHost | OnDevice))
    return Bundle(tensors) if len(tensors) == len(datum) else datum


def unbundled(tree: Any) -> Any:
    """The same values, with a list in the place of each bundle."""
    return map_leaves(lambda leaf: list(leaf.items) if isinstance(leaf, Bundle) else leaf, tree)
