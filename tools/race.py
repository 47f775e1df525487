"""Time wgonnx beside ONNX Runtime's WebGPU provider, on one adapter, in one run.

    python tools/race.py MODEL_DIR... [--engines wgonnx ort-webgpu ort-cpu] [--rounds 5]

A MODEL_DIR is a folder written by zoo.py; its first data set is the input. Every engine
lives in its own process and the engines take turns, so a drift in the machine's speed
cancels out of the ratio. Times run from NumPy in to NumPy out. "cold" runs from the
engine's import to its first result, with Mesa's shader cache off. "thread" is the CPU time
of the calling thread in a warm run. A result further from the stored one than the folder's
tolerance.json allows stops the race.

Needs onnxruntime and onnxruntime-ep-webgpu. Without a GPU the latter needs a recent
lavapipe (conda-forge's mesa-lavapipe, named in VK_ICD_FILENAMES): it rejects Mesa 22.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import engines
from case_folder import read_data_set, read_tolerance
from run_cases import check_outputs
from wgonnx.worker import CallError, CrashError, Worker

OURS, PEER = "wgonnx", "ort-webgpu"
UNTIMED_ROUNDS = 2  # One cold run and one warm-up.

# A worker loads its model and its input on the first round only.
load_once = functools.cache(engines.load)
read_once = functools.cache(read_data_set)


def peak_mib() -> float:
    """The most memory that this process has held. Windows has no such count in `resource`."""
    if sys.platform == "win32":
        return math.nan
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2**20 if sys.platform == "darwin" else peak / 2**10


def time_one_run(engine: str, folder: Path) -> tuple[float, float, float]:
    """In a worker: one right answer's seconds, its thread's own, and the peak MiB so far."""
    data = read_once(folder / "test_data_set_0")
    start, thread_start = time.perf_counter(), time.thread_time()
    results = load_once(engine, folder / "model.onnx")(data.feeds)
    seconds, busy = time.perf_counter() - start, time.thread_time() - thread_start
    check_outputs(data.name, results, data, read_tolerance(folder))
    return seconds, busy, peak_mib()


def race(folder: Path, names: list[str], rounds: int) -> dict[str, Any]:
    """Return each engine's figures on one model, and our speed-up over the peer."""
    times: dict[str, list[float]] = {engine: [] for engine in names}
    thread_times: dict[str, list[float]] = {engine: [] for engine in names}
    peaks = {}
    with contextlib.ExitStack() as stack:
        workers = {engine: stack.enter_context(Worker(timeout=None)) for engine in names}
        for _ in range(UNTIMED_ROUNDS + rounds):
            for engine, worker in workers.items():
                try:
                    seconds, busy, peaks[engine] = worker.call(time_one_run, engine, folder)
                except (CallError, CrashError) as error:
                    raise SystemExit(f"{folder.name}: {engine} failed: {error}") from None
                times[engine].append(seconds)
                thread_times[engine].append(busy)

    warm = {engine: seconds[UNTIMED_ROUNDS:] for engine, seconds in times.items()}
    report: dict[str, Any] = {
        engine: {
            "cold_s": times[engine][0],
            "warm_ms": 1e3 * statistics.median(warm[engine]),
            "thread_ms": 1e3 * statistics.median(thread_times[engine][UNTIMED_ROUNDS:]),
            "mib": peaks[engine],
        }
        for engine in names
    }
    if OURS in warm and PEER in warm:
        pairs = zip(warm[PEER], warm[OURS], strict=True)
        report["speedup"] = statistics.median(peer / ours for peer, ours in pairs)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description="Time wgonnx beside ONNX Runtime.")
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL_DIR")
    parser.add_argument(
        "--engines", nargs="+", choices=engines.ENGINES, default=[OURS, PEER, "ort-cpu"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"

    reports = {}
    for folder in args.models:
        report = reports[folder.name] = race(folder, args.engines, args.rounds)
        for engine in args.engines:
            row = "cold {cold_s:6.2f} s  warm {warm_ms:9.2f} ms  thread {thread_ms:7.2f} ms"
            row += "  peak {mib:6.0f} MiB"
            print(f"{folder.name:22} {engine:11}", row.format(**report[engine]), flush=True)
    if args.json:
        args.json.write_text(json.dumps(reports, indent=1))
    speedups = {name: r["speedup"] for name, r in reports.items() if "speedup" in r}
    if speedups:
        each = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in speedups.items())
        print(f"over {PEER}: {statistics.geometric_mean(speedups.values()):.2f}x ({each})")
        for figure, name in (("cold_s", "cold time"), ("mib", "peak memory")):
            shares = [report[OURS][figure] / report[PEER][figure] for report in reports.values()]
            print(f"{name}: {statistics.geometric_mean(shares):.2f} of {PEER}'s")


if __name__ == "__main__":
    main()
