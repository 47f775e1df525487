"""The forms in which files hold one dense layer of all the experts of a mixture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import ml_dtypes
import numpy as np

from wgonnx.errors import ModelError, require, require_fit
from wgonnx.kernels.experts import routed_blocked_product, routed_product
from wgonnx.kernels.gemm import MAX_K
from wgonnx.kernels.quantised import DEPTH, Format, repacked, unpacked
from wgonnx.ops.checks import require_floats, require_shape
from wgonnx.tensor import Tensor, dim, dtypes, functions
from wgonnx.tensor.dtypes import FLOAT32, UINT8
from wgonnx.tensor.views import is_arrangement
from wgonnx.text import shape_text

Sizes: TypeAlias = tuple[int, int, int]
"""The experts, and the outputs and inputs of each."""

_FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn)
_FP4_BLOCKS = {"fp4": 32, "wfp4afp8": 32, "nvfp4": 16}


def _book(dtype: type, count: int) -> tuple[float, ...]:
    """What each pattern of bits stands for."""
    return tuple(np.arange(count, dtype=np.uint8).view(dtype).astype(np.float32).tolist())


_FP4_BOOK, _FP8_BOOK = _book(ml_dtypes.float4_e2m1fn, 16), _book(ml_dtypes.float8_e4m3fn, 256)


@dataclass(frozen=True)
class Layer:
    name: str
    sizes: Sizes
    product: Callable[..., Tensor]
    weights: list[Tensor]
    bias: Tensor | None

    def __post_init__(self) -> None:
        require(self.sizes[2] <= MAX_K, f"{self.name} has more than {MAX_K:,} inputs")
        if self.bias is not None:
            require_floats(self.bias)
            require_shape(self.bias, f"{self.name}_experts_bias", self.sizes[:2])

    @property
    def count(self) -> int:
        return self.sizes[0]

    def __call__(self, rows: Tensor, experts: Tensor) -> Tensor:
        """On the rows and experts of `Stacks`."""
        y = self.product([*rows.shape[:2], self.sizes[1]], FLOAT32, rows, experts, *self.weights)
        if self.bias is None:
            return y
        bias = self.bias.take(0, functions.minimum(experts, self.count - 1).unsqueeze(1))
        return y + bias.cast(FLOAT32)


def float_layer(name: str, sizes: Sizes, weights: Tensor, bias: Tensor | None) -> Layer:
    require_floats(weights)
    matrices = _matrices(name, weights, sizes, dtypes.bits(weights.dtype))
    return Layer(name, sizes, routed_product, [matrices.cast(FLOAT32)], bias)


def _matrices(name: str, weights: Tensor, sizes: Sizes, bits: int) -> Tensor:
    """With a row for each output. Early exports declare the sizes the other way round."""
    count, n, k = sizes
    unit = dtypes.bits(weights.dtype)
    shape = (count, n, k * bits // unit)
    fits = k * bits % unit == 0 and weights.shape in (shape, (count, k, n * bits // unit))
    require_fit(
        fits and weights.size == dim.product(shape),
        f"{name}_experts_weights must have the shape {shape_text(shape)}, "
        f"not {shape_text(weights.shape)}",
    )
    return weights.reshape(shape)


@dataclass(frozen=True)
class Quantisation:
    """QMoE's attributes, as they hold for one layer."""

    kind: str
    bits: int
    block_size: int
    prepacked: int

    def __post_init__(self) -> None:
        kinds = ["int", "fp8", *_FP4_BLOCKS]
        fault = f"quant_type must be one of {', '.join(kinds)}, not {self.kind!r}"
        require(self.kind in kinds, fault)
        require(self.bits in (2, 3, 4, 8), f"weights must have 2, 3, 4 or 8 bits, not {self.bits}")
        size = self.block_size
        valid = size <= 0 or (size >= 16 and size.bit_count() == 1)
        require(valid, f"block_size must be a power of two from 16, not {size}")
        fault = "its weights are packed for one provider; export them with weights_prepacked=0"
        require(self.kind != "int" or self.prepacked != 1, fault)

    def count_in(self, codes: Tensor) -> int:
        """How many weights these bytes hold."""
        return int(codes.size) * 8 // {"int": self.bits, "fp8": 8}.get(self.kind, 4)

    def layer(
        self,
        name: str,
        sizes: Sizes,
        codes: Tensor,
        bias: Tensor | None,
        scales: Tensor | None,
        zeros: Tensor | None,
        gains: Tensor | None,
    ) -> Layer:
        """`gains` has one more scale for each expert."""
        stored = _FLOAT8 if self.kind == "fp8" else UINT8
        fault = f"{name}_experts_weights must be {dtypes.name(stored)}"
        require(codes.dtype == stored, f"{fault}, not {dtypes.name(codes.dtype)}")
        require(zeros is None or self.kind == "int", f"{self.kind} weights take no zero points")
        require_floats(scales, gains)
        if self.kind == "int":
            form, parts = self._integers(
                name, sizes, codes, _needed(scales, f"{name}_scales"), zeros
            )
        elif self.kind == "fp8":
            form, parts = self._eight_bit_floats(name, sizes, codes, scales, gains)
        else:
            form, parts = self._four_bit_floats(name, sizes, codes, scales, gains)
        parts[0] = parts[0].pad_to(2, parts[1].shape[2] * form.block_size * form.width // 8)
        return Layer(name, sizes, partial(routed_blocked_product, form=form), parts, bias)

    def _integers(
        self, name: str, sizes: Sizes, codes: Tensor, scales: Tensor, zeros: Tensor | None
    ) -> tuple[Format, list[Tensor]]:
        (count, n, k), bits = sizes, self.bits
        codes = _matrices(name, codes, sizes, bits)
        by_rows = scales.rank == 2 or (self.block_size <= 0 and scales.shape[2:] == (1,))
        require(by_rows or self.block_size > 0, f"{name}_scales has blocks, but block_size is 0")
        block_size = _whole_row(k) if by_rows else self.block_size
        blocks = dim.ceil_div(k, block_size)
        require_shape(scales, f"{name}_scales", [count, n, blocks][: max(scales.rank, 2)])
        parts = [scales.reshape([count, n, blocks])]
        if zeros is not None:
            require(zeros.dtype == UINT8, f"{name}_zero_points must be uint8")
            *lead, last = scales.shape
            require_shape(zeros, f"{name}_zero_points", [*lead, dim.ceil_div(last * bits, 8)])
            if bits != 3 and scales.rank == 3:
                parts.append(zeros)
            else:
                parts.append(_fields(zeros, bits).slice(-1, 0, last).reshape(parts[0].shape))
        if bits == 3:  # Widened, so that no code straddles two words.
            codes = repacked(_fields(codes, 3) + (4 if zeros is None else 0), 4)
        return Format(4 if bits == 3 else bits, block_size), [codes, *parts]

    def _eight_bit_floats(
        self, name: str, sizes: Sizes, codes: Tensor, scales: Tensor | None, gains: Tensor | None
    ) -> tuple[Format, list[Tensor]]:
        (count, n, k), size = sizes, self.block_size
        require_shape(codes, f"{name}_experts_weights", sizes)
        require(codes.constant and is_arrangement(codes), "fp8 weights must be initializers")
        if size <= 0:
            size, scales = _whole_row(k), _gains(name, gains, count).expand([count, n, 1])
        else:
            scales = _needed(scales, f"{name}_scales")
            require_shape(scales, f"{name}_scales", [count, -(-n // size), -(-k // size)])
            scales = scales.repeat(1, size).slice(1, 0, n)
        return Format(8, size, _FP8_BOOK), [codes, scales]

    def _four_bit_floats(
        self, name: str, sizes: Sizes, codes: Tensor, scales: Tensor | None, gains: Tensor | None
    ) -> tuple[Format, list[Tensor]]:
        (count, n, k), size = sizes, _FP4_BLOCKS[self.kind]
        require_shape(codes, f"{name}_experts_weights", [count, k, n // 2])
        if self.kind == "nvfp4" and self.prepacked == 1:
            codes = codes.reshape([count, n, k // 2])
        else:
            codes = repacked(unpacked(codes, 4, 2).swap(1, 2), 4)
        scales = _needed(scales, f"{name}_scales")
        require_shape(scales, f"{name}_scales", [count, n, dim.ceil_div(k, size)])
        return Format(4, size, _FP4_BOOK), [
            codes,
            scales.cast(FLOAT32) * _gains(name, gains, count),
        ]


def _needed(x: Tensor | None, name: str) -> Tensor:
    if x is None:
        raise ModelError(f"it lacks the input {name!r}")
    return x


def _gains(name: str, gains: Tensor | None, count: int) -> Tensor:
    gains = _needed(gains, f"{name}_global_scale")
    require_shape(gains, f"{name}_global_scale", [count])
    return gains.cast(FLOAT32).append_axes(2)


def _whole_row(k: int) -> int:
    """The size of a block that holds a row."""
    return -(-k // DEPTH) * DEPTH


def _fields(x: Tensor, bits: int) -> Tensor:
    """Like `unpacked` along the last axis, also for codes that run on from byte to byte."""
    if bits != 3:
        return unpacked(x, bits, -1)
    flags, count = unpacked(x, 1, -1), x.shape[-1] * 8 // 3
    low, middle, high = (flags.slice(-1, bit, count, 3) for bit in range(3))
    return low + middle * 2 + high * 4
