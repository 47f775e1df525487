"""The process that runs on a no-op device. measure.py starts it, and reads its log.

python -m dry_run.child ENGINE LOG TIMED_RUNS WORKLOAD...
"""

from __future__ import annotations

import gc
import itertools
import json
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from dry_run import workloads
from dry_run.mesa import DryGpuError
from wgonnx.report import peer, runs
from wgonnx.report.workloads import WARM_UP_RUNS

COUNTED_RUNS = 5
ENGINES: dict[str, Callable[[Path | bytes], runs.Run]] = {
    "wgonnx": lambda model: runs.run_of(runs.untuned(model)),
    "ort-webgpu": partial(peer.load, threads=1),  # All its work is on the thread that we time.
}

Once = Callable[[], object]


def mark(log: str, event: str, **details: object) -> None:
    with Path(log).open("a", encoding="utf-8") as file:
        print(json.dumps({"event": event, **details}), file=file)


def log_labels(log: str) -> None:
    """wgpu keeps a pipeline's label from Vulkan, so we note it. No figure depends on this."""
    from wgpu.backends.wgpu_native import GPUDevice

    create = GPUDevice.create_compute_pipeline

    def create_and_note(device: Any, **arguments: Any) -> Any:
        pipeline = create(device, **arguments)
        mark(log, "label", label=pipeline.label, thread=threading.get_native_id())
        return pipeline

    GPUDevice.create_compute_pipeline = create_and_note


def milliseconds(once: Once) -> tuple[float, float]:
    cpu, wall = time.thread_time(), time.perf_counter()
    once()
    return 1e3 * (time.thread_time() - cpu), 1e3 * (time.perf_counter() - wall)


def python_calls(once: Once) -> int:
    """Calls that Python code on this thread makes, to Python functions and built-in ones."""
    events: list[str] = []
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    once()
    sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def host_figures(series: Iterator[Once], timed_runs: int) -> dict[str, float]:
    cpu, wall = zip(*map(milliseconds, itertools.islice(series, timed_runs)), strict=True)
    return {
        "cpu_ms": statistics.median(cpu),
        "least_cpu_ms": min(cpu),
        "wall_ms": statistics.median(wall),
        "least_wall_ms": min(wall),
        "calls": statistics.median(map(python_calls, itertools.islice(series, COUNTED_RUNS))),
    }


def run_marked(engine: str, log: str, timed_runs: int, name: str) -> None:
    workload = workloads.find(name)()
    series = runs.runs_of(workload, ENGINES[engine](workload.model))
    for once in itertools.islice(series, WARM_UP_RUNS):
        once()
    mark(log, "start")
    if timed_runs:
        mark(log, "end", **host_figures(series, timed_runs))
    else:
        next(series)()
        mark(log, "end")


def main(engine: str, log: str, timed_runs: str, *names: str) -> None:
    if engine == "wgonnx" and not int(timed_runs):
        log_labels(log)
    for name in names:
        run_marked(engine, log, int(timed_runs), name)
        gc.collect()
    os._exit(0)  # The shims do not all survive an orderly exit.


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except DryGpuError as error:
        sys.exit(str(error))
