"""Times kernel variants inside the user's model, where they have their real fused loads and stores.

A trial compiles the model with one candidate for every problem at once, and reads each problem's
time from the dispatches that it led to. A candidate wins only if the model's results agree with
the default's, and if it is clearly faster in two trials.
"""

from __future__ import annotations

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wgonnx.closeness import departure
from wgonnx.errors import DeviceError, InputError, InternalError, UnsupportedError
from wgonnx.profiling import timed
from wgonnx.runtime.program import Program
from wgonnx.tensor.core import ORIGIN
from wgonnx.tuning.choices import Choice, Choices, Problem
from wgonnx.wgsl.shader import Dispatch

MARGIN = 0.9
"""A winner takes at most this share of the default's time."""
HOPELESS = 4
"""Once a variant is so many times slower than the best, the rest of its class are not tried."""
TOLERANCE = 2e-3
"""Variants sum in different orders. This allows for that, and for the last bit of a float16."""
TIMED_RUNS, TIMED_SECONDS = 7, 0.5
"""A trial ends at whichever comes first."""

Run = Callable[[], Mapping[str, Any]]
Picks = Mapping[Problem, str]
"""The repr of the variant to use for some problems. Others get their winner or the default."""


@dataclass
class Trial:
    offers: dict[Problem, Sequence[Any]] = field(default_factory=dict)
    seconds: dict[Problem, float] = field(default_factory=dict)
    total: float = math.inf
    results: list[Any] | None = None
    """None if it failed to run."""


@dataclass
class Contest:
    """How one problem's variants have fared."""

    problem: Problem
    variants: Sequence[Any]
    default_seconds: float
    waiting: list[str]
    seconds: dict[str, float] = field(default_factory=dict)
    """For candidates whose results were right."""

    @property
    def winner(self) -> str | None:
        best = min(self.seconds, key=self.seconds.__getitem__, default=None)
        return best if best and self.is_clear_win(self.seconds[best]) else None

    def is_clear_win(self, seconds: float) -> bool:
        return seconds < MARGIN * self.default_seconds

    def drop_class_if_hopeless(self, candidate: str, seconds: float) -> None:
        classes = {repr(variant): type(variant) for variant in self.variants}
        best = min([self.default_seconds, *self.seconds.values()])
        if seconds > HOPELESS * best and classes[candidate] is not type(self.variants[0]):
            self.waiting = [name for name in self.waiting if classes[name] != classes[candidate]]


