"""ONNX Runtime's operators for weights that are quantised in blocks."""

from __future__ import annotations

import math

from wgonnx.errors import require, require_fit
from wgonnx.kernels.gemm import MAX_K
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.quantised import (
    Format,
    blocked_product,
    looked_up,
    repacked,
    unpacked,
    zero_points,
)
from wgonnx.ops.checks import in_range, require_floats
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, dim, dtypes, full, where
from wgonnx.tensor.dtypes import FLOAT32, UINT8
from wgonnx.tensor.views import is_arrangement
from wgonnx.text import shape_text

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4_BELOW = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_ABOVE = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_BNB_BOOKS = {0: (*_FP4, *(-x for x in _FP4)), 1: (*_NF4_BELOW, 0, *_NF4_ABOVE)}
"""What the codes of bitsandbytes stand for, by `quant_type`."""


@op(domain=DOMAIN)
def MatMulNBits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """Limits: `accuracy_level` 4 allows 8-bit activations; the others all mean float32. No weights
    packed for CUDA.
    """
    _require_format(bits, block_size)
    require(not weight_prepacked, "its weights are packed for CUDA; export them unpacked")
    require(b.dtype == UINT8 and dtypes.is_float(a.dtype), "A must be floats, and B uint8")
    require_floats(scales)
    require_fit(a.rank and a.shape[-1] == K, f"A has shape {shape_text(a.shape)}, but K is {K}")
    shape, blocks = [*a.shape[:-1], N], (K + block_size - 1) // block_size
    if b.size == 0:
        y = full(shape, 0, a.dtype)
    else:
        parts = [_rows("B", b, N, blocks * block_size * bits // 8)]
        parts.append(_rows("scales", scales, N, blocks))
        if zero_points is not None:
            length = (blocks * bits + 7) // 8 if zero_points.dtype == UINT8 else blocks
            parts.append(_rows("zero_points", zero_points, N, length))
        if g_idx is None and K <= MAX_K and b.constant and is_arrangement(b):
            form, in_bytes = Format(bits, block_size), accuracy_level == 4
            y = blocked_product(shape, a.dtype, a, *parts, form=form, in_bytes=in_bytes)
        else:
            weights = _dequantised(*parts, width=bits, block_size=block_size, groups=g_idx, k=K)
            y = matmul(a.cast(FLOAT32), weights.swap(0, 1)).cast(a.dtype)
    return y if bias is None else y + bias.expand(shape)


@op(domain=DOMAIN)
def MatMulBnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """Limits: the weights stay packed only with `transB`, and if K is a multiple of 16."""
    _require_format(4, block_size)
    require(quant_type in _BNB_BOOKS, f"quant_type must be 0 (FP4) or 1 (NF4), not {quant_type}")
    require(b.dtype == UINT8 and dtypes.is_float(a.dtype), "A must be floats, and B uint8")
    require(min(K, N) > 0, "K and N must be positive")
    require_floats(absmax)
    depth, shape = (K, [*a.shape[:-1], N]) if transB else (N, [*a.shape[:-1], K])
    fault = f"A has shape {shape_text(a.shape)}, but its rows should have {depth} elements"
    require_fit(a.rank and a.shape[-1] == depth, fault)
    # Blocks run on from row to row, so they are cut to a size that divides a row.
    form = Format(4, math.gcd(K, block_size), _BNB_BOOKS[quant_type])
    pairs = unpacked(_rows("B", b, dim.ceil_div(N * K, 2), 1), 4, 1)
    codes = pairs.flip(1).flatten().slice(0, 0, N * K).reshape([N, K])
    scales = _rows("absmax", absmax, 1, dim.ceil_div(N * K, block_size))
    blocks = K // form.block_size
    scales = scales.repeat(1, block_size // form.block_size).slice(1, 0, N * blocks)
    scales = scales.reshape([N, blocks])
    if transB and form.block_size >= 16 and K <= MAX_K:
        return blocked_product(shape, a.dtype, a, repacked(codes, 4), scales, form=form)
    weights = looked_up(codes, form.book) * scales.repeat(1, form.block_size).cast(FLOAT32)
    return matmul(a.cast(FLOAT32), weights.swap(0, 1) if transB else weights).cast(a.dtype)


def _require_format(bits: int, block_size: int) -> None:
    require(bits in (2, 4, 8), f"bits must be 2, 4 or 8, not {bits}")
    valid = block_size >= 16 and block_size.bit_count() == 1
    require(valid, f"block_size must be a power of two from 16, not {block_size}")


def _rows(name: str, x: Tensor, rows: Dim, length: Dim) -> Tensor:
    require(x.size == rows * length, f"{name} should have {rows} x {length} elements")
    return x.reshape([rows, length])


def _dequantised(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    width: int,
    block_size: int,
    groups: Tensor | None,
    k: int,
) -> Tensor:
    """The weights as [N, K]. `groups` says to which block each step of K belongs."""

    def spread(x: Tensor) -> Tensor:
        if groups is None:
            return x.repeat(1, block_size).slice(1, 0, k)
        require(groups.size >= k, f"g_idx should have {k} elements")
        return x.take(1, in_range(groups.flatten().slice(0, 0, k), x.shape[1]))

    centre = spread(zero_points(zeros, scales, width, 1))
    return (unpacked(codes, width, 1).slice(1, 0, k) - centre) * spread(scales.cast(FLOAT32))


@op(domain=DOMAIN)
def GatherBlockQuantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """An index that is out of range gives zeros, as the operator's definition has it."""
    along, across = data.axis(gather_axis), data.axis(quantize_axis)
    require(scales.rank == data.rank, "data and scales must have one rank")
    if block_size == 0 and dtypes.is_float(data.dtype):
        block_size = int(data.shape[across])
    else:
        _require_format(bits if data.dtype == UINT8 else 8, block_size)
    shape, size = list(data.shape), data.shape[along]
    if data.dtype == UINT8:
        require(bits == 8 or along < data.rank - 1, "it cannot gather along the packed axis")
        shape[-1] *= 8 // bits
    if data.dtype != UINT8:
        centre = full(scales.shape, 0, FLOAT32) if zeros is None else zeros
        centre = centre.repeat(across, block_size)
    elif across == data.rank - 1:
        centre = zero_points(zeros, scales, bits, across, block_size)
    else:
        centre = zero_points(zeros, scales, bits, data.rank - 1).repeat(across, block_size)
    blocks = dim.ceil_div(shape[across], block_size)
    require(scales.shape[across] == blocks, f"there should be {blocks} scales along axis {across}")
    inside = (indices >= -size) & (indices < size)
    places = where(inside, where(indices < 0, indices + size, indices), 0)

    def gathered(x: Tensor) -> Tensor:
        return x.slice(across, 0, shape[across]).expand(shape).take(along, places).cast(FLOAT32)

    codes = data.take(along, places)
    codes = unpacked(codes, bits, -1) if data.dtype == UINT8 and bits < 8 else codes.cast(FLOAT32)
    inside = inside.append_axes(data.rank - along - 1)
    values = (codes - gathered(centre)) * gathered(scales.repeat(across, block_size))
    return where(inside, values, 0).cast(scales.dtype)
