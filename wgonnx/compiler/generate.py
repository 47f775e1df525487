"""The generate stage: writes the WGSL of each dispatch."""

from __future__ import annotations

from dataclasses import dataclass

from wgonnx.compiler.fuse import Schedule
from wgonnx.tensor import Target
from wgonnx.tensor.core import OnBehalfOf
from wgonnx.wgsl import shader
from wgonnx.wgsl.shader import Dispatch, Shader


@dataclass(frozen=True)
class Shaders:
    schedule: Schedule
    steps: tuple[tuple[Dispatch, Shader], ...]


def generate(schedule: Schedule, _: Target) -> Shaders:
    steps = []
    for dispatch in schedule.dispatches:
        with OnBehalfOf(dispatch.origin):
            steps.append((dispatch, shader.generate(dispatch, schedule.storages)))
    return Shaders(schedule, tuple(steps))
