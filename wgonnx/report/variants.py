"""A workload's GPU time with the built-in variants, and with the best that the tuner finds.

Nothing is taken from the user's tuning cache, or added to it.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wgonnx.profiling import timed
from wgonnx.report.runs import TIMED_SECONDS, untuned
from wgonnx.report.workloads import WARM_UP_RUNS, Recipe, Values
from wgonnx.tuning.choices import Choices, Problem
from wgonnx.tuning.search import Picks, Search

FEWEST_RUNS = 3


@dataclass(frozen=True)
class Timing:
    """All dispatches of the quickest of some runs."""

    title: str
    seconds: float
    dispatches: int
    clock: str
    variants: list[str]
    operations: int
    bytes: int
    """The least that must move: feeds, weights, cache and result, once each."""


@dataclass(frozen=True)
class Finding:
    best: Timing | None
    """None if nothing beat the defaults."""
    tried: int
    offered: int


def default_timing(recipe: Recipe, runs: int = FEWEST_RUNS, precision: str = "float32") -> Timing:
    return _Bench(recipe, precision).timing({}, runs)


def best_timing(recipe: Recipe, budget: float) -> Finding:
    """Try variants for `budget` seconds. The tuner checks each one's result, and its win twice."""
    bench = _Bench(recipe)
    context = bench.program.context
    choices = Choices(context.recorder.device, context.options.target.family)
    choices.ignore_disk()
    search = Search(bench.program, bench.run, choices)
    search.explore(time.monotonic(), budget, lambda _: None)
    search.confirm()
    contests = search.contests.values()
    winners = {contest.problem: winner for contest in contests if (winner := contest.winner)}
    offered = sum(len(contest.variants) - 1 for contest in contests)
    tried = offered - sum(len(contest.waiting) for contest in contests)
    return Finding(bench.timing(winners, FEWEST_RUNS) if winners else None, tried, offered)


class _Bench:
    """A workload whose every run is the same, so that results can be compared."""

    def __init__(self, recipe: Recipe, precision: str = "float32") -> None:
        self._workload = workload = recipe()
        self._session = untuned(workload.model, precision=precision)
        self.program = self._session._program
        self._feeds = workload.feeds(-WARM_UP_RUNS) | workload.cache
        self._bytes = workload.weight_bytes + sum(x.nbytes for x in self._feeds.values())
        if workload.decodes:  # A cache that a run has left on the device has a layout of its own.
            results = self._session.run(self._feeds, keep=workload.kept)
            cache = {past: results[now] for now, past in workload.kept.items()}
            self._feeds = workload.feeds(1 - WARM_UP_RUNS) | cache

    def run(self) -> Values:
        return {"y": self._session.run(self._feeds, keep=self._workload.kept)["y"]}

    def timing(self, picks: Picks, runs: int) -> Timing:
        """Time at least so many runs, and more if they are short."""
        chosen: dict[str, None] = {}

        def choose(kernel: str, sizes: tuple[int, ...], variants: Sequence[Any]) -> Any:
            wanted = picks.get(Problem(kernel, sizes))
            variant = next((v for v in variants if repr(v) == wanted), variants[0])
            chosen[f"{kernel}: {variant!r}"] = None
            return variant

        self.program.choose_with(choose)
        self.program.forget_plans()
        y = self.run()["y"]
        deadline = time.monotonic() + TIMED_SECONDS
        totals: list[float] = []
        while len(totals) < runs or time.monotonic() < deadline:
            clock, laps = timed(self.program, self.run)
            totals.append(sum(lap.seconds for lap in laps))
        return Timing(
            self._workload.title,
            # A coarse clock may not tick at all during a short kernel.
            seconds=min(filter(None, totals), default=float("nan")),
            dispatches=len(laps),
            clock=clock,
            variants=[*chosen],
            operations=2 * y.size * self._workload.depth,
            bytes=self._bytes + y.nbytes,
        )
