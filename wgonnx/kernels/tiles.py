"""The variants of a matrix product, and which of them suits a size and a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wgonnx.kernels.defaults import BUSY_LANES, BUSY_WORKGROUPS, defaults_for
from wgonnx.tensor import Dim, Target, dim

PANEL = 32
"""The right operand is read in panels of so many columns."""
MAX_TEAM_ROWS = 4
TYPICAL_ROWS = 128
"""What to expect of a symbolic row count, so that the choice of tile survives a new length."""
TALL_TILE_WORK = 1 << 24
"""Multiply-adds from which 32 rows, a fifth faster than 16 on lavapipe, repay their compiling."""
PANEL_LOAD_ROWS = 4
"""On lavapipe, loading a tile's panel costs about as much as so many of its rows."""
MIN_SPLIT_DEPTH = 1024
"""A shorter K is over before the dispatch that would add up its pieces."""
MIN_PIECE, MAX_PIECES = 128, 32


@dataclass(frozen=True)
class SharedTile:
    """`across` by `down` lanes, each with `rows` by `quads` vec4s; `depth` steps of K at a time."""

    across: int
    down: int
    rows: int
    quads: int
    depth: int
    pieces: int = 1
    """The pieces into which K is split, each for a workgroup of its own."""

    @property
    def lanes(self) -> int:
        return self.across * self.down

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.quads * 4

    @property
    def sums(self) -> int:
        """How many each lane holds in registers."""
        return self.rows * self.quads * 4


@dataclass(frozen=True)
class RegisterTile:
    rows: int
    broadcast: bool = False
    prefetch: bool = False
    lanes = PANEL // 4
    width = PANEL

    @property
    def height(self) -> int:
        return self.rows


@dataclass(frozen=True)
class Team:
    """A workgroup of the GEMV: `across` quads of columns, each with `down` lanes along K."""

    across: int
    down: int
    rows: int

    @property
    def lanes(self) -> int:
        return self.across * self.down

    @property
    def height(self) -> int:
        return self.rows

    @property
    def width(self) -> int:
        return self.across * 4


Tile = SharedTile | RegisterTile | Team

# The defaults are chosen from these, largest first. Lanes must divide both slabs of a tile evenly.
LADDER = (
    SharedTile(8, 8, rows=8, quads=2, depth=16),
    SharedTile(16, 8, rows=8, quads=1, depth=16),
    SharedTile(16, 16, rows=4, quads=1, depth=16),
    SharedTile(8, 8, rows=8, quads=1, depth=16),
    SharedTile(8, 8, rows=4, quads=1, depth=32),
    SharedTile(8, 8, rows=2, quads=1, depth=32),
    SharedTile(16, 4, rows=2, quads=1, depth=32),
)
HUGE_TILE = SharedTile(16, 16, rows=8, quads=2, depth=8)
# For products of bytes with a scale for each 32: a slab is the eight words of one such block.
BLOCK_LADDER = (
    SharedTile(16, 8, rows=8, quads=1, depth=8),
    SharedTile(8, 8, rows=8, quads=1, depth=8),
    SharedTile(8, 8, rows=4, quads=1, depth=8),
)


def tiles(target: Target, stacks: Dim, m: Dim, k: Dim, n: Dim) -> list[Tile]:
    """Every variant that the device can run, the default first."""
    rows, subgroups = _expected(m), "subgroup" in target.features
    shared = _shared_tiles(LADDER, defaults_for(target).sums, stacks, m, k, n)
    few = teams(target, stacks, m, k // 4, n)
    registers = [RegisterTile(1, prefetch=True), *map(RegisterTile, (1, 4, 16))]
    registers += [RegisterTile(count, broadcast=True) for count in (8, 16, 32) if subgroups]
    best: Tile = few[0] if rows <= MAX_TEAM_ROWS else shared[0]
    if target.family == "cpu":
        is_large = subgroups and rows * dim.hint(stacks * k * n) >= TALL_TILE_WORK
        heights = (1,) if rows == 1 else (4,) if rows <= 4 else (32, 40, 16) if is_large else (16,)
        height = min(heights, key=lambda size: -(-rows // size) * (size + PANEL_LOAD_ROWS))
        best = RegisterTile(height, broadcast=subgroups and rows > 4, prefetch=True)
    few = few if rows <= MAX_TEAM_ROWS else few[:1]
    return list(dict.fromkeys([best, *shared, HUGE_TILE, *few, *registers]))


def block_tiles(target: Target, m: Dim, k: Dim, n: Dim) -> list[SharedTile]:
    """Each lane holds its sums twice: as integers for one block, and as floats."""
    return _shared_tiles(BLOCK_LADDER, defaults_for(target).sums // 2, 1, m, k, n)


def teams(target: Target, stacks: Dim, m: Dim, stretches: Dim, n: Dim) -> list[Team]:
    """For a GEMV whose K has so many stretches. The widest that still fills the device is first."""
    quads = dim.hint(stacks * dim.ceil_div(n, 4))
    if target.family == "cpu":
        best = 8, 1
    elif quads >= 8 * BUSY_WORKGROUPS:
        best = 8, 8 if 8 * quads >= BUSY_LANES else 16
    elif quads >= 4 * BUSY_WORKGROUPS:
        best = 4, 32 if dim.hint(stretches) >= 32 else 16
    else:
        best = 2, 64 if dim.hint(stretches) >= 128 else 32
    shapes = dict.fromkeys([best, (8, 8), (8, 16), (4, 32), (2, 32), (8, 1)])
    return [Team(*shape, rows=min(_expected(m), MAX_TEAM_ROWS)) for shape in shapes]


def _expected(m: Dim) -> int:
    return m if isinstance(m, int) else max(dim.hint(m), TYPICAL_ROWS)


def _shared_tiles(
    ladder: Sequence[SharedTile], sums: int, stacks: Dim, m: Dim, k: Dim, n: Dim
) -> list[SharedTile]:
    """First the largest tile of which there are enough, or else the first that is small."""
    rows, columns, depth = _expected(m), dim.hint(n), dim.hint(k)

    def count(tile: SharedTile) -> int:
        return dim.hint(stacks) * -(-rows // tile.height) * -(-columns // tile.width)

    def suits(tile: SharedTile) -> bool:
        if tile.height * tile.width <= PANEL * PANEL:
            return tile.height < 2 * rows
        fits = tile.height <= rows and tile.width <= max(columns, PANEL)
        return fits and tile.sums <= sums and count(tile) >= BUSY_WORKGROUPS

    def split(tile: SharedTile) -> SharedTile:
        lanes = count(tile) * tile.lanes
        if depth < MIN_SPLIT_DEPTH or count(tile) >= BUSY_WORKGROUPS or lanes >= BUSY_LANES:
            return tile
        return replace(tile, pieces=min(-(-BUSY_LANES // lanes), depth // MIN_PIECE, MAX_PIECES))

    best = split(next(filter(suits, ladder), ladder[-1]))
    finer = replace(best, pieces=2 * best.pieces)
    return list(dict.fromkeys([best, replace(best, pieces=1), finer, *map(split, ladder)]))
