"""Gives a float16 tensor that lies at two bytes an element a word for each."""

from __future__ import annotations

import math
from dataclasses import replace

from wgonnx.compiler.fuse import fuse
from wgonnx.compiler.guards import Guards
from wgonnx.runtime.executable import Executable
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.values import OnDevice
from wgonnx.tensor import dim
from wgonnx.tensor.leaves import Input


def widened(machine: Machine, value: OnDevice) -> OnDevice:
    """Its size is a symbol, so that all tensors share one pipeline."""
    guards, size = Guards(), math.prod(value.shape)
    with dim.consulting(guards):
        x = Input([guards.symbol("size", size) if size > 1 else size], value.dtype, 0, halved=True)
        executable = Executable(machine, fuse([x], machine.target), guards, ())
    (lease,) = executable.run(tuple(guards.symbols.values()), [value], {})
    return replace(value, lease=lease)
