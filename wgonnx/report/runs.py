"""Runs a workload again and again, on wgonnx or on its peer, and times that from the host."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from wgonnx.array import Array
from wgonnx.report import peer
from wgonnx.report.workloads import WARM_UP_RUNS, Recipe, Values, Workload
from wgonnx.session import Session

TIMED_SECONDS = 0.5
MOST_RUNS = 100
"""A cache that grows by so many tokens is still of about the length that its workload names."""

Run = Callable[[Values, Collection[str]], Values]
"""From the feeds, and the names of the outputs that stay on the device, to all outputs."""


def load(model: Path | bytes) -> Run:
    return run_of(Session(model))


def run_of(session: Session) -> Run:
    return lambda feeds, keep: session.run(feeds, keep=keep)


def untuned(model: Path | bytes, **options: Any) -> Session:
    """A session with the built-in variants, whatever the user has tuned."""
    session = Session(model, **options)
    session._program.choose_with(None)
    return session


def runs_of(workload: Workload, run: Run) -> Iterator[Callable[..., Values]]:
    """One run after another, from the first cold one. Its arguments name more outputs to keep.

    The feeds of each are made beforehand, so that they are not measured with it.
    """
    state = dict(workload.cache)

    def once(feeds: Values, *keep: str) -> Values:
        results = run(feeds, [*workload.kept, *keep])
        feeds.clear()  # Lets go of the old cache, as a decoding loop would.
        if workload.decodes:
            state.update({past: results[present] for present, past in workload.kept.items()})
        return results

    for number in itertools.count(-WARM_UP_RUNS):
        yield partial(once, workload.feeds(number) | state)


@dataclass(frozen=True)
class Pace:
    """The mean of some warm runs."""

    seconds: float
    busy_seconds: float
    """The CPU time of the calling thread."""
    first_result: Any


def pace(recipe: Recipe, of_peer: bool, on_device: bool) -> Pace:
    """Time runs from NumPy to NumPy, or `on_device`, where only the last result is read."""
    workload = recipe()
    if of_peer:
        run = peer.load(workload.model, cpu_fallback=False)
    else:
        run = run_of(untuned(workload.model))
    if on_device:
        workload = _resident(workload, peer.upload if of_peer else Array)
    runs, keep = runs_of(workload, run), ["y"] * on_device

    def mean_of(count: int) -> tuple[float, float]:
        wall, busy = time.perf_counter(), time.thread_time()
        for once in itertools.islice(runs, count - 1):
            once(*keep)
        next(runs)()  # Reading its result waits for all the others.
        return (time.perf_counter() - wall) / count, (time.thread_time() - busy) / count

    first_result = next(runs)()["y"]
    mean_of(WARM_UP_RUNS)  # A run that keeps its result has a plan of its own.
    count = min(max(round(TIMED_SECONDS / mean_of(1)[0]), 2), MOST_RUNS)
    return Pace(*mean_of(count), first_result)


def _resident(workload: Workload, upload: Callable[[Any], Any]) -> Workload:
    """Integers stay on the host: they are lengths, which change from run to run."""
    uploaded = {name: upload(x) for name, x in workload.feeds(0).items() if x.dtype.kind == "f"}
    return replace(workload, feeds=lambda number: workload.feeds(number) | uploaded)
