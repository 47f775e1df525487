"""The value that the trace makes, and that simplify and lower rewrite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from wgonnx.tensor import Dim, Tensor


class Append(NamedTuple):
    """Output number `output` continues the argument `argument`. The last five are bytes of each
    run: the argument lies from `begin` to `start`, and the output from `shown` to `stop`."""

    output: int
    argument: int
    runs: Dim
    begin: Dim
    start: Dim
    shown: Dim
    stop: Dim
    pitch: Dim


@dataclass(frozen=True)
class Computation:
    """The tensors that a plan computes on the device. The sets hold positions in `outputs`."""

    outputs: tuple[Tensor, ...]
    kept: frozenset[int] = frozenset()
    """Those that the user keeps on the device."""
    halved: frozenset[int] = frozenset()
    """Those that may hold float16 at two bytes an element."""
    appends: tuple[Append, ...] = ()
    precomputes: bool = True
    """Whether work on constants is done once, by plans of its own."""
