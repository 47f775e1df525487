"""The generate stage: writes the WGSL of each dispatch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from wgonnx import stops
from wgonnx.compiler.fuse import Schedule
from wgonnx.tensor import Target
from wgonnx.tensor.core import OnBehalfOf
from wgonnx.wgsl.shader import Dispatch, Drafted, Shader, finish


@dataclass(frozen=True)
class Shaders:
    schedule: Schedule
    steps: tuple[tuple[Dispatch, Shader], ...]


def generate(schedule: Schedule, _: Target) -> Shaders:
    alike: dict[Hashable, dict[Dispatch, Drafted]] = defaultdict(dict)
    for dispatch in schedule.dispatches:
        with OnBehalfOf(dispatch.origin):
            drafted = Drafted(dispatch, schedule.storages)
        alike[drafted.outline][dispatch] = drafted
    shaders: dict[Dispatch, Shader] = {}
    for group in alike.values():
        stops.check()
        shaders.update(zip(group, finish(list(group.values())), strict=True))
    return Shaders(schedule, tuple((x, shaders[x]) for x in schedule.dispatches))
