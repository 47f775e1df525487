"""What a session will dispatch, as plain data and as a drawing."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from wgonnx.cli.dot import Drawing
from wgonnx.compiler.plan import Plan
from wgonnx.profiling import KernelInfo
from wgonnx.tensor import dtypes
from wgonnx.tensor.leaves import Input
from wgonnx.text import shape_text
from wgonnx.wgsl.storage import Storage

SHOWN_NODES = 12


def describe(plan: Plan, operators: Mapping[str, str]) -> dict[str, Any]:
    """Dispatches name the buffers that they read and write by their place in 'buffers'."""
    shaders = plan.memory.shaders
    numbers: dict[Storage, int] = {}

    def numbered(storages: Iterable[Storage]) -> list[int]:
        return [numbers.setdefault(storage, len(numbers)) for storage in storages]

    dispatches = [
        {
            **KernelInfo.of(dispatch, operators).to_dict(),
            "reads": numbered(storage for storage, writes in shader.buffers if not writes),
            "writes": numbered(storage for storage, writes in shader.buffers if writes),
        }
        for dispatch, shader in shaders.steps
    ]
    results = set(shaders.schedule.outputs)
    buffers = [
        {
            "role": _role(storage, results),
            "dtype": dtypes.name(storage.tensor.dtype),
            "shape": [n if isinstance(n, int) else str(n) for n in storage.tensor.shape],
        }
        for storage in numbers
    ]
    stop = plan.ending.pause and str(plan.ending.pause.node)
    return {"dispatches": dispatches, "buffers": buffers, "host_steps_in_at": stop}


def _role(storage: Storage, results: set[Storage]) -> str:
    if storage.weight:
        return "weight"
    if isinstance(storage.tensor, Input):
        return "input"
    return "result" if storage in results else "scratch"


def draw(plans: Sequence[Mapping[str, Any]]) -> Drawing:
    drawing = Drawing()
    for number, plan in enumerate(plans, 1):
        title = f"plan {number}: {len(plan['dispatches'])} dispatches"
        if stop := plan["host_steps_in_at"]:
            title += f", then the host steps in for {stop}"
        with drawing.cluster(title):
            _draw_plan(drawing, number, plan)
    return drawing


def _draw_plan(drawing: Drawing, key: int, plan: Mapping[str, Any]) -> None:
    buffers = plan["buffers"]
    types = [f"{buffer['dtype']} {shape_text(buffer['shape'])}" for buffer in buffers]
    writers: dict[int, Hashable] = {}
    for number in _with_role(buffers, "input"):
        writers[number] = key, "input", number
        drawing.node(writers[number], ["input"], shape="ellipse")
    for step, dispatch in enumerate(plan["dispatches"]):
        nodes = [f"{node['op']} {node['name']}".lstrip() for node in dispatch["nodes"]]
        if len(nodes) > SHOWN_NODES:
            nodes[SHOWN_NODES - 1 : -1] = ["..."]
        weights = [
            f"weight {types[n]}" for n in dispatch["reads"] if buffers[n]["role"] == "weight"
        ]
        title = f"{step + 1}. {dispatch['kernel']}"
        drawing.node((key, step), [title, dispatch["variant"], *nodes, *weights])
        for number in dispatch["reads"] + dispatch["writes"]:
            if number in writers:
                drawing.edge(writers[number], (key, step), [types[number]])
        writers.update(dict.fromkeys(dispatch["writes"], (key, step)))
    for number in _with_role(buffers, "result"):
        drawing.node((key, "result", number), ["result"], shape="ellipse")
        drawing.edge(writers[number], (key, "result", number), [types[number]])


def _with_role(buffers: Sequence[Mapping[str, Any]], role: str) -> list[int]:
    return [number for number, buffer in enumerate(buffers) if buffer["role"] == role]
