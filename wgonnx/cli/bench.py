"""`wgonnx bench`: how long a model takes to start, and to run once it is warm."""

from __future__ import annotations

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from wgonnx.cli.inputs import made_up_feeds
from wgonnx.cli.output import print_facts, print_json, print_table
from wgonnx.gpu.device import default_device
from wgonnx.model import load
from wgonnx.progress import progress
from wgonnx.session import Session
from wgonnx.text import shape_text

SECONDS, FEWEST_RUNS, MOST_RUNS = 3, 3, 1000
"""How long to measure, unless the number of runs is given."""
SHOWN_FEEDS = 8


def run(args: Namespace) -> int:
    with made_up_feeds(args, load(args.model).graph) as (feeds, made_up):
        _, opening = _timed(default_device)
        session, loading = _timed(lambda: Session(args.model, ops=args.ops))
        _, first = _timed(lambda: session.run(feeds))
    before = default_device().counts["dispatches"]
    times = _warm_times(lambda: session.run(feeds), args.runs)
    report: dict[str, Any] = {
        "adapter": session.adapter,
        "feeds": [
            {"name": name, "shape": getattr(value, "shape", None), "made_up": name in made_up}
            for name, value in feeds.items()
        ],
        "cold_seconds": {"device": opening, "load": loading, "first_run": first},
        "warm_seconds": {"median": statistics.median(times), "min": min(times), "max": max(times)},
        "runs": len(times),
        "dispatches": (default_device().counts["dispatches"] - before) // len(times),
    }
    profile = session.profile(feeds) if args.profile or args.trace else None
    if args.json:
        print_json({**report, "profile": profile.to_dict()} if profile else report)
    else:
        _print(report)
        if args.profile:
            print(profile)
    if profile and args.trace:
        profile.write_trace(args.trace)
    return 0


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _warm_times(run_once: Callable[[], object], runs: int | None) -> list[float]:
    times = [_timed(run_once)[1]]
    runs = runs or max(FEWEST_RUNS, min(int(SECONDS / max(times[0], 1e-6)), MOST_RUNS))
    with progress("Timing", runs - 1) as advance:
        for _ in range(runs - 1):
            times.append(_timed(run_once)[1])
            advance(1)
    return times


def _print(report: dict[str, Any]) -> None:
    rows = [
        (feed["name"], shape_text(feed["shape"]), "made up" if feed["made_up"] else "given")
        for feed in report["feeds"]
    ]
    if len(rows) > SHOWN_FEEDS:
        rows[SHOWN_FEEDS - 1 :] = [(f"and {len(rows) - SHOWN_FEEDS + 1} more", "", "")]
    print_table(("Feed", "Shape", "Values"), rows)
    cold = report["cold_seconds"]
    warm = {name: f"{seconds * 1e3:.2f}" for name, seconds in report["warm_seconds"].items()}
    print_facts(
        {
            "Adapter": report["adapter"],
            "Cold": f"{sum(cold.values()):.2f} s: {cold['device']:.2f} to open the device, "
            f"{cold['load']:.2f} to load, {cold['first_run']:.2f} for the first run",
            "Warm": f"{warm['median']} ms: the median of {report['runs']}, "
            f"from {warm['min']} to {warm['max']}",
            "Dispatches": report["dispatches"],
        }
    )
