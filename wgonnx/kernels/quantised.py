"""Products with weights of 2, 4 or 8 bits, quantised in blocks along K.

The codes stay packed, a word for several steps of K, in the panels that GEMM reads. A few tokens
go through a GEMV of their own. A prompt goes through GEMM, with a load that dequantises or, where
the model allows 8-bit activations, with integer dot products.
"""

from __future__ import annotations

from functools import cache

from wgonnx.kernels.gemm import gemm, gemv, tiled
from wgonnx.kernels.integer_dots import wants_dots
from wgonnx.kernels.layout import in_pieces
from wgonnx.kernels.tiles import MAX_TEAM_ROWS, PANEL, block_tiles, teams
from wgonnx.tensor import Function, Out, Primitive, Target, Tensor, arange, dim, full, launch_all
from wgonnx.tensor.dtypes import FLOAT32, UINT8, UINT32, bits
from wgonnx.tensor.views import Words

DEPTH = 32
"""Steps of K in a stretch of the GEMV, if a block has as many, and in a block of activations."""


@cache
def _field(width: int) -> Function:
    code = f"f32(extractBits({{1}}, u32({{0}}) * {width}u, {width}u))"
    return Function("unpack", u32=code, result=FLOAT32, free=1)


def unpacked(x: Tensor, width: int, axis: int, times: int = 1) -> Tensor:
    """The codes in unsigned integers, lowest bits first, as float32 along a longer axis."""
    axis, count = x.axis(axis), bits(x.dtype) // width
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    places = arange(count).append_axes(1 + len(after))
    spread = x.reshape([*before, size, 1, 1, *after]).expand([*before, size, count, times, *after])
    return _field(width)(places, spread).reshape([*before, size * count * times, *after])


def zero_points(
    given: Tensor | None, scales: Tensor, width: int, axis: int, times: int = 1
) -> Tensor:
    """Zero points as float32, `times` for each scale. Bytes hold them packed along `axis`.

    They are repeated before they are widened, or else the wide form would get a buffer.
    """
    if given is None:
        return full(scales.repeat(axis, times).shape, 2 ** (width - 1), FLOAT32)
    if given.dtype == UINT8:
        return unpacked(given, width, axis, times).slice(axis, 0, scales.shape[axis] * times)
    return given.repeat(axis, times).cast(FLOAT32)


@Primitive
def blocked_product(
    target: Target,
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    width: int,
    block_size: int,
    in_bytes: bool,
) -> Tensor:
    """[..., K] times stored weights, given with a row for each column: [N, bytes], [N, blocks].

    With `in_bytes`, `a` may be rounded to 8 bits.
    """
    n, k = scales.shape[0], scales.shape[1] * block_size
    m, shape = dim.product(a.shape[:-1]), [*a.shape[:-1], n]
    a, y = a.reshape([1, m, a.shape[-1]]).pad_to(2, k), Out([1, m, n], a.dtype)
    words, scales = in_panels(Words(codes)), in_panels(scales)
    zeros = None if zeros is None else in_panels(zeros)
    if m <= MAX_TEAM_ROWS:
        depth = min(DEPTH, block_size)
        team = target.choose("quantised gemv", [m, k, n], teams(target, 1, m, k // depth, n))
        return gemv(
            "gemv_quantised.wgsl",
            target,
            team,
            a,
            words.unsqueeze(0),
            y,
            reread=[],
            arithmetic="plain",
            scales=scales,
            zeros=zero_points(zeros, scales, width, 1),
            bits=width,
            block_size=block_size,
            depth=depth,
            stretches=k // depth,
        ).reshape(shape)
    # A code less its zero point must fit a signed byte.
    fits = zeros is None or (zeros.dtype == UINT8 and width < 8)
    if in_bytes and fits and block_size >= DEPTH and wants_dots(target, "block product", [m, k, n]):
        return _with_dots(target, a, words, scales, zeros, y, width).reshape(shape)
    centred = unpacked(words, width, 1) - zero_points(zeros, scales, width, 1, block_size)
    panels = centred * scales.repeat(1, block_size).cast(FLOAT32)
    return gemm(target, a, panels.unsqueeze(0), n, is_packed=True).reshape(shape)


def _with_dots(
    target: Target,
    a: Tensor,
    words: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    y: Out,
    width: int,
) -> Tensor:
    (_, m, n), k, phases = y.shape, a.shape[-1], 8 // width
    blocks = k // DEPTH
    a_words, a_scales = launch_all(
        "quantise_blocks.wgsl",
        items=m * blocks,
        in_range=True,
        x=a.reshape([m * blocks, DEPTH]),
        words=Out([m * blocks, DEPTH // 4], UINT32),
        scales=Out([m * blocks], FLOAT32),
        bits=width,
    )
    # Each word of codes makes `phases` words of bytes.
    panels, count, _ = words.shape
    phase = arange(phases).unsqueeze(1).expand([panels, count, phases, PANEL])
    times = int(k // 4 // scales.shape[1])
    centres = zero_points(zeros, scales, width, 1, times)
    b = _centred_bytes(width)(phase.reshape(centres.shape), centres, words.repeat(1, phases))
    return tiled(
        target.choose("block gemm", [m, k, n], block_tiles(target, m, k, n)),
        a_words.reshape([1, m, k // 4]),
        b.unsqueeze(0),
        y,
        reread=[],
        arithmetic="dots",
        a_scales=a_scales.reshape([m, blocks]),
        b_scales=scales.repeat(1, blocks // scales.shape[1]),
        work=m * k * n,
    )


@cache
def _centred_bytes(width: int) -> Function:
    code = f"centred_bytes({{2}}, u32({{0}}), {width}u, u32({{1}}))"
    return Function("centred bytes", u32=code, free=2)


def in_panels(x: Tensor) -> Tensor:
    """[N, length] stored as [panels, length, PANEL]."""
    return in_pieces(x, 0, PANEL).swap(1, 2).stored()
