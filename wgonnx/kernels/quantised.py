"""Products with weights of 2, 4 or 8 bits, quantised in blocks along K.

The codes stay packed, a word for several steps of K, in the panels that GEMM reads. A prompt
goes through GEMM with a load that dequantises, and a single token through a GEMV of its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from wgonnx.kernels.layout import in_pieces
from wgonnx.kernels.matmul import PANEL, gemm
from wgonnx.tensor import Dim, Function, Out, Primitive, Target, Tensor, arange, dim, full, launch
from wgonnx.tensor.dtypes import FLOAT32, UINT8, bits
from wgonnx.tensor.views import Words

MAX_GEMV_ROWS = 4
DEPTH = 32
"""Steps of K in one pass of the GEMV's loop, if a block has as many."""
WIDE = 4096
"""With so many columns, a workgroup for each panel is enough to keep a GPU busy."""


@dataclass(frozen=True)
class Team:
    """A workgroup of the GEMV: `across` quads of columns, each with `down` lanes along K."""

    across: int
    down: int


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
    """So many `times` one for each scale, as float32. Bytes hold them packed along `axis`.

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
) -> Tensor:
    """[..., K] times stored weights, given with a row for each column: [N, bytes], [N, blocks]."""
    n, k = scales.shape[0], scales.shape[1] * block_size
    m, shape = dim.product(a.shape[:-1]), [*a.shape[:-1], n]
    a = a.reshape([m, a.shape[-1]]).pad_to(1, k)
    words, scales = _in_panels(Words(codes)), _in_panels(scales)
    zeros = None if zeros is None else _in_panels(zeros)
    if m > MAX_GEMV_ROWS:
        centred = unpacked(words, width, 1) - zero_points(zeros, scales, width, 1, block_size)
        panels = centred * scales.repeat(1, block_size).cast(FLOAT32)
        return gemm(target, a.unsqueeze(0), panels.unsqueeze(0), n, is_packed=True).reshape(shape)
    team = target.choose("quantised gemv", [m, k, n], _teams(target, n))
    depth, quads = min(DEPTH, block_size), dim.ceil_div(n, 4)
    return launch(
        "gemv_quantised.wgsl",
        workgroups=m * dim.ceil_div(quads, team.across),
        lanes=team.across * team.down,
        reread=["a"],
        work=m * k * n,
        a=a,
        b=words,
        scales=scales,
        zeros=zero_points(zeros, scales, width, 1),
        y=Out([m, n], a.dtype),
        team=team,
        bits=width,
        block_size=block_size,
        depth=depth,
        stretches=k // depth,
        panel=PANEL,
        rows=m,
        n_quads=quads,
    ).reshape(shape)


def _teams(target: Target, n: Dim) -> list[Team]:
    """The default comes first. None has been measured on a real GPU."""
    alone, wide, narrow = Team(8, 1), Team(8, 8), Team(2, 32)
    best = alone if target.family == "cpu" else wide if n >= WIDE else narrow
    return list(dict.fromkeys([best, wide, narrow, Team(8, 16), Team(4, 32), alone]))


def _in_panels(x: Tensor) -> Tensor:
    """[N, length] stored as [panels, length, PANEL]."""
    return in_pieces(x, 0, PANEL).swap(1, 2).stored()
