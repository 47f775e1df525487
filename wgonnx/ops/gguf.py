"""The block formats of GGUF files, for DequantizePacked.

Each decoder maps [blocks, bytes] to [blocks, values]. The layouts are those of ggml, as ONNX's
specification of the op gives them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from wgonnx.errors import UnsupportedError, require, require_fit
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, concat, constant, dim, dtypes, full, maths, where
from wgonnx.tensor.bits import from_bits
from wgonnx.tensor.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8
from wgonnx.text import shape_text

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_E2M1, _E4M3 = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e4m3fn)


@dataclass(frozen=True)
class Blocks:
    """Reads the same field of every block. Offsets and lengths are in bytes."""

    data: Tensor

    def bytes(self, start: int, length: int) -> Tensor:
        return self.data.slice(1, start, length).cast(INT32)

    def signed(self, start: int, length: int) -> Tensor:
        return self.bytes(start, length).cast(INT8)

    def half(self, start: int) -> Tensor:
        return from_bits(self._short(start), FLOAT16).cast(FLOAT32)

    def single(self, start: int) -> Tensor:
        return from_bits(self._short(start) | maths.shift_left(self._short(start + 2), 16), FLOAT32)

    def codes(self, start: int, length: int, bits: int, run: int = 1) -> Tensor:
        """A `run` of bytes gives the low bits of each, then their next bits, and so on."""
        shifts = constant(np.arange(0, 8, bits).reshape(-1, 1), INT32)
        runs = self.bytes(start, length).reshape([-1, length // run, 1, run])
        codes = maths.shift_right(runs, shifts) & ((1 << bits) - 1)
        return codes.reshape([-1, length * 8 // bits])

    def trits(self, start: int, length: int, count: int) -> Tensor:
        """A byte is a fraction of 256, whose first `count` digits in base three are codes."""
        powers = constant(3 ** np.arange(count).reshape(-1, 1), INT32)
        rests = (self.bytes(start, length).unsqueeze(1) * powers) & 255
        return maths.shift_right(rests * 3, 8).reshape([-1, count * length])

    def _short(self, start: int) -> Tensor:
        return self.bytes(start, 1) + self.bytes(start + 1, 1) * 256


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each column of `scales` and `offsets` serves an equal share of a block's codes."""
    groups = codes.cast(FLOAT32).reshape([*scales.shape, codes.shape[1] // scales.shape[1]])
    values = groups * scales.unsqueeze(2)
    return (values if offsets is None else values + offsets.unsqueeze(2)).reshape(codes.shape)


def _five_bits(b: Blocks, start: int) -> Tensor:
    return b.codes(start, 4, bits=1) * 16 + b.codes(start + 4, 16, bits=4, run=16)


def _nonlinear(codes: Tensor) -> Tensor:
    return constant(_NONLINEAR_LEVELS, FLOAT32).take(0, codes)


def _q2_k(b: Blocks) -> Tensor:
    nibbles = b.codes(0, 16, bits=4, run=16)
    scales, offsets = nibbles.slice(1, 0, 16), nibbles.slice(1, 16, 16)
    codes = b.codes(16, 64, bits=2, run=32)
    return _scaled(codes, _scaled(scales, b.half(80)), -_scaled(offsets, b.half(82)))


def _q3_k(b: Blocks) -> Tensor:
    scales = b.codes(96, 8, bits=4, run=8) + b.codes(104, 4, bits=2, run=4) * 16 - 32
    codes = b.codes(32, 64, bits=2, run=32) + b.codes(0, 32, bits=1, run=32) * 4 - 4
    return _scaled(codes, _scaled(scales, b.half(108)))


def _six_bit_groups(b: Blocks, codes: Tensor) -> Tensor:
    """Eight scales and eight offsets of six bits. The last four of each are split over bytes."""
    nibbles = b.codes(12, 4, bits=4, run=4)

    def field(number: int) -> Tensor:
        first = b.bytes(4 + 4 * number, 4)
        last = nibbles.slice(1, 4 * number, 4) + maths.shift_right(first, 6) * 16
        return _scaled(concat([first & 63, last], 1), b.half(2 * number))

    return _scaled(codes, field(0), -field(1))


def _q5_k(b: Blocks) -> Tensor:
    codes = b.codes(48, 128, bits=4, run=32) + b.codes(16, 32, bits=1, run=32) * 16
    return _six_bit_groups(b, codes)


def _q6_k(b: Blocks) -> Tensor:
    codes = b.codes(0, 128, bits=4, run=64) + b.codes(128, 64, bits=2, run=32) * 16 - 32
    return _scaled(codes, _scaled(b.signed(192, 16), b.half(208)))


def _iq4_xs(b: Blocks) -> Tensor:
    scales = b.codes(4, 4, bits=4) + b.codes(2, 2, bits=2) * 16 - 32
    return _scaled(_nonlinear(b.codes(8, 128, bits=4, run=16)), _scaled(scales, b.half(0)))


def _tq1_0(b: Blocks) -> Tensor:
    codes = concat([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1)
    return _scaled(codes - 1, b.half(52))


def _mxfp4(b: Blocks) -> Tensor:
    # Half of each scale, since the largest is past float32's range.
    halves = constant(np.exp2(np.arange(256) - 128.0), FLOAT32).take(0, b.bytes(0, 1))
    return _scaled(from_bits(b.codes(1, 16, bits=4, run=16), _E2M1).cast(FLOAT32) * 2, halves)


def _nvfp4(b: Blocks) -> Tensor:
    # The scales have no sign. Of E4M3's two NaNs, one stands for 0 and one for the next number.
    codes = b.bytes(0, 4)
    scales = from_bits(codes & 127, _E4M3).cast(FLOAT32)
    scales = where(codes.equal(127), 0, where(codes.equal(255), 480, scales))
    return _scaled(from_bits(b.codes(4, 32, bits=4, run=8), _E2M1), scales)


# For each format: the values in a block, its bytes, and its decoder.
FORMATS: dict[str, tuple[int, int, Callable[[Blocks], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(b.codes(2, 16, bits=1) * 2 - 1, b.half(0))),
    "gguf:q2_0": (64, 18, lambda b: _scaled(b.codes(2, 16, bits=2) - 1, b.half(0))),
    "gguf:q4_0": (32, 18, lambda b: _scaled(b.codes(2, 16, 4, 16) - 8, b.half(0))),
    "gguf:q4_1": (32, 20, lambda b: _scaled(b.codes(4, 16, 4, 16), b.half(0), b.half(2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_five_bits(b, 2) - 16, b.half(0))),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_five_bits(b, 4), b.half(0), b.half(2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(b.signed(2, 32), b.half(0))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(b.signed(4, 32), b.half(0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _six_bit_groups(b, b.codes(16, 128, bits=4, run=32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(b.signed(4, 256), b.single(0))),
    "gguf:iq4_nl": (32, 18, lambda b: _scaled(_nonlinear(b.codes(2, 16, 4, 16)), b.half(0))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(b.codes(0, 64, bits=2, run=32) - 1, b.half(64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@op
def DequantizePacked(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    """Limits: no IQ1, IQ2 or IQ3 formats. Weights are decoded once, and kept as float32."""
    if format not in FORMATS:
        raise UnsupportedError(f"the format {format!r} is not one of {', '.join(FORMATS)}")
    values, length, decode = FORMATS[format]
    require(x.dtype == UINT8 and x.rank == 1, "the packed data must be a vector of uint8")
    require(
        shape and min(shape) >= 0 and shape[-1] % values == 0,
        f"the shape {shape_text(shape)} must end in a multiple of {values}",
    )
    count, dtype = dim.product(shape) // values, dtypes.from_onnx(output_dtype)
    require_fit(x.size == count * length, f"expected {count * length} bytes, but got {x.size}")
    if count == 0:
        return full(shape, 0, dtype)
    return decode(Blocks(x.reshape([count, length]))).reshape(shape).cast(dtype)
