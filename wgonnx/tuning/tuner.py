"""Decides when a session searches for better kernel variants, and keeps what it finds."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from wgonnx import stops
from wgonnx.errors import InputError, RunTimeoutError
from wgonnx.ops.random import is_rehearsal, rehearsal
from wgonnx.progress import progress
from wgonnx.runtime.program import Program
from wgonnx.tuning.choices import Choice, Choices, Problem, nearest
from wgonnx.tuning.search import Contest, Run, Search, untried

BUDGET_SECONDS = 60.0


class Tuner:
    """Watches which problems a program meets, and tunes new ones while its budget lasts."""

    def __init__(self, program: Program, budget: bool | float) -> None:
        if not isinstance(budget, int | float) or not budget > 0:
            raise InputError(f"tune must be True, or a number of seconds, not {budget!r}")
        self.budget = BUDGET_SECONDS if budget is True else float(budget)
        self.contests: list[Contest] = []
        self.is_kept = True
        """Whether all that it has found has reached the disk."""
        self._is_due = False
        """Whether a plan has met a problem with variants that nobody has tried."""
        self._too_short = 0.0
        """The most time that a run's timeout has left, and that was not enough for a search."""
        self._program, context = program, program.context
        self.choices = Choices(context.recorder.device, context.options.target.family)
        program.choose_with(self._choose, self._advice)
        self._met: set[Problem] = set()

    def after_run(self, run: Run) -> None:
        """Search, if that is due. `run` repeats the run. Its timeout only puts the search off."""
        if not self._is_due or is_rehearsal() or stops.seconds_left() < 2 * self._too_short:
            return
        # Plans own the weights, so these stay until new ones have taken over.
        left, old_plans = stops.seconds_left(), self._program.forget_plans()
        try:
            is_complete = True
            # A winner may bring up problems of its own.
            while self._is_due and is_complete:
                is_complete = self._search(run, min(self.budget, stops.seconds_left() / 2))
                self._is_due = not is_complete and self.budget > 0
                self._program.forget_plans()
                with rehearsal():
                    run()
        except BaseException as error:
            self._program.forget_plans(but=old_plans)
            self._is_due = isinstance(error, RunTimeoutError | KeyboardInterrupt)
            if not isinstance(error, RunTimeoutError):
                raise
            self._too_short = left

    def _search(self, run: Run, seconds: float) -> bool:
        """Returns whether all candidates were tried."""
        start = time.monotonic()
        with rehearsal(), progress("Tuning", 1) as advance:
            search = Search(self._program, run, self.choices)
            search.explore(start, max(seconds, 1e-6), advance)
            search.confirm()
        self.budget -= time.monotonic() - start
        self._met.update(search.baseline.offers)
        self.contests += search.contests.values()
        self._keep(search.contests.values())
        return not any(contest.waiting for contest in search.contests.values())

    def _advice(self, kernel: str, sizes: tuple[int, ...]) -> str | None:
        """A plan may hold for sizes that are far from those at which it was traced."""
        advice = self.choices.advice(kernel, sizes)
        if advice is None and self.budget > 0 and nearest(self._met, kernel, sizes) is None:
            self._is_due = True
        return advice

    def _choose(self, kernel: str, sizes: tuple[int, ...], variants: Sequence[Any]) -> Any:
        problem = Problem(kernel, sizes)
        if problem not in self._met and self.budget > 0:
            self._met.add(problem)
            self._is_due |= bool(untried(variants, self.choices[problem]))
        return self.choices.choose(kernel, sizes, variants)

    def _keep(self, contests: Iterable[Contest]) -> None:
        written = []
        for contest in contests:
            tried = tuple(n for n in map(repr, contest.variants[1:]) if n not in contest.waiting)
            written.append(self.choices.keep(contest.problem, Choice(contest.winner, tried)))
        if not all(written):
            self.is_kept = False
            message = f"cannot write to {self.choices.folder}, so this tuning will not be kept"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
