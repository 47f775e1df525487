"""Runs the self-test's cases on the default device, forcing each variant of each kernel in turn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wgonnx.array import Array
from wgonnx.closeness import departure
from wgonnx.errors import WgonnxError
from wgonnx.selftest.case import Case
from wgonnx.session import Session


@dataclass
class Outcome:
    """What one run of a case gave."""

    case: str
    variants: dict[str, str] = field(default_factory=dict)
    """By kernel."""
    offered: int = 0
    """The most variants that any of its kernels has."""
    templates: set[str] = field(default_factory=set)
    error: float = math.inf
    fault: str = ""
    """Empty if it passed."""


def outcomes_of(case: Case) -> Iterator[Outcome]:
    """One with the default variants, and then as many as it takes to run all the others."""
    number, count = 0, 1
    while number < count:
        outcome = _run(case, number)
        yield outcome
        number, count = number + 1, max(count, outcome.offered)


def _run(case: Case, number: int) -> Outcome:
    outcome = Outcome(str(case))

    def choose(kernel: str, sizes: tuple[int, ...], variants: Sequence[Any]) -> Any:
        variants = variants[:1] if kernel in case.spared else variants
        variants = [case.forced[kernel]] if kernel in case.forced else variants
        chosen = variants[number % len(variants)]
        outcome.variants[kernel] = repr(chosen)
        outcome.offered = max(outcome.offered, len(variants))
        return chosen

    try:
        session = Session(case.model)
        session._program.choose_with(choose)
        session._program.configure(poison=True)
        results = _results(session, case)
    except WgonnxError as error:
        outcome.fault = f"{type(error).__name__}: {error}"
        return outcome
    steps = (step for executable in session._program.executables for step in executable.steps)
    outcome.templates = {str(step.dispatch.kernel.template) for step in steps}
    outcome.error = departure(results, case.answer)
    if outcome.error > case.tolerance:
        outcome.fault = f"the error is {outcome.error:.1e}, and {case.tolerance:g} is allowed"
    return outcome


def _results(session: Session, case: Case) -> list[Any]:
    feeds = {name: Array(x) if case.kept else x for name, x in case.feeds.items()}
    return [np.asarray(result) for result in session.run(feeds, keep=case.kept).values()]
