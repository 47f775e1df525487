"""Turns the log that layer.c and child.py write into figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dry_run import rdna, spirv
from dry_run.mesa import GPUS, Gpu

Event = dict[str, Any]
LIKELY_PASSES = 16
"""How often a hot loop is taken to go round, when it is weighed against a shader without one."""


@dataclass(frozen=True)
class Pipeline:
    """`number` names its files in a kept folder. The units are the driver's: see dry_gpu.py."""

    number: int
    label: str
    lanes: int
    registers: int
    spills: int
    scratch_bytes: int
    workgroup_bytes: int
    simd_width: int
    occupancy: int | None
    hot_loop: rdna.Loop | None

    @property
    def leaves_registers(self) -> bool:
        return self.spills > 0 or self.scratch_bytes > 0


@dataclass(frozen=True)
class Dispatch:
    count: int
    workgroups: int
    pipeline: Pipeline

    @property
    def total_lanes(self) -> int:
        return self.workgroups * self.pipeline.lanes

    @property
    def arithmetic(self) -> int:
        """A rough weight, which is enough to tell a product from the copies around it."""
        loop = self.pipeline.hot_loop
        if loop is None:
            return 0
        return self.total_lanes * loop.multiply_adds * (LIKELY_PASSES if loop.is_loop else 1)


@dataclass(frozen=True)
class Report:
    """One warm run. Memory is what is held at its end."""

    distinct: list[Dispatch]
    dispatches: int
    submits: int
    barriers: int
    memory_bytes: int
    buffer_bytes: int
    spilling_pipelines: int


def read_reports(events: Iterable[Event], gpu: Gpu, folder: Path) -> list[Report]:
    """One for each run between a start and an end. `folder` has the pipelines' files."""
    found = []
    pipelines: dict[str, Event] = {}
    by_number: dict[int, Event] = {}
    newest_of_thread: dict[int, Event] = {}
    held: dict[str, dict[str, int]] = {"memory": {}, "buffer": {}}
    tally: Counter[str] = Counter()
    launches: Counter[tuple[int, int]] = Counter()
    bound = -1
    for event in events:
        kind = event["event"]
        tally[kind] += 1
        if kind == "pipeline":
            pipelines[event["handle"]] = by_number[event["number"]] = event
            newest_of_thread[event["thread"]] = event
        elif kind == "label" and event["thread"] in newest_of_thread:
            newest_of_thread[event["thread"]]["label"] = event["label"]
        elif kind == "bind":
            bound = pipelines[event["handle"]]["number"]
        elif kind == "dispatch":
            launches[bound, event["workgroups"]] += 1
        elif kind in held:
            held[kind][event["handle"]] = event["bytes"]
        elif kind == "start":
            tally.clear()
            launches.clear()
        elif kind == "end":
            used = {n: _read_pipeline(by_number[n], gpu, folder) for n in {n for n, _ in launches}}
            report = Report(
                distinct=[Dispatch(count, size, used[n]) for (n, size), count in launches.items()],
                dispatches=tally["dispatch"],
                submits=tally["submit"],
                barriers=tally["barrier"],
                memory_bytes=sum(held["memory"].values()),
                buffer_bytes=sum(held["buffer"].values()),
                spilling_pipelines=sum(pipeline.leaves_registers for pipeline in used.values()),
            )
            found.append(report)
    return found


def _read_pipeline(event: Event, gpu: Gpu, folder: Path) -> Pipeline:
    number, statistics = event["number"], event["statistics"]
    lanes, workgroup_bytes = spirv.workgroup_shape((folder / f"{number}.spv").read_bytes())
    is_rdna = gpu is GPUS["rdna3"]
    return Pipeline(
        number=number,
        label=event.get("label", ""),
        lanes=lanes,
        registers=statistics[gpu.registers],
        spills=statistics[gpu.spills],
        scratch_bytes=statistics[gpu.scratch],
        workgroup_bytes=workgroup_bytes,
        simd_width=statistics["Subgroup size"],
        occupancy=statistics[gpu.occupancy] if gpu.occupancy else None,
        hot_loop=rdna.hot_loop((folder / f"{number}.asm").read_text()) if is_rdna else None,
    )
