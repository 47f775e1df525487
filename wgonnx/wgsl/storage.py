"""How a tensor lies on the device: in row-major order, over as many buffers as it takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import UnsupportedError
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import Dim, Target, Tensor, dim, dtypes
from wgonnx.tensor.leaves import MAX_FOLDED, Input
from wgonnx.tensor.views import is_arrangement
from wgonnx.text import shape_text


class Storage:
    """The home of one tensor. All its parts but the last are as large as a binding can be."""

    def __init__(self, tensor: Tensor, target: Target, *, weight: bool = False) -> None:
        self.tensor = tensor
        self.weight = weight
        """Whether it is filled once, before the first run."""
        self.long_cells = target.family == "cpu" and "shader-int64" in target.features
        """Whether to move a vec4 as two u64: half as many gathers, a fifth faster on lavapipe."""
        self.part_bytes, self._max_parts = target.max_binding_bytes, target.max_bindings - 2
        narrow = _packs(tensor) if weight else isinstance(tensor, Input) and tensor.halved
        self._lay_out(dtypes.packed_bits(tensor.dtype) if narrow else None)

    @property
    def halved(self) -> bool:
        return self.packed is not None and self.tensor.dtype == dtypes.FLOAT16

    def halve(self) -> None:
        self._lay_out(16)

    def _lay_out(self, packed: int | None) -> None:
        tensor = self.tensor
        self.packed = packed
        """The bits of an element, if several share a word."""
        self.bits = packed or 8 * dtypes.on_device(tensor.dtype).itemsize
        self.bytes: Dim = dim.ceil_div(tensor.size * self.bits, 32) * 4
        self.parts = max(1, -(-dim.hint(self.bytes) // self.part_bytes))
        # These comparisons leave the guards under which that count holds.
        fits = self.bytes <= self.parts * self.part_bytes
        assert fits
        assert self.parts == 1 or self.bytes > (self.parts - 1) * self.part_bytes
        if tensor.size > MAX_ELEMENTS or self.parts > self._max_parts:
            raise UnsupportedError(
                f"a tensor of shape {shape_text(map(dim.hint, tensor.shape))}, made for "
                f"{', '.join(tensor.origin) or 'the model'}, is too large for this device"
            )

    def part_size(self, part: int) -> Dim:
        return self.part_bytes if part < self.parts - 1 else self.bytes - part * self.part_bytes

    def encode(self, array: NDArray[Any]) -> NDArray[Any]:
        """An array's elements as the buffers hold them."""
        if self.packed is None:
            return dtypes.convert(array, dtypes.on_device(array.dtype)).reshape(-1)
        return packed_words(array, self.packed)


def packed_words(array: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """The bytes of whole words that hold the array's elements at so many bits each."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    per_byte = max(1, 8 // bits)
    if spare := -data.size % (4 * per_byte):
        data = np.pad(data, (0, spare))
    if per_byte == 1:
        return data
    packed = np.zeros(data.size // per_byte, np.uint8)
    for place in range(per_byte):
        packed |= (data[place::per_byte] & (1 << bits) - 1) << place * bits
    return packed


def _packs(tensor: Tensor) -> bool:
    return dim.hint(tensor.size) > MAX_FOLDED and is_arrangement(tensor)