class Search:
    def __init__(self, program: Program, run: Run, choices: Choices) -> None:
        self._program, self._run, self._choices = program, run, choices
        self.baseline = self._trial({})
        self.contests: dict[Problem, Contest] = {}
        for problem, seconds in self.baseline.seconds.items():
            variants = self.baseline.offers[problem]
            if waiting := untried(variants, choices[problem]):
                self.contests[problem] = Contest(problem, variants, seconds, waiting)
        # Earlier winners are the ones to beat.
        holders = {
            problem: name
            for problem, contest in self.contests.items()
            for name in map(repr, contest.variants[1:])
            if name == choices[problem].best
        }
        if holders:
            self._judge(holders)

    def explore(self, start: float, budget: float, advance: Callable[[float], None]) -> None:
        """Try candidates until none is left or the budget is spent. `advance` counts up to 1."""
        trials, shown = 0, 0.0
        suspects: list[Picks] = []
        while picks := suspects.pop() if suspects else self._next_candidates():
            suspects += self._judge(picks)
            trials += 1
            if (spent := (time.monotonic() - start) / budget) >= 1:
                return
            left = max(len(contest.waiting) for contest in self.contests.values())
            done = max(shown, spent, trials / (trials + left + 1))
            advance(done - shown)
            shown = done

    def confirm(self) -> None:
        """The fastest of many may just have been lucky, so measure both sides once more."""
        winners = {p: winner for p, c in self.contests.items() if (winner := c.winner) is not None}
        if not winners:
            return
        default, tuned = self._trial({}), self._trial(winners)
        # A variant can also slow the kernels around it.
        holds = self._agrees(tuned) and MARGIN * tuned.total < default.total
        for problem, winner in winners.items():
            contest = self.contests[problem]
            seconds = default.seconds.get(problem, math.inf)
            contest.default_seconds = min(contest.default_seconds, seconds)
            contest.seconds = {winner: tuned.seconds.get(problem, math.inf)} if holds else {}

    def _next_candidates(self) -> Picks:
        return {
            p: contest.waiting.pop(0) for p, contest in self.contests.items() if contest.waiting
        }

    def _judge(self, picks: Picks) -> list[Picks]:
        """Time these candidates. If the results are wrong, returns groups worth another trial."""
        trial = self._trial(picks)
        agrees, promising = self._agrees(trial), []
        for problem, candidate in picks.items():
            contest, seconds = self.contests[problem], trial.seconds.get(problem)
            if seconds is None:
                if any(other in trial.seconds for other in picks):
                    contest.waiting.append(candidate)  # Another candidate did without its kernel.
            else:
                contest.drop_class_if_hopeless(candidate, seconds)
                if agrees:
                    contest.seconds[candidate] = seconds
                elif contest.is_clear_win(seconds):
                    promising.append((problem, candidate))
        if len(picks) == 1:
            return []
        return [dict(half) for half in (promising[::2], promising[1::2]) if half]

    def _agrees(self, trial: Trial) -> bool:
        ran = trial.results is not None
        return ran and departure(trial.results, self.baseline.results) <= TOLERANCE

    def _trial(self, picks: Picks) -> Trial:
        trial, program = Trial(), self._program
        tags: dict[str, Problem] = {}

        def choose(kernel: str, sizes: tuple[int, ...], variants: Sequence[Any]) -> Any:
            problem = Problem(kernel, sizes)
            trial.offers.setdefault(problem, variants)
            # What the primitive goes on to build carries this tag, beside its nodes' names.
            tags[tag := f"\0{problem}"] = problem
            ORIGIN.set((*ORIGIN.get(), tag))
            # An earlier winner may bring up problems of its own, which the default never meets.
            earlier = self._choices[problem]
            wanted = picks.get(problem) if untried(variants, earlier) else earlier.best
            return next((v for v in variants if repr(v) == wanted), variants[0])

        program.forget_plans()
        try:
            with program.temporarily():
                program.choose_with(choose)
                with program.temporarily():
                    # Or a candidate that writes too little would pass on what an earlier one left.
                    program.configure(poison=True)
                    results = list(self._run().values())
                self._measure(trial, tags)
            trial.results = results
        except (DeviceError, UnsupportedError, InputError, InternalError) as error:
            if not picks:
                raise  # No candidate is to blame.
            if isinstance(error, InternalError):
                warnings.warn(f"a variant is left out: {error}", RuntimeWarning, stacklevel=1)
        return trial

    def _measure(self, trial: Trial, tags: Mapping[str, Problem]) -> None:
        """Take the best of some runs, since a disturbance only ever adds time."""
        deadline = time.monotonic() + TIMED_SECONDS
        for _ in range(TIMED_RUNS):
            _, laps = timed(self._program, self._run)
            spent: dict[Problem, float] = {}
            for lap in laps:
                for problem in [tags[tag] for tag in _own_origins(lap.dispatch) if tag in tags]:
                    spent[problem] = spent.get(problem, 0) + lap.seconds
            for problem, seconds in spent.items():
                trial.seconds[problem] = min(seconds, trial.seconds.get(problem, math.inf))
            trial.total = min(trial.total, sum(lap.seconds for lap in laps))
            if time.monotonic() > deadline:
                break


def _own_origins(dispatch: Dispatch) -> set[str]:
    """Those of the work that it is there for, and not of what has been fused into it."""
    if dispatch.opened is not None:
        return set(dispatch.opened.origin)
    return {name for output in dispatch.outputs.values() for name in output.result.origin}


def untried(variants: Sequence[Any], choice: Choice) -> list[str]:
    """The default's own class first, which is the likeliest to win, then the others in turn."""
    seen: Counter[type] = Counter()
    turns = {}
    for variant in variants[1:]:
        if repr(variant) not in choice.tried:
            seen[type(variant)] += type(variant) is not type(variants[0])
            turns[repr(variant)] = seen[type(variant)]
    return sorted(turns, key=turns.__getitem__)
