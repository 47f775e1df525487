"""GroupQueryAttention's quantised caches.

A scale belongs to a feature of a head, and not to a position. So attention works on the codes:
the scale of the keys goes into the queries, and that of the values into the result.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgonnx.errors import ModelError, require, require_fit
from wgonnx.kernels.quantised import repacked, unpacked
from wgonnx.ops.checks import require_floats
from wgonnx.ops.quantisation import to_codes
from wgonnx.tensor import Tensor, dtypes, functions
from wgonnx.tensor.dtypes import FLOAT32, INT8, UINT8, DType

_MODES = ("NONE", "PER_TENSOR", "PER_CHANNEL")
_NIBBLE_ZERO = 8


@dataclass(frozen=True)
class Coding:
    dtype: DType
    """The cache's. uint8 holds two codes of four bits."""
    scale: Tensor | None = None
    """[head or 1, 1, feature or 1], or None if nothing is quantised."""

    def encoded(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        steps = x.cast(FLOAT32) / self.scale
        if self.dtype != UINT8:
            return to_codes(steps, None, self.dtype)
        codes = functions.clamp(to_codes(steps, None, INT8), -_NIBBLE_ZERO, _NIBBLE_ZERO - 1)
        return repacked(codes + _NIBBLE_ZERO, 4)

    def codes(self, cache: Tensor) -> Tensor:
        """One for each feature."""
        return unpacked(cache, 4, -1) - _NIBBLE_ZERO if self.dtype == UINT8 else cache

    def scaled(self, x: Tensor) -> Tensor:
        """For a tensor that has the heads of the queries."""
        if self.scale is None:
            return x
        return x * self.scale.repeat(0, x.shape[1] // self.scale.shape[0])


def coding_of(
    name: str, mode: str, bits: int, scale: Tensor | None, new: Tensor, past: Tensor | None
) -> Coding:
    """For the keys, `k`, or the values, `v`."""
    require(mode in _MODES, f"{name}_quant_type must be one of {', '.join(_MODES)}, not {mode!r}")
    if mode == "NONE":
        return Coding(new.dtype)
    require(bits in (0, 4, 8), f"kv_cache_bit_width must be 4 or 8, not {bits}")
    if scale is None:
        raise ModelError(f"{name}_quant_type is {mode}, but there is no {name}_scale")
    require_floats(scale)
    _, heads, _, size = new.shape
    dtype = UINT8 if bits == 4 else INT8
    if past is not None and past.dtype != dtype:
        is_float8 = bits != 4 and dtypes.is_float(past.dtype) and dtypes.bits(past.dtype) == 8
        fault = f"a cache of {bits or 8} bits cannot be {dtypes.name(past.dtype)}"
        require(is_float8, f"{fault}: 4 bits take uint8, and 8 take int8 or float8")
        dtype = past.dtype
    require_fit(bits != 4 or size % 2 == 0, f"heads of size {size} do not fill whole bytes")
    shape = [1, 1, 1] if mode == "PER_TENSOR" else [heads, 1, size]
    if scale.size == shape[0] * shape[2]:
        return Coding(dtype, scale.cast(FLOAT32).reshape(shape))
    return Coding(dtype, scale.cast(FLOAT32).expand([1, *shape]).squeeze(0))
