"""The variants of attention, and which of them suits a size and a device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wgonnx.kernels.defaults import BUSY_WORKGROUPS, defaults_for
from wgonnx.tensor import Dim, Target, dim

TILE_KEYS = 32
"""Keys that the kernels for real GPUs take at a time, at the least."""
MAX_DECODING_ROWS = 8
MAX_KEY_PIECES = 128
MAX_CAPPED_KEYS = 8192
"""The keys that one workgroup can take within old lavapipe's budget of loop passes."""
MIN_SPLIT_KEYS = 256
"""Fewer are over before the dispatch that would merge their pieces."""


@dataclass(frozen=True)
class Tiled:
    """`across` by `down` lanes, each with the scores of four keys and four rows."""

    across: int
    down: int
    rolled: bool
    """Whether to keep the driver from unrolling the loops over workgroup memory."""
    split_keys: bool = False
    template = "attention/tiled.wgsl"
    granule = 4
    """Heads are padded to a multiple of so many quads."""

    @property
    def lanes(self) -> int:
        return self.across * self.down

    @property
    def rows(self) -> int:
        return 4 * self.down

    @property
    def value_keys(self) -> int:
        """How many keys' values are fetched at a time."""
        return min(TILE_KEYS, 512 // self.across)

    def slab(self, key_quads: int) -> int:
        """How many quads of a head are fetched at a time."""
        return 8 if key_quads % 8 == 0 and self.across <= 16 else 4

    def cells(self, key_quads: int) -> int:
        """Cells of workgroup memory: for queries and keys, or for shares and values."""
        first = (self.rows + 4 * self.across) * (self.slab(key_quads) + 1)
        return max(first, (self.rows + self.value_keys) * self.across)


@dataclass(frozen=True)
class Decoding:
    rows: int
    lanes: int
    split_keys: bool = False
    template = "attention/decoding.wgsl"
    granule = 1

    def across(self, value_quads: int) -> int:
        """Lanes that span a value. They leave each lane four of a tile's keys at the least."""
        return max(1 << (value_quads - 1).bit_length(), 4 * self.lanes // TILE_KEYS)


@dataclass(frozen=True)
class Registers:
    queries: int
    """For each lane."""
    keys: int = 1
    """Keys in one pass of its loop."""
    split_keys: bool = False
    template = "attention/registers.wgsl"
    lanes = 8
    granule = 1

    @property
    def rows(self) -> int:
        return self.queries * self.lanes


Variant = Tiled | Decoding | Registers


def variants(
    target: Target, heads: Dim, rows: Dim, length: Dim, key_quads: int, value_quads: int
) -> list[Variant]:
    """For so many key heads, with so many rows each. The default comes first."""
    few = rows if isinstance(rows, int) and rows <= MAX_DECODING_ROWS else None
    # The queries lie in workgroup memory, which has no room for eight large ones.
    count = min(few or MAX_DECODING_ROWS, MAX_DECODING_ROWS if key_quads <= 32 else 4)
    decoding = Decoding(count, lanes=128 if count <= 4 and value_quads <= 32 else 256)
    tiled = _tiles(target, value_quads)
    best: Variant
    if target.family == "cpu":
        best = Registers(1) if few or key_quads > 32 else Registers(3, keys=2)
    else:
        best = decoding if few else tiled[0]
        is_short = isinstance(length, int) and length < MIN_SPLIT_KEYS
        jobs = heads * dim.ceil_div(rows, best.rows)
        # A symbolic number of queries will grow, and then fill the device by itself.
        is_idle = isinstance(rows, int) and 2 * dim.hint(jobs) <= BUSY_WORKGROUPS
        best = replace(best, split_keys=is_idle and not is_short)
    other = replace(best, split_keys=not best.split_keys)
    splitting = replace(decoding, split_keys=True)
    return list(dict.fromkeys([best, other, *tiled, splitting, Registers(1), Registers(3, keys=2)]))


def _tiles(target: Target, value_quads: int) -> list[Tiled]:
    """First the one whose lanes span a value with the least padding, of those that fit."""
    defaults = defaults_for(target)
    tiles = [Tiled(*lanes, defaults.rolled) for lanes in ((16, 8), (8, 16), (32, 4), (8, 8))]

    def cost(tile: Tiled) -> tuple[bool, int]:
        columns = -(-value_quads // tile.across)
        return 16 * columns > max(defaults.sums, 32), columns * tile.across

    first, *others = sorted((tile for tile in tiles if value_quads <= 4 * tile.across), key=cost)
    return [first, *others, replace(first, rolled=not first.rolled)]


def pieces_of(target: Target, variant: Variant, jobs: Dim, length: Dim) -> tuple[Dim, Dim | None]:
    """How many keys a workgroup takes, and the most pieces that makes, or None if they are whole.

    Neither leaves a guard on a cache's length, so one plan and one buffer serve as it grows.
    """
    most = min(max(-(-4 * BUSY_WORKGROUPS // dim.hint(jobs)), 2), MAX_KEY_PIECES)
    if target.caps_loops and length > MAX_CAPPED_KEYS * (most if variant.split_keys else 1):
        return MAX_CAPPED_KEYS, dim.ceil_div(length, MAX_CAPPED_KEYS)
    if not variant.split_keys:
        return length, None
    tile = 4 * variant.across if isinstance(variant, Tiled) else TILE_KEYS
    return dim.ceil_div(length, most * tile) * tile, most
