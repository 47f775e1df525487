"""Feeds tokens to a decoder, and carries its cache from step to step on the GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wgonnx.array import Array
from wgonnx.errors import ModelError
from wgonnx.model import load
from wgonnx.ops.own import operators_with
from wgonnx.progress import progress
from wgonnx.tasks import graphs
from wgonnx.tasks.last_scores import SCORES, last_row, with_last_scores
from wgonnx.tasks.naming import companion, part_of
from wgonnx.tasks.repository import ModelFile
from wgonnx.tasks.wiring import Wiring

PARTS = ("model", "decoder_model_merged", "decoder_model")

CHUNK = 256
"""The most tokens in one step, which bounds the memory that a long prompt takes."""
MOST_SINGLE_STEPS = 64
"""A decoder that continues one token at a time starts again, rather than take more than these."""


@dataclass(frozen=True, eq=False)
class Reading:
    """A decoder's state after some tokens. It never changes, so any reading can be continued."""

    tokens: tuple[int, ...] = ()
    scores: Array | None = None
    """For each token that could come next."""
    states: Mapping[str, Array] = field(default_factory=dict)
    given: Mapping[str, Array] = field(default_factory=dict)
    """Feeds that stay the same, such as what an encoder has made."""


class Decoder:
    def __init__(self, file: ModelFile, given: Sequence[str] = (), **options: Any) -> None:
        self._first = self._later = _Step(file, given, options)
        if part_of(file) == "decoder_model" and not self._first.wiring.pasts:
            later = companion(file, ["decoder_with_past_model"])
            self._later = _Step(later, given, options) if later else self._first
        wiring = self._later.wiring
        if missing := wiring.pasts.keys() - self._first.wiring.presents.keys():
            raise ModelError(
                f"no output of {file.name} continues its input {wiring.pasts[min(missing)]!r}"
            )
        # Where there is a graph for the later steps, it was traced with one token and may lack
        # the causal mask.
        self._has_two_graphs = wiring.is_merged or self._later is not self._first
        self._chunk = 1 if self._has_two_graphs else wiring.fixed_length or CHUNK
        self.sessions = self._first.session, self._later.session

    def read(self, past: Reading, tokens: Sequence[int]) -> Reading:
        """The reading after these tokens too. It does not wait for the GPU."""
        if not tokens:
            return past
        if not self._later.wiring.pasts or (
            self._has_two_graphs and (not past.tokens or len(tokens) > MOST_SINGLE_STEPS)
        ):
            return self._first(Reading(given=past.given), (*past.tokens, *tokens))
        if len(tokens) <= self._chunk:
            return self._later(past, tokens)
        with progress("Reading the prompt", len(tokens)) as advance:
            for start in range(0, len(tokens), self._chunk):
                past = self._later(past, tokens[start : start + self._chunk])
                advance(self._chunk)
        return past


class _Step:
    def __init__(self, file: ModelFile, given: Sequence[str], options: Mapping[str, Any]) -> None:
        model = load(file.path(), operators_with(options.get("ops", ())).own)
        self.wiring = wiring = Wiring(model.graph, file.config(), given)
        names = [info.name for info in model.graph.outputs]
        if "logits" not in names:
            raise ModelError(f"{file.name} is not a language model: it has no output 'logits'")
        # An encoder's keys and values come from the first step. Later ones give dummies.
        self._changing = {k: name for k, name in wiring.presents.items() if "encoder" not in k}
        outputs = [SCORES, *wiring.presents.values()]
        self.session = graphs.session_of(
            with_last_scores(model, "logits"), outputs, last_row, **options
        )

    def __call__(self, past: Reading, tokens: Sequence[int]) -> Reading:
        wiring = self.wiring
        states = past.states or wiring.empty
        presents = self._changing if past.tokens else wiring.presents
        feeds = wiring.feeds(tokens, len(past.tokens))
        feeds |= {name: past.given[name] for name in wiring.given}
        feeds |= {name: states[key] for key, name in wiring.pasts.items()}
        results = self.session.run(feeds, (SCORES, *presents.values()), keep=True)
        carried = {**past.states, **{key: results[name] for key, name in presents.items()}}
        return Reading((*past.tokens, *tokens), results[SCORES], carried, past.given)
