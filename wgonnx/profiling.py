"""Where the GPU's time goes: what `Session.profile` returns."""

from __future__ import annotations

import dataclasses
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgonnx import text
from wgonnx.errors import InputError
from wgonnx.gpu.stopwatch import Lap, Stopwatch, time_with_a_working_clock
from wgonnx.model import Graph
from wgonnx.runtime.program import Program
from wgonnx.wgsl.shader import Dispatch

SHOWN_NODES = 4
_HEADERS = ("ms", "Share", "Calls", "Kernel", "Writes", "Nodes")


@dataclass(frozen=True)
class KernelInfo:
    """One dispatch of a plan, in the model's own terms."""

    name: str
    variant: str
    writes: str
    """The shapes of its results."""
    nodes: tuple[tuple[str, str], ...]
    """The operator and the name of each ONNX node that was fused into it."""

    @classmethod
    def of(cls, dispatch: Dispatch, operators: Mapping[str, str]) -> KernelInfo:
        parameters = (value for _, value in dispatch.kernel.parameters)
        shapes = (output.storage.tensor.shape for output in dispatch.outputs.values())
        return cls(
            dispatch.name,
            variant=" ".join(map(repr, filter(dataclasses.is_dataclass, parameters))),
            writes=" ".join(map(text.shape_text, shapes)),
            nodes=tuple((operators.get(name, ""), name) for name in dispatch.origin),
        )

    @property
    def node_texts(self) -> list[str]:
        return [f"{op} {name}".lstrip() for op, name in self.nodes]

    def to_dict(self) -> dict[str, Any]:
        nodes = [{"op": op, "name": name} for op, name in self.nodes]
        return {"kernel": self.name, "variant": self.variant, "writes": self.writes, "nodes": nodes}


@dataclass(frozen=True)
class KernelTime(KernelInfo):
    seconds: float
    """For all its calls in one run. A kernel in a Loop has several."""
    calls: tuple[tuple[float, float], ...]
    """When each call started, and how long it took, in the last run."""


@dataclass(frozen=True, repr=False)
class Profile:
    """The GPU time of each kernel in a run. Print it, or show it in a notebook."""

    adapter: str
    clock: str
    kernels: tuple[KernelTime, ...]
    """In the order in which they first ran."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def to_dict(self) -> dict[str, Any]:
        kernels = [
            {**kernel.to_dict(), "seconds": kernel.seconds, "calls": len(kernel.calls)}
            for kernel in self.kernels
        ]
        facts = {"adapter": self.adapter, "clock": self.clock, "seconds": self.seconds}
        return {**facts, "kernels": kernels}

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, for https://ui.perfetto.dev or chrome://tracing."""
        track = {"pid": 0, "tid": 0}
        events = [{**track, "ph": "M", "name": "process_name", "args": {"name": self.adapter}}]
        for kernel in self.kernels:
            event = {**track, "ph": "X", "cat": "gpu", "name": kernel.name}
            event["args"] = {**kernel.to_dict(), "nodes": kernel.node_texts}
            events += [{**event, "ts": at * 1e6, "dur": took * 1e6} for at, took in kernel.calls]
        trace = {"traceEvents": events, "displayTimeUnit": "ms"}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")

    def __repr__(self) -> str:
        rows = [(*cells, _shortened(nodes)) for cells, nodes in self._rows()]
        return f"{text.table(_HEADERS, rows, right='ms,Share,Calls')}\n\n{self._summary()}"

    def _repr_html_(self) -> str:
        rows = [(*cells, ", ".join(nodes)) for cells, nodes in self._rows()]
        return text.html_table(_HEADERS, rows, self._summary())

    def _rows(self) -> list[tuple[list[str], list[str]]]:
        """The slowest kernel first."""
        total, rows = self.seconds or 1, []
        for kernel in sorted(self.kernels, key=lambda kernel: -kernel.seconds):
            times = [f"{kernel.seconds * 1e3:.3f}", f"{kernel.seconds / total:.1%}"]
            cells = [*times, str(len(kernel.calls)), kernel.name, kernel.writes]
            rows.append((cells, kernel.node_texts))
        return rows

    def _summary(self) -> str:
        count = sum(len(kernel.calls) for kernel in self.kernels)
        total = f"{self.seconds * 1e3:.3f} ms in {count} dispatches"
        return f"{total}, by {self.clock} on {self.adapter}"


def timed(program: Program, run: Callable[[], object]) -> tuple[str, list[Lap]]:
    """Call `run` while a stopwatch records the program's work. Returns its clock and its laps."""
    device = program.context.recorder.device

    def laps(stopwatch: Stopwatch) -> list[Lap]:
        with program.temporarily(stopwatch):
            run()
        return stopwatch.laps()

    with device.in_use():
        return time_with_a_working_clock(device, laps)


def profile(program: Program, graph: Graph, run: Callable[[], object], runs: int) -> Profile:
    """Each kernel's median time over so many runs, after one that warms it up."""
    if not isinstance(runs, int) or runs < 1:
        raise InputError(f"runs must be a whole number above 0, not {runs!r}")
    run()
    totals: dict[Dispatch, list[float]] = defaultdict(list)
    for _ in range(runs):
        clock, laps = timed(program, run)
        calls: dict[Dispatch, list[tuple[float, float]]] = defaultdict(list)
        for dispatch, start, seconds in laps:
            calls[dispatch].append((start - laps[0].start, seconds))
        for dispatch, spans in calls.items():
            totals[dispatch].append(sum(seconds for _, seconds in spans))
    operators = operators_of(graph)
    kernels = [
        KernelTime(
            **vars(KernelInfo.of(dispatch, operators)),
            seconds=statistics.median(totals[dispatch]),
            calls=tuple(spans),
        )
        for dispatch, spans in calls.items()
    ]
    return Profile(program.context.recorder.device.description, clock, tuple(kernels))


def operators_of(graph: Graph) -> dict[str, str]:
    return {node.label: node.op for node in graph.walk()}


def _shortened(nodes: list[str]) -> str:
    if len(nodes) > SHOWN_NODES:
        nodes = [*nodes[: SHOWN_NODES - 2], f"{len(nodes) - SHOWN_NODES + 1} more", nodes[-1]]
    return ", ".join(nodes)
