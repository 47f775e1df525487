"""The values that plans take and give."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from wgonnx.compiler.signature import Fixed, Form, Labels
from wgonnx.gpu.device import Buffer
from wgonnx.tensor import dtypes
from wgonnx.tensor.dtypes import SEQUENCE, DType
from wgonnx.tensor.sequences import map_leaves

if TYPE_CHECKING:
    from wgonnx.runtime.ring import Ring


class OnHost:
    """A feed, or something that the host has worked out or read back.

    is_sizes: whether it came from shape arithmetic, and so stays on the host.
    """

    __slots__ = ("array", "dtype", "form", "labels", "shape")

    def __init__(self, array: NDArray[Any], labels: Labels, *, is_sizes: bool = False) -> None:
        self.array, self.labels, self.dtype, self.shape = array, labels, array.dtype, array.shape
        self.form: Form = "sizes" if is_sizes else "array"

    def labelled(self, labels: Labels) -> OnHost:
        return OnHost(self.array, labels, is_sizes=self.form == "sizes")


class Gaps(NamedTuple):
    """A tensor lies in `runs` equal pieces, which start `pitch` bytes apart."""

    runs: int
    pitch: int
    part_bytes: int
    """How its buffers are split."""


class Capacity:
    """Spare capacity in gaps. Caches that share a buffer are stretches of one history, so only
    the latest may grow."""

    def __init__(self, gaps: Gaps, filled: int) -> None:
        self.gaps = gaps
        self._ends = {filled: True}
        """Where the latest ends. One `pop` takes it, so two threads cannot both succeed."""

    def claim(self, start: int, stop: int) -> bool:
        """Take these bytes of each run, unless another cache has grown into them."""
        if free := self._ends.pop(start, False):
            self._ends[stop] = True
        return free


@dataclass(slots=True, weakref_slot=True, eq=False)
class Lease:
    """A claim on buffers. While it lives, no plan overwrites what they hold."""

    buffers: tuple[Buffer, ...]
    capacity: Capacity | None = None
    ring: weakref.ref[Ring] | None = None
    halved: bool = False
    """Whether they hold float16 at two bytes an element, or float64 as float32: half the usual."""
    shared: bool = False
    """Whether the user holds the buffer too, and so may have mapped or destroyed it."""
    span: tuple[int, int] | None = None
    """With a capacity, the bytes of each run that hold the tensor. Any rest of it is zeros."""

    def detach(self) -> None:
        """Never use these buffers again, so that their memory goes when the lease does."""
        if self.ring and (ring := self.ring()):
            ring.forget(self.buffers)


class OnDevice:
    __slots__ = ("dtype", "form", "labels", "lease", "shape")

    def __init__(self, lease: Lease, dtype: DType, shape: tuple[int, ...], labels: Labels) -> None:
        self.lease, self.dtype, self.shape, self.labels = lease, dtype, shape, labels
        self.form: Form = "halved buffers" if lease.halved else "buffers"

    @property
    def bytes(self) -> int:
        return _bytes(self.dtype, self.shape, self.lease.halved)

    def labelled(self, labels: Labels) -> OnDevice:
        return OnDevice(self.lease, self.dtype, self.shape, labels)

    def held_by(self, lease: Lease) -> OnDevice:
        return OnDevice(lease, self.dtype, self.shape, self.labels)


@lru_cache(maxsize=256)
def _bytes(dtype: DType, shape: tuple[int, ...], halved: bool) -> int:
    size = math.prod(shape) * dtypes.on_device(dtype).itemsize
    return -(-size // 8) * 4 if halved else size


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
