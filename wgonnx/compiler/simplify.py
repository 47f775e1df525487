"""The simplify stage: rewrites that are right for any device."""

from __future__ import annotations

from dataclasses import replace

from wgonnx.compiler.appends import in_place
from wgonnx.compiler.computation import Computation
from wgonnx.patterns import recognise
from wgonnx.tensor import Target, switches


def simplify(work: Computation, _: Target) -> Computation:
    if switches.is_on("patterns"):
        work = replace(work, outputs=tuple(recognise(work.outputs)))
    return in_place(work)
