"""Products with weights of 2, 4 or 8 bits, quantised in blocks along K.

The codes stay packed, a word for several steps of K, in the panels that GEMM reads. A few tokens
go through a GEMV of their own. A prompt goes through GEMM, with a load that dequantises or, where
the model allows 8-bit activations, with integer dot products.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from wgonnx.kernels.gemm import choosing, gemm, gemv, tiled
from wgonnx.kernels.integer_dots import wants_dots
from wgonnx.kernels.layout import in_pieces
from wgonnx.kernels.tiles import MAX_TEAM_ROWS, PANEL, block_tiles, teams
from wgonnx.tensor import (
    Dim,
    Function,
    Out,
    Primitive,
    Target,
    Tensor,
    arange,
    constant,
    dim,
    full,
    launch_all,
)
from wgonnx.tensor.dtypes import FLOAT32, INT32, UINT8, UINT32, bits
from wgonnx.tensor.views import Words, is_arrangement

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


def repacked(codes: Tensor, width: int) -> Tensor:
    """Whole numbers of `width` bits as bytes, lowest bits first: undoes `unpacked`."""
    return _joined(codes.cast(UINT32), width, 8 // width).cast(UINT8)


def _joined(codes: Tensor, width: int, count: int) -> Tensor:
    groups = in_pieces(codes, -1, count)
    return reduce(or_, (groups.at(-1, n) * (1 << width * n) for n in range(count)))


class Format(NamedTuple):
    """What codes mean: (code - zero point) * scale, or else `book`[code] * scale."""

    width: int
    block_size: int
    book: tuple[float, ...] = ()


@dataclass(frozen=True)
class Panels:
    """Quantised matrices as the kernels read them: each part is [matrix, panel, length, PANEL]."""

    form: Format
    n: Dim
    words: Tensor
    scales: Tensor
    zeros: Tensor | None

    @classmethod
    def of(cls, form: Format, codes: Tensor, scales: Tensor, zeros: Tensor | None) -> Panels:
        """From parts with a row for each column: [..., N, bytes] and [..., N, blocks]."""
        is_stored = codes.constant and is_arrangement(codes)
        words = Words(codes) if is_stored else _joined(codes.cast(UINT32), 8, 4)
        zeros = None if zeros is None else _in_panels(zeros)
        return cls(form, scales.shape[-2], _in_panels(words), _in_panels(scales), zeros)

    @property
    def k(self) -> Dim:
        return self.scales.shape[2] * self.form.block_size

    def centres(self, times: int = 1) -> Tensor:
        """The zero points, `times` for each block."""
        if self.form.book:
            return full(self.scales.repeat(2, times).shape, 0, FLOAT32)
        return zero_points(self.zeros, self.scales, self.form.width, 2, times)

    def dequantised(self) -> Tensor:
        width, block_size, book = self.form
        codes = unpacked(self.words, width, 2)
        values = looked_up(codes, book) if book else codes - self.centres(block_size)
        return values * self.scales.repeat(2, block_size).cast(FLOAT32)


def looked_up(codes: Tensor, book: Sequence[float]) -> Tensor:
    return constant(book, FLOAT32).take(0, codes.cast(INT32))


def _in_panels(x: Tensor) -> Tensor:
    matrices = x.reshape([dim.product(x.shape[:-2]), *x.shape[-2:]])
    return in_pieces(matrices, 1, PANEL).swap(2, 3).stored()


@Primitive
def blocked_product(
    target: Target,
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    form: Format,
    in_bytes: bool = False,
) -> Tensor:
    """[..., K] times one quantised matrix. With `in_bytes`, `a` may be rounded to 8 bits."""
    b, m = Panels.of(form, codes, scales, zeros), dim.product(a.shape[:-1])
    rows, shape = a.reshape([1, m, a.shape[-1]]), [*a.shape[:-1], b.n]
    # A code less its zero point must fit a signed byte.
    fits = zeros is None or (zeros.dtype == UINT8 and form.width < 8)
    may_round = m > MAX_TEAM_ROWS and in_bytes and fits and form.block_size >= DEPTH
    if may_round and wants_dots(target, "block product", [m, b.k, b.n]):
        return _with_dots(target, rows.pad_to(2, b.k), b).reshape(shape)
    return stacked_product(target, rows, b).reshape(shape)


def stacked_product(target: Target, a: Tensor, b: Panels, chosen: Tensor | None = None) -> Tensor:
    """Each stack of [stack, m, K] times its own matrix, or the one that it has `chosen`."""
    (stacks, m, _), (width, block_size, book) = a.shape, b.form
    a = a.pad_to(2, b.k)
    if m > MAX_TEAM_ROWS:
        return gemm(target, a, b.dequantised(), b.n, is_packed=True, chosen=chosen)
    depth = min(DEPTH, block_size)
    choices = teams(target, stacks, m, b.k // depth, b.n)
    return gemv(
        "gemv_quantised.wgsl",
        target,
        target.choose("quantised gemv", [stacks * m, b.k, b.n], choices),
        a,
        b.words,
        Out([stacks, m, b.n], a.dtype),
        reread=[],
        arithmetic="plain",
        scales=b.scales,
        zeros=b.centres(),
        book=constant(book, FLOAT32) if book else None,
        looks_up=bool(book),
        bits=width,
        block_size=block_size,
        depth=depth,
        stretches=b.k // depth,
        **choosing(chosen, b.words),
    )


def _with_dots(target: Target, a: Tensor, b: Panels) -> Tensor:
    (_, m, k), n, width = a.shape, b.n, b.form.width
    words, scales, phases = b.words.squeeze(0), b.scales.squeeze(0), 8 // width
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
    centres = b.centres(times).squeeze(0)
    signed = _centred_bytes(width)(phase.reshape(centres.shape), centres, words.repeat(1, phases))
    return tiled(
        target.choose("block gemm", [m, k, n], block_tiles(target, m, k, n)),
        a_words.reshape([1, m, k // 4]),
        signed.unsqueeze(0),
        Out([1, m, n], a.dtype),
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
