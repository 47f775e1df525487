"""How a tensor lies on the device: in row-major order, over as many buffers as it takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import UnsupportedError
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import Dim, Target, Tensor, dim, dtypes
from wgonnx.tensor.leaves import MAX_FOLDED
from wgonnx.tensor.views import is_arrangement


class Storage:
    """The home of one tensor. All its parts but the last are as large as a binding can be."""

    def __init__(self, tensor: Tensor, target: Target, *, weight: bool = False) -> None:
        self.tensor = tensor
        self.weight = weight
        """Whether it is filled once, before the first run."""
        self.packed = dtypes.packed_bits(tensor.dtype) if weight and _packs(tensor) else None
        self.bits = self.packed or 8 * dtypes.on_device(tensor.dtype).itemsize
        self.bytes: Dim = dim.ceil_div(tensor.size * self.bits, 32) * 4
        self.long_cells = target.family == "cpu" and "shader-int64" in target.features
        """Whether to move a vec4 as two u64: half as many gathers, a fifth faster on lavapipe."""
        self.part_bytes = target.max_binding_bytes
        self.parts = max(1, -(-dim.hint(self.bytes) // self.part_bytes))
        # These comparisons leave the guards under which that count holds.
        fits = self.bytes <= self.parts * self.part_bytes
        assert fits
        assert self.parts == 1 or self.bytes > (self.parts - 1) * self.part_bytes
        if tensor.size > MAX_ELEMENTS or self.parts > target.max_bindings - 2:
            raise UnsupportedError(
                f"a tensor of shape {dim.show(map(dim.hint, tensor.shape))}, made for "
                f"{', '.join(tensor.origin) or 'the model'}, is too large for this device"
            )

    def part_size(self, part: int) -> Dim:
        return self.part_bytes if part < self.parts - 1 else self.bytes - part * self.part_bytes

    def encode(self, array: NDArray[Any]) -> NDArray[Any]:
        """An array's elements as the buffers hold them."""
        if self.packed is None:
            return dtypes.convert(array, dtypes.on_device(array.dtype)).reshape(-1)
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        per_byte = max(1, 8 // self.packed)
        if spare := -data.size % (4 * per_byte):
            data = np.pad(data, (0, spare))
        if per_byte == 1:
            return data
        packed = np.zeros(data.size // per_byte, np.uint8)
        for place in range(per_byte):
            packed |= (data[place::per_byte] & (1 << self.packed) - 1) << place * self.packed
        return packed


def _packs(tensor: Tensor) -> bool:
    return dim.hint(tensor.size) > MAX_FOLDED and is_arrangement(tensor)
