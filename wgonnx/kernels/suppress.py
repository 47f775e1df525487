"""Greedy non-maximum suppression of boxes that are sorted already."""

from __future__ import annotations

from wgonnx.kernels.reduce import BUSY_LANES
from wgonnx.tensor import Out, Tensor, dim, full, launch_all
from wgonnx.tensor.dtypes import BOOL, INT32, UINT32

TILE = 256
"""Boxes of a row that are decided at a time."""
MAX_TURNS = 128
"""Boxes that one invocation tests in a step. It keeps within old lavapipe's loop budget."""


def suppress(
    boxes: Tensor, present: Tensor, threshold: Tensor, limit: Tensor
) -> tuple[Tensor, Tensor]:
    """The places of the boxes that each row keeps, and how many those are.

    boxes: [rows, width, 4], best first; each is its low corner and then its high one.
    present: [rows, width], false for padding.
    threshold: a box goes if its intersection over union with a kept one is more than this.
    limit: the most that a row keeps, as a uint32.
    """
    rows, width = present.shape
    tiles_at_once = max(1, BUSY_LANES["gpu"] // (TILE * max(dim.hint(rows), 1)))
    team = TILE * (tiles_at_once + width // (TILE * MAX_TURNS))
    zero = full([], 0, UINT32)
    kept, progress, _, _ = launch_all(
        "indexing/suppress.wgsl",
        items=rows * team,
        steps=2 * dim.ceil_div(width, TILE),
        work=rows * width * TILE,
        reread=["boxes", "threshold", "limit"],
        boxes=boxes,
        threshold=threshold,
        limit=limit,
        kept=Out([rows, width], UINT32, start=zero),
        progress=Out([rows, 2], UINT32, start=zero),
        alive=Out([rows, width], BOOL, start=present),
        overlaps=Out([rows, TILE, TILE // 32], UINT32),
        tile=TILE,
        team=team,
        width=width,
    )
    return kept.cast(INT32), progress.at(1, 1).cast(INT32)
