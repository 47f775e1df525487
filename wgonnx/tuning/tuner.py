"""Decides when a session searches for better kernel variants, and keeps what it finds."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from wgonnx.errors import InputError
from wgonnx.progress import progress
from wgonnx.runtime.program import Program
from wgonnx.tuning.choices import Choice, Choices, Problem
from wgonnx.tuning.search import Contest, Run, Search, untried

BUDGET_SECONDS = 60.0


class Tuner:
    """Watches which problems a program meets, and tunes new ones while its budget lasts."""

    def __init__(self, program: Program, budget: bool | float) -> None:
        if not isinstance(budget, int | float) or not budget > 0:
            raise InputError(f"tune must be True, or a number of seconds, not {budget!r}")
        self.budget = BUDGET_SECONDS if budget is True else float(budget)
        self.contests: list[Contest] = []
        self.is_due = False
        """Whether a plan has met a problem with variants that nobody has tried."""
        self._program, context = program, program.context
        self.choices = Choices(context.recorder.device, context.options.target.family)
        program.choose_with(self._choose)
        self._met: set[Problem] = set()

    def tune(self, run: Run) -> None:
        """Search, and leave the program with plans that use the winners. `run` runs it."""
        self.is_due, start = False, time.monotonic()
        # Plans own the weights, so these stay until new ones have taken over.
        old_plans = self._program.forget_plans()
        try:
            with progress("Tuning", 1) as advance:
                search = Search(self._program, run, self.choices)
                search.explore(start, self.budget, advance)
                search.confirm()
        finally:
            self.budget -= time.monotonic() - start
            self._program.forget_plans()
        self._met.update(search.baseline.offers)
        self.contests += search.contests.values()
        self._keep(search.contests.values())
        run()
        del old_plans

    def _choose(self, kernel: str, sizes: tuple[int, ...], variants: Sequence[Any]) -> Any:
        problem = Problem(kernel, sizes)
        if problem not in self._met and self.budget > 0:
            self._met.add(problem)
            self.is_due |= bool(untried(variants, self.choices[problem]))
        return self.choices.choose(kernel, sizes, variants)

    def _keep(self, contests: Iterable[Contest]) -> None:
        written = []
        for contest in contests:
            tried = tuple(n for n in map(repr, contest.variants[1:]) if n not in contest.waiting)
            written.append(self.choices.keep(contest.problem, Choice(contest.winner, tried)))
        if not all(written):
            message = f"cannot write to {self.choices.folder}, so this tuning will not be kept"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
