"""Launches the kernels of a matrix product: the tiled ones for many rows, and the GEMV for few.

The right operand is read in panels of 32 columns. Weights are packed that way once, and every
variant reads the same layout, so a prompt and a single token share one copy of them.
"""

from __future__ import annotations

from typing import Any

from wgonnx.kernels.layout import in_pieces, in_quads
from wgonnx.kernels.rows import normalised_in_place
from wgonnx.kernels.tiles import PANEL, RegisterTile, SharedTile, Team, Tile, tiles
from wgonnx.tensor import Dim, Out, Target, Tensor, dim, dtypes, launch, switches, views
from wgonnx.tensor.dim import Shape
from wgonnx.tensor.dtypes import FLOAT16, INT32, DType

MAX_K = 1 << 15
"""A longer K is cut into pieces, to keep within old lavapipe's budget of loop passes."""
MAX_SPLIT_OUTPUTS = 1 << 19
"""A product that grows past this fills a GPU as it is, and its pieces would only take memory."""
SMALL_GEMV = 1 << 22
"""Up to so many weights, a dispatch costs more than doing its work anew in every workgroup."""


def in_panels(b: Tensor) -> Tensor:
    """[..., k, n] as [..., panel, k, 32], with zeros up to a whole quad of K and a whole panel."""
    return in_pieces(in_quads(b, -2), -1, PANEL).swap(-2, -3)


def in_stacks(a: Tensor, panels: Tensor) -> tuple[Shape, Tensor, Tensor]:
    """Their leading axes broadcast together, and both with those as one axis."""
    stacks = views.broadcast_shapes(a.shape[:-2], panels.shape[:-3])
    count, (m, k), matrix = dim.product(stacks), a.shape[-2:], panels.shape[-3:]
    if dim.same(dim.product(panels.shape[:-3]), 1):
        return stacks, a.reshape([1, count * m, k]), panels.reshape([1, *matrix])
    a = a.expand([*stacks, m, k]).reshape([count, m, k])
    return stacks, a, panels.expand([*stacks, *matrix]).reshape([count, *matrix])


