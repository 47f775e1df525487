"""Matrix products. Convolutions and quantised products come here too, as views and maps of these.

The right operand is read in panels of 32 columns. Weights are packed that way once, and every
variant reads the same layout, so a prompt and a single token share one copy of them.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgonnx.errors import require, require_fit
from wgonnx.kernels.layout import in_pieces, in_quads, packed
from wgonnx.kernels.reduce import total
from wgonnx.tensor import (
    Dim,
    Out,
    Primitive,
    Target,
    Tensor,
    broadcast_shapes,
    dim,
    dtypes,
    launch,
    views,
)
from wgonnx.tensor.joins import require_same_type

PANEL = 32
MAX_DEPTH = 1 << 15
"""A longer K is cut into pieces, to keep within old lavapipe's budget of loop passes."""
BUSY_WORKGROUPS = 128
"""A GPU wants about so many tiles, which matters more than how large they are."""
TALL_TILE_WORK = 1 << 24
"""Multiply-adds from which 32 rows, a fifth faster than 16 on lavapipe, repay their compiling."""
TYPICAL_ROWS = 128
"""What to expect of a symbolic row count, so that the choice of tile survives a new length."""


@dataclass(frozen=True)
class SharedTile:
    """`across` by `down` invocations, each with `rows` by `quads` vec4s; `depth` steps of K."""

    across: int
    down: int
    rows: int
    quads: int
    depth: int
    template = "gemm_shared.wgsl"

    @property
    def lanes(self) -> int:
        return self.across * self.down

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.quads * 4


@dataclass(frozen=True)
class RegisterTile:
    rows: int
    broadcast: bool = False
    prefetch: bool = False
    template = "gemm_registers.wgsl"
    lanes = PANEL // 4
    width = PANEL

    @property
    def height(self) -> int:
        return self.rows


@dataclass(frozen=True)
class RowTile:
    lanes: int
    template = "gemv.wgsl"
    height = 1
    width = PANEL


Tile = SharedTile | RegisterTile | RowTile

# Largest first. None has been measured on a real GPU; these are the sizes that peers publish.
SHARED_TILES = (
    SharedTile(8, 8, rows=8, quads=2, depth=16),
    SharedTile(8, 8, rows=8, quads=1, depth=16),
    SharedTile(8, 8, rows=4, quads=1, depth=32),
    SharedTile(16, 16, rows=4, quads=1, depth=16),
    SharedTile(16, 16, rows=8, quads=2, depth=8),
    SharedTile(8, 8, rows=2, quads=1, depth=32),
)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul."""
    require_same_type([a, b])
    require(a.rank and b.rank, "cannot multiply scalars as matrices")
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2 if b.rank > 1 else -1)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    fault = f"cannot multiply {dim.show(a.shape)} by {dim.show(b.shape)}"
    require_fit(a.shape[-1] == b.shape[-2], f"{fault}: the inner sizes differ")
    if not dtypes.is_float(a.dtype) and dtypes.bits(a.dtype) != 32:
        return total(a.unsqueeze(-1) * b.unsqueeze(-3), [-2])
    stacks = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return product([*stacks, a.shape[-2], b.shape[-1]], a.dtype, a, b)


@Primitive
def product(target: Target, a: Tensor, b: Tensor) -> Tensor:
    stacks = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k > MAX_DEPTH:
        a, b = in_pieces(a, -1, MAX_DEPTH), in_pieces(b, -2, MAX_DEPTH)
        return total(matmul(a.swap(-2, -3), b), [-3])
    panels = _panels(target, b)
    count = dim.product(stacks)
    if dim.same(dim.product(b.shape[:-2]), 1):
        a, panels = a.reshape([1, count * m, k]), panels.reshape([1, *panels.shape[-3:]])
    else:
        a = a.expand([*stacks, m, k]).reshape([count, m, k])
        panels = panels.expand([*stacks, *panels.shape[-3:]]).reshape([count, *panels.shape[-3:]])
    return gemm(target, in_quads(a), panels, n, b.constant).reshape([*stacks, m, n])


def gemm(target: Target, a: Tensor, panels: Tensor, n: Dim, is_packed: bool) -> Tensor:
    """[stack, m, k] times [stack, panel, k, 32], of whose columns `n` count."""
    stacks, m, k = a.shape
    tile = target.choose("gemm", [stacks, m, k, n], tiles(target, stacks, m, k, n))
    down, across = dim.ceil_div(m, tile.height), dim.ceil_div(n, tile.width)
    # For one row, repeating a little elementwise work in each workgroup beats a dispatch for it.
    inlines_a = isinstance(tile, RowTile) and dim.hint(across) <= BUSY_WORKGROUPS
    return launch(
        tile.template,
        workgroups=stacks * down * across,
        lanes=tile.lanes,
        reread=[name for name, inlined in (("a", inlines_a), ("b", is_packed)) if not inlined],
        unbaked=["m", "k_quads", "n_quads", "tiles_down", "tiles_across"],
        work=a.size * n,
        a=a,
        b=panels,
        y=Out([stacks, m, n], a.dtype),
        element=dtypes.on_device(a.dtype),
        halved=dtypes.is_float(a.dtype) and target.computes_in_halves,
        tile=tile,
        panel=PANEL,
        m=m,
        k_quads=k // 4,
        n_quads=dim.ceil_div(n, 4),
        tiles_down=down,
        tiles_across=across,
    )


def tiles(target: Target, stacks: Dim, m: Dim, k: Dim, n: Dim) -> list[Tile]:
    """Every variant that the device can run, the default first."""
    rows = m if isinstance(m, int) else max(dim.hint(m), TYPICAL_ROWS)
    subgroups = "subgroup" in target.features
    registers = [RegisterTile(1, prefetch=True), *map(RegisterTile, (1, 4, 16))]
    registers += [RegisterTile(count, broadcast=True) for count in (8, 16, 32) if subgroups]
    best: Tile
    if target.family == "cpu":
        roomy = -rows % 32 <= rows / 6 and rows * dim.hint(stacks * k * n) >= TALL_TILE_WORK
        height = 1 if rows == 1 else 4 if rows <= 4 else 32 if roomy and subgroups else 16
        best = RegisterTile(height, broadcast=subgroups and rows > 4, prefetch=rows == 1)
    elif rows <= 4:
        best = RowTile(128)
    else:
        size = dim.hint(stacks * n) * rows
        filling = (t for t in SHARED_TILES[:3] if size >= BUSY_WORKGROUPS * t.height * t.width)
        fitting = (t for t in filling if t.height <= rows and t.width <= max(dim.hint(n), PANEL))
        best = next(fitting, SHARED_TILES[2 if rows > 16 else -1])
    return list(dict.fromkeys([best, *SHARED_TILES, RowTile(128), RowTile(64), *registers]))


def _panels(target: Target, b: Tensor) -> Tensor:
    if not b.constant:
        return _in_panels(b)
    if target.precision == "float16" and b.dtype == dtypes.FLOAT32 and views.is_arrangement(b):
        return views.Halved(_in_panels(b)).stored().cast(b.dtype)
    return packed(b, _in_panels)


def _in_panels(b: Tensor) -> Tensor:
    return in_pieces(in_quads(b, -2), -1, PANEL).swap(-2, -3)
