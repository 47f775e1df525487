"""Recurrences. Each is one dispatch that repeats along time, with no wait in between."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from wgonnx.kernels.layout import in_quads
from wgonnx.tensor import Out, Primitive, Target, Tensor, dim, launch_all
from wgonnx.tensor.dtypes import FLOAT32
from wgonnx.tensor.launches import LANES

TRIPS_PER_RUN = 1 << 15
"""A dispatch takes as many steps in time as fit old lavapipe's budget of loop passes."""
NARROW = 64
"""Up to this many hidden units, a whole workgroup would have too little to do for each."""
MAX_LOOPED_UNITS, MAX_LANES, MAX_RUN = 128, 256, 512
"""One workgroup reads the weights of more units in a longer time than a dispatch takes to start."""
WORK_PER_BARRIER = 1 << 18

ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "relu": (),
    "tanh": (),
    "sigmoid": (),
    "softsign": (),
    "softplus": (),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (1.0,),
}
"""What a cell can apply, each with the defaults of the alpha and beta that it takes."""


@dataclass(frozen=True)
class Looped:
    """A workgroup takes a row through many steps in time, with so many lanes for each unit."""

    team: int


@dataclass(frozen=True)
class Cell:
    kind: str
    """'RNN', 'GRU' or 'LSTM'."""
    activations: tuple[tuple[tuple[str, tuple[float, ...]], ...], ...]
    """For each direction, the names and parameters of its functions."""
    clip: float | None = None
    coupled: bool = False
    """An LSTM forgets as much as it admits."""
    resets_first: bool = False
    """A GRU applies its reset gate ahead of the recurrent weights."""


def recur(cell: Cell, fed: Tensor, weights: Tensor, initial: Tensor, extras: Tensor) -> Tensor:
    """The states after each step: [time, state, direction, row, unit]. An LSTM has two states.

    fed: the input's share of each gate, [time, direction, row, unit, gate].
    weights: [direction, unit, earlier unit, gate].
    initial: [state, direction, row, unit].
    extras: [direction, unit, n], an LSTM's peepholes or the bias of a GRU's candidate.
    """
    shape = [fed.shape[0], *initial.shape]
    return _recurrence(shape, FLOAT32, fed, weights, initial, extras, cell=cell)


@Primitive
def _recurrence(
    target: Target, fed: Tensor, weights: Tensor, initial: Tensor, extras: Tensor, *, cell: Cell
) -> Tensor:
    length, directions, rows, width, _ = fed.shape
    on_cpu = target.family == "cpu"
    best = 1 if on_cpu else 8 if dim.hint(width) <= NARROW else LANES
    variants: list[Any] = list(dict.fromkeys([best, 1, 8, LANES]))
    if isinstance(width, int) and width <= MAX_LOOPED_UNITS:
        most = MAX_LANES >> (width - 1).bit_length()
        variants[:0] = dict.fromkeys(map(Looped, [1 if on_cpu else min(most, 8), 1]))
    variant = target.choose("recurrent", [rows, width], variants)
    passes = 2 if cell.resets_first else 1
    lines, stages = directions * rows, length * passes
    if isinstance(variant, Looped):
        team, units = variant.team, int(width)
        run = min(MAX_RUN, TRIPS_PER_RUN // (units // team + 2 * team + 2))
        lanes, workgroups = -(-units * team // 8) * 8, lines
    else:
        team, run, lanes = variant, 0, LANES
        workgroups = dim.ceil_div(lines * width, LANES // team)
    per_dispatch = min(run, stages) if run and isinstance(stages, int) else run or 1
    states, *_ = launch_all(
        "recurrent/cell.wgsl",
        workgroups=workgroups,
        lanes=lanes,
        steps=dim.ceil_div(stages, run or 1),
        work=(4 * lines * width * width + WORK_PER_BARRIER * bool(run)) * per_dispatch,
        shareable=["stages", "rows"],
        fed=fed,
        weights=in_quads(weights).stored(),
        initial=initial,
        extras=extras,
        states=Out([length, *initial.shape], FLOAT32),
        scratch=Out([2, directions, rows, width], FLOAT32) if passes > 1 else None,
        kind=cell.kind,
        activations=cell.activations,
        clip=cell.clip,
        coupled=cell.coupled,
        passes=passes,
        team=team,
        run=run,
        stages=stages,
        rows=rows,
        width=width,
    )
    return states
