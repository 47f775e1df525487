"""The generate stage: writes the WGSL of each dispatch.

A model's layers repeat, so a dispatch that is the twin of an earlier one takes its shader.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from wgonnx import stops
from wgonnx.compiler.fuse import Schedule
from wgonnx.tensor import Target, Tensor
from wgonnx.tensor.core import OnBehalfOf, postorder
from wgonnx.tensor.elementwise import Checked
from wgonnx.tensor.leaves import Hole
from wgonnx.wgsl.shader import Dispatch, Drafted, Shader, finish
from wgonnx.wgsl.storage import Storage


@dataclass(frozen=True)
class Shaders:
    schedule: Schedule
    steps: tuple[tuple[Dispatch, Shader], ...]


def generate(schedule: Schedule, _: Target) -> Shaders:
    forms = {dispatch: _form(dispatch, schedule.storages) for dispatch in schedule.dispatches}
    firsts: dict[Hashable, Dispatch] = {}
    twins = {dispatch: firsts.setdefault(form, dispatch) for dispatch, (form, _) in forms.items()}
    alike: dict[Hashable, dict[Dispatch, Drafted]] = defaultdict(dict)
    for dispatch in firsts.values():
        with OnBehalfOf(dispatch.origin):
            drafted = Drafted(dispatch, schedule.storages)
        alike[drafted.outline][dispatch] = drafted
    shaders: dict[Dispatch, Shader] = {}
    for group in alike.values():
        stops.check()
        shaders.update(zip(group, finish(list(group.values())), strict=True))
    steps = []
    for dispatch, twin in twins.items():
        stops.check()
        mine = dict(zip(forms[twin][1], forms[dispatch][1], strict=True))
        buffers = tuple((mine[storage], writes) for storage, writes in shaders[twin].buffers)
        steps.append((dispatch, replace(shaders[twin], buffers=buffers)))
    return Shaders(schedule, tuple(steps))


def _form(dispatch: Dispatch, storages: Mapping[Tensor, Storage]) -> tuple[Hashable, list[Storage]]:
    """All that its shader follows from, and the storages that it may bind."""
    outputs = dispatch.outputs.values()
    results = {x.result for x in outputs}
    opened = [x for x in (dispatch.opened, *(y.value for y in outputs)) if x is not None]
    opened = [x for x in opened if x not in results]
    roots = [*dispatch.inputs.values(), *(source for x in opened for source in x.sources)]
    inlined = postorder(roots, skip=storages)
    numbers: dict[Tensor, int] = {}
    bound = {x.storage: n for n, x in enumerate(outputs)}

    def number(x: Tensor) -> int:
        return numbers.setdefault(x, len(numbers))

    work: list[Any] = [
        (number(x), type(x), _details(x), *map(number, x.sources)) for x in (*inlined, *opened)
    ]
    ends = [*map(number, dispatch.inputs.values()), *(number(x.value) for x in outputs)]
    ends += [number(x.result) for x in outputs]
    homes = [bound.setdefault(storages[x], len(bound)) if x in storages else None for x in numbers]
    layouts = [(s.tensor.shape, s.tensor.dtype, s.packed, s.parts) for s in bound]
    types = [(x.shape, x.dtype) for x in numbers]
    parts: list[list[Any]] = [work, ends, homes, layouts, types]
    return (dispatch.kernel, *map(tuple, parts)), list(bound)


def _details(x: Tensor) -> Hashable:
    return None if isinstance(x, Hole) else (x.details, x.origin * isinstance(x, Checked))
