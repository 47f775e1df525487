"""The simplify stage: rewrites that are right for any device."""

from __future__ import annotations

from dataclasses import replace

from wgonnx.compiler.appends import in_place
from wgonnx.compiler.computation import Computation
from wgonnx.compiler.narrowing import in_float32
from wgonnx.patterns import recognise
from wgonnx.tensor import Target, switches


def simplify(work: Computation, target: Target) -> Computation:
    if target.fast_float64:
        work = replace(work, outputs=tuple(in_float32(work.outputs)))
    if switches.is_on("patterns"):
        work = replace(work, outputs=tuple(recognise(work.outputs)))
    return in_place(work)