def gemm(
    target: Target,
    a: Tensor,
    panels: Tensor,
    n: Dim,
    is_packed: bool,
    *,
    dots: bool = False,
    chosen: Tensor | None = None,
) -> Tensor:
    """[stack, m, k] times [stack, panel, k, 32], of whose columns `n` count.

    With `dots`, both hold words of four signed bytes along K, and the result is int32. With
    `chosen`, each stack of `a` picks its own of `panels`: see `choosing`.
    """
    stacks, m, k = a.shape
    name = "integer gemm" if dots else "gemm"
    tile = target.choose(name, [stacks, m, k, n], tiles(target, stacks, m, k, n))
    arithmetic = "dots" if dots else _arithmetic(target, tile, a.dtype)
    common: dict[str, Any] = {"arithmetic": arithmetic, "reread": [] if is_packed else ["b"]}
    common |= choosing(chosen, panels)
    y = Out([stacks, m, n], INT32 if dots else a.dtype)
    if isinstance(tile, Team):
        return gemv("gemv.wgsl", target, tile, a, panels, y, stretches=k // 4, **common)
    return tiled(tile, a, panels, y, **common)


def choosing(chosen: Tensor | None, panels: Tensor) -> dict[str, Any]:
    """The arguments for macros/stacks.wgsl. A stack that chooses past the last matrix is idle."""
    return {} if chosen is None else {"chosen": chosen.stored(), "matrices": panels.shape[0]}


def _arithmetic(target: Target, tile: Tile, dtype: DType) -> str:
    """Slabs of float16 take half the workgroup memory. Only `precision` lets sums be so narrow."""
    if isinstance(tile, SharedTile) and dtypes.is_float(dtype) and "shader-f16" in target.features:
        if target.precision == "float16":
            return "halves"
        if dtype == FLOAT16:
            return "mixed"
    return "plain"


def tiled(
    tile: SharedTile | RegisterTile, a: Tensor, b: Tensor, y: Out, reread: list[str], **others: Any
) -> Tensor:
    (stacks, m, n), k = y.shape, a.shape[-1]
    arguments = _grid(tile, a, b, y) | _as_windows(a) | others
    arguments["unbaked"] += ["row_sizes", "depth_sizes"]
    if isinstance(tile, RegisterTile):
        return launch("gemm_registers.wgsl", reread=["a", *reread], **arguments)
    pieces = tile.pieces if tile.pieces > 1 and stacks * m * n <= MAX_SPLIT_OUTPUTS else 1
    arguments["workgroups"] *= pieces
    arguments["unbaked"] += ["pieces", "piece_quads"]
    if pieces > 1:
        arguments["y"] = Out([stacks * pieces, m, n], dtypes.on_device(y.dtype))
    sums = launch(
        "gemm_shared.wgsl",
        reread=["a", *reread],
        scaled="a_scales" in others,
        shareable=["ragged"],
        ragged=int(not dim.multiple_of(k, tile.depth)),
        pieces=pieces,
        piece_quads=dim.ceil_div(k, pieces * tile.depth) * (tile.depth // 4),
        **arguments,
    )
    if pieces == 1:
        return sums
    return launch(
        "gemm_pieces.wgsl",
        items=stacks * m * dim.ceil_div(n, 4),
        unbaked=["m", "n_quads", "pieces"],
        in_range=True,
        x=sums.reshape([stacks, pieces, m, n]),
        y=y,
        m=m,
        n_quads=dim.ceil_div(n, 4),
        pieces=pieces,
    )


def gemv(
    template: str,
    target: Target,
    team: Team,
    a: Tensor,
    b: Tensor,
    y: Out,
    reread: list[str],
    **others: Any,
) -> Tensor:
    """A small one takes in the elementwise work before it, and a normalisation before that."""
    arguments: dict[str, Any] = {"norm": None, **_grid(team, a, b, y), **others}
    arguments["unbaked"] += ["stretches"]
    is_small = dim.hint(a.shape[0] * a.shape[-1] * y.shape[-1]) <= SMALL_GEMV
    if not (
        is_small
        and switches.is_on("fusion")
        and team.down > 1
        and dim.hint(a.shape[1]) <= team.rows
    ):
        return launch(template, reread=["a", *reread], **arguments)
    if found := normalised_in_place(a):
        arguments["x"], arguments["a"], arguments["norm"] = found
        return launch(template, reread=["x", *reread], summed=["x"], width=a.shape[-1], **arguments)
    return launch(template, reread=reread, **arguments)


def _grid(tile: Tile, a: Tensor, b: Tensor, y: Out) -> dict[str, Any]:
    """What the launches of all variants have in common."""
    stacks, m, n = y.shape
    down, across = dim.ceil_div(m, tile.height), dim.ceil_div(n, tile.width)
    return {
        "workgroups": stacks * down * across,
        "lanes": tile.lanes,
        "unbaked": ["m", "k_quads", "n_quads", "tiles_down", "tiles_across"],
        "work": a.size * n,
        "in_range": True,
        "a": a,
        "b": b,
        "y": y,
        "element": dtypes.on_device(a.dtype),
        "tile": tile,
        "panel": PANEL,
        "m": m,
        "k_quads": a.shape[-1] // 4,
        "n_quads": dim.ceil_div(n, 4),
        "tiles_down": down,
        "tiles_across": across,
    }


def _as_windows(a: Tensor) -> dict[str, Any]:
    """Where `a` flattens a view, such as a convolution's windows: three axes each for M and K."""
    stacks, m, k = a.shape
    if isinstance(a, views.Reshape) and isinstance(a.source, views.Strided):
        depths, rest = _last_axes(a.source.shape, k)
        rows, _ = _last_axes(rest, m)
        if not dim.multiple_of(depths[-1], 4):
            depths = 1, 1, k
        if not dim.same_shape([*rows[:2], *depths[:2]], [1] * 4):
            return {
                "a": a.reshape([stacks, *rows, *depths]),
                "row_sizes": rows[1:],
                "depth_sizes": (depths[1], depths[2] // 4),
            }
    return {"row_sizes": (), "depth_sizes": ()}


def _last_axes(shape: Shape, size: Dim) -> tuple[Shape, Shape]:
    """Three factors of `size`, which are the last axes of `shape` if they can be, and the rest."""
    shape = tuple(axis for axis in shape if not dim.same(axis, 1))
    for start in range(len(shape) + 1):
        if dim.same(dim.product(shape[start:]), size):
            *outer, middle, inner = 1, 1, *shape[start:]
            return (dim.product(outer), middle, inner), shape[:start]
    return (1, 1, size), ()
