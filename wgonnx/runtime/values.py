"""The values that plans take and give."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from numpy.typing import NDArray

from wgonnx.gpu.device import Buffer, Device
from wgonnx.tensor import Tensor
from wgonnx.tensor.core import fingerprint
from wgonnx.tensor.dtypes import DType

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


@dataclass(frozen=True, eq=False)
class Lease:
    """A claim on buffers. While it lives, no plan writes to them."""

    buffers: tuple[Buffer, ...]


@dataclass(frozen=True, eq=False)
class OnDevice:
    lease: Lease
    dtype: DType
    shape: tuple[int, ...]
    labels: Labels


@dataclass(frozen=True, eq=False)
class Fixed:
    """A constant. The next plan traces on with the tensor itself."""

    tensor: Tensor

    @cached_property
    def key(self) -> object:
        return fingerprint(self.tensor)


Leaf: TypeAlias = OnHost | OnDevice | Fixed
Datum: TypeAlias = Leaf | list["Datum"] | None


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


class Ring:
    """The buffers for one result. They come round again, so their bind groups stay of use."""

    SPARES = 3
    """A loop needs two, the one it reads and the one it writes, and its caller may hold a third."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._entries: list[tuple[tuple[Buffer, ...], weakref.ref[Lease]]] = []

    def take(self, needed: Sequence[int], ample: Sequence[int]) -> Lease:
        """Free buffers of the `needed` sizes at least. New ones get the `ample` sizes."""
        for number, (buffers, holder) in enumerate(self._entries):
            fits = len(buffers) == len(needed) and buffers[-1].size >= needed[-1]
            if fits and holder() is None:
                lease = Lease(buffers)
                self._entries[number] = buffers, weakref.ref(lease)
                return lease
        held = [entry for entry in self._entries if entry[1]() is not None]
        self._entries = held[1 - self.SPARES :]
        lease = Lease(tuple(map(self._device.buffer, ample)))
        self._entries.append((lease.buffers, weakref.ref(lease)))
        return lease
