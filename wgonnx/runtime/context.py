"""A session's parts on its device, which every plan is bound to and run with."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

from wgonnx.compiler.stages import Options
from wgonnx.gpu.device import Device
from wgonnx.gpu.recorder import Recorder
from wgonnx.runtime.faults import FaultTracker
from wgonnx.runtime.pool import ScratchPool
from wgonnx.runtime.transfers import Transfers
from wgonnx.runtime.weights import WeightCache
from wgonnx.tensor import Target, switches


@dataclass(frozen=True)
class Context:
    options: Options
    recorder: Recorder
    faults: FaultTracker
    pool: ScratchPool
    weights: WeightCache

    @classmethod
    def open(cls, device: Device, target: Target) -> Context:
        options = Options(target, switches.from_environment(), os.getenv("WGONNX_POISON") == "1")
        pool = ScratchPool(device, target.max_binding_bytes)
        return cls(options, Recorder(device), FaultTracker(pool), pool, WeightCache())

    @cached_property
    def transfers(self) -> Transfers:
        return Transfers(self.recorder, self.faults, self.options)
