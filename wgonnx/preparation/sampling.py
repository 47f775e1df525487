"""Calls of an op on made-up values, where its paths cannot all be followed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from wgonnx.errors import InternalError, RunTimeoutError, WgonnxError
from wgonnx.preparation.facts import ContradictionError, Facts
from wgonnx.preparation.paths import Path, Sample, TooOpenError
from wgonnx.preparation.values import Known, outline
from wgonnx.tensor import Tensor, dim

MAX_SAMPLES = 200
ENOUGH_SAMPLES, ENOUGH_WITH_GUESSED_RANKS = 6, 40
MAX_NESTED_CALLS = 400
"""Samples within samples multiply. Once those of a node have called ops this often, each node in
its body stops at its first sample, which shows types but proves no rank."""
TRIES_FOR_TYPES = 8

Call = Callable[[Path], list[Known]]


class Sampler:
    """Takes the samples of one model's nodes."""

    def __init__(self) -> None:
        self._depth = 0
        self._calls = 0

    def count_call(self) -> None:
        self._calls += 1

    def results(self, call: Call, facts: Facts) -> list[list[Known]]:
        """What each call that succeeded gave. A rank that all of them share may be trusted."""
        if not self._depth:
            self._calls = 0
        self._depth += 1
        try:
            return self._results(call, facts)
        finally:
            self._depth -= 1

    def _results(self, call: Call, facts: Facts) -> list[list[Known]]:
        samples: list[list[Known]] = []
        bugs: list[InternalError] = []
        for seed in range(MAX_SAMPLES):
            is_spent = self._depth > 1 and self._calls > MAX_NESTED_CALLS
            if is_spent and (samples or seed >= TRIES_FOR_TYPES):
                return [[replace(outline(x), shape=None) for x in xs] for xs in samples]
            path = Sample(facts, seed, tries_large_ranks=len(samples) >= ENOUGH_SAMPLES)
            try:
                with dim.consulting(path):
                    samples.append(call(path))
            except InternalError as error:
                bugs.append(error)
                continue
            except RunTimeoutError:
                raise
            except (WgonnxError, ContradictionError, TooOpenError):
                continue
            enough = ENOUGH_WITH_GUESSED_RANKS if path.has_guessed_a_rank else ENOUGH_SAMPLES
            if len(samples) >= enough or _ranks_vary(samples):
                break
        if bugs and not samples:  # An op need not expect all that is made up, but it must run once.
            raise bugs[0]
        return samples


def _ranks_vary(samples: Sequence[Sequence[Known]]) -> bool:
    """Whether no result has one rank throughout, which further samples could not change."""
    columns = zip(*samples, strict=False)
    ranks = ({x.rank for x in column if isinstance(x, Tensor)} for column in columns)
    return all(len(seen) > 1 for seen in ranks)
