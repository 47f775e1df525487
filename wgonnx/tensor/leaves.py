"""Tensors with no sources: constants, symbolic sizes, a plan's inputs, and coordinates."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from wgonnx.errors import require_fit
from wgonnx.model.graph import Weight
from wgonnx.model.limits import check_strings
from wgonnx.tensor import dim, dtypes
from wgonnx.tensor.core import Operand, Tensor
from wgonnx.tensor.dim import Dim, Expr
from wgonnx.tensor.dtypes import INT32, INT64, STRING, DType

MAX_FOLDED = 4096
"""The host computes constants up to this many elements: enough for a value per channel."""
MAX_SIZES = 64
"""The host computes symbolic sizes up to this many elements. Each may cost a uniform."""


class Constant(Tensor):
    """A weight, or a value that was worked out on the host."""

    def __init__(self, weight: Weight) -> None:
        super().__init__(weight.shape, weight.dtype)
        self.weight = weight
        if self.size <= MAX_FOLDED or self.dtype == STRING:
            self.elements = weight.read()

    @cached_property
    def details(self) -> Hashable:
        if self.elements is None:
            return self.weight
        return tuple(self.elements.flat) if self.dtype == STRING else self.elements.tobytes()

    @cached_property
    def is_uniform(self) -> bool:
        """Whether one literal stands for all its elements, so that it needs no buffer."""
        data = self.details
        return isinstance(data, bytes) and data == data[: self.dtype.itemsize] * int(self.size)


class Sizes(Tensor):
    """Integers of which some are symbolic, such as the result of Shape."""

    elements: NDArray[Any]

    def __init__(self, values: NDArray[np.object_], dtype: DType) -> None:
        super().__init__(values.shape, dtype)
        self.elements = values
        self.constant = False

    @property
    def details(self) -> Hashable:
        return tuple(self.elements.flat)


class Input(Tensor):
    """A value that a plan is given when it runs: a feed, or the result of an earlier plan."""

    def __init__(
        self,
        shape: Iterable[Dim],
        dtype: DType,
        number: int,
        *,
        halved: bool = False,
        on_host: bool = False,
    ) -> None:
        super().__init__(shape, dtype)
        self.number = number
        self.halved = halved
        """Whether it is float16 that lies at two bytes an element."""
        self.on_host = on_host
        """Whether it arrives as an array, which each run uploads."""
        self.constant = False

    @property
    def details(self) -> Hashable:
        return self.number


class Iota(Tensor):
    """0, 1, 2... as int32. As a coordinate of `pick` it stays index arithmetic."""


class Hole(Tensor):
    """Values that a kernel has in hand. `apply_x(coordinates, value)` does the work built on it."""

    def __init__(self, shape: Iterable[Dim], dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.constant = False

    @property
    def details(self) -> Hashable:
        return self  # No two kernels can share work on one.


def unknown(shape: Iterable[Dim], dtype: DType) -> Tensor:
    """A stand-in with no elements, for a trace that only asks for types and shapes."""
    x = Tensor(shape, dtype)
    x.constant = False
    return x


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    array = np.asarray(values) if dtype is None else dtypes.convert(np.asarray(values), dtype)
    return Constant(Weight(array.dtype, array.shape, lambda: array))


def sizes(values: Dim | Sequence[Dim] | NDArray[Any], dtype: DTypeLike = INT64) -> Tensor:
    """A host tensor of integers that may be symbolic."""
    array = np.asarray(values, object)
    if not dim.is_fixed(array.flat):
        return Sizes(array, np.dtype(dtype))
    return constant(dtypes.wrapped(array.flat, dtype).reshape(array.shape))


def as_tensor(value: Operand, dtype: DType) -> Tensor:
    """Give a plain number the type of its neighbours; 0 is the empty string. A tensor stays."""
    if isinstance(value, Tensor):
        return value
    if dtype == STRING and isinstance(value, int) and not value:
        return constant("", STRING)
    if isinstance(value, int) and dtypes.is_integer(dtype):
        require_fit(-(2**63) <= value < 2**64, "a size or a position is past 64 bits")
    return sizes(value).cast(dtype) if isinstance(value, Expr) else constant(value, dtype)


def full(shape: Iterable[Dim], value: Operand, dtype: DTypeLike) -> Tensor:
    return as_tensor(value, np.dtype(dtype)).expand(shape)


def arange(count: Dim) -> Tensor:
    """0 to `count - 1`, as int32."""
    iota = Iota([count], INT32)
    if isinstance(count, int) and count <= MAX_FOLDED:
        iota.elements = np.arange(count, dtype=INT32)
    return iota


def coordinates(shape: Sequence[Dim]) -> list[Tensor]:
    """An int32 tensor for each axis that counts along it, and broadcasts along the others."""
    ones: list[Dim] = [1] * len(shape)
    return [
        arange(size).reshape([*ones[:axis], size, *ones[axis + 1 :]])
        for axis, size in enumerate(shape)
    ]


def foldable(shape: Sequence[Dim], sources: Sequence[Tensor]) -> bool:
    """Whether the host should compute a tensor of this shape from these sources."""
    if any(source.elements is None for source in sources) or not dim.is_fixed(shape):
        return False
    if any(source.dtype == STRING for source in sources):
        check_strings(int(dim.product(shape)))
        return True
    symbolic = any(isinstance(source, Sizes) for source in sources)
    return dim.product(shape) <= (MAX_SIZES if symbolic else MAX_FOLDED)


def from_elements(values: Any, dtype: DType) -> Tensor:
    """Wrap the result of a computation on known elements."""
    array = np.asarray(values)
    symbolic = array.dtype == object and dtype != STRING
    return sizes(array, dtype) if symbolic else constant(array, dtype)
