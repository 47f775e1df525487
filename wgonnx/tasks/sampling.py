"""Chooses the next token on the GPU.

The choice has a small plan of its own, which is recorded while the GPU works on the decoder's. So
no setting makes the decoder trace again. The settings and the random number are data.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from wgonnx.array import Array
from wgonnx.errors import InputError
from wgonnx.extend import op
from wgonnx.kernels.reduce import reduce, total
from wgonnx.kernels.scan import scan
from wgonnx.ops.attributes import Size
from wgonnx.ops.ordering import TopK
from wgonnx.tasks import graphs
from wgonnx.tensor import Tensor, arange, functions, where
from wgonnx.tensor.dtypes import FLOAT32, INT32

if TYPE_CHECKING:
    from wgpu import GPUDevice

COLDEST = 1e-5
"""A lower temperature counts as 0."""


@dataclass(frozen=True)
class Sampling:
    """They apply in this order, after the penalty, as they do in transformers."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        def check(name: str, kind: type, rule: str, holds: Any) -> None:
            if not isinstance(value := getattr(self, name), kind) or not holds(value):
                raise InputError(f"{name} must be {rule}, not {value!r}")

        check("temperature", Real, "a number from 0 up", lambda x: 0 <= x < math.inf)
        check("top_k", Integral, "a whole number from 0 up", lambda x: x >= 0)
        check("top_p", Real, "above 0 and at most 1", lambda x: 0 < x <= 1)
        check("repetition_penalty", Real, "a number above 0", lambda x: 0 < x < math.inf)

    @classmethod
    def of(cls, published: Mapping[str, Any], **asked: Any) -> Sampling:
        """What was asked for, with the rest as the model's publisher advises."""
        asked = {name: value for name, value in asked.items() if value is not None}
        samples = bool(published.get("do_sample"))
        names = (*("temperature", "top_k", "top_p") * samples, "repetition_penalty")
        advised = {name: published[name] for name in names if published.get(name) is not None}
        usual: dict[str, Any] = (
            {"temperature": 1.0} if samples or asked.keys() & {"top_k", "top_p"} else {}
        )
        return cls(**usual | advised | asked)


def likeliest(scores: Tensor) -> Tensor:
    return TopK(scores, 1)[1].cast(INT32)


def drawn(scores: Tensor, temperature: Tensor, chance: Tensor, top_p: Tensor | None) -> Tensor:
    """The place at which the running sum of probabilities passes `chance`, which is 0 to 1.

    With `top_p`, the scores must be in falling order.
    """
    odds = functions.exp((scores - reduce(scores, functions.maximum, [0], keep=True)) / temperature)
    before = scan(odds, functions.add, 0, exclusive=True)
    if top_p is not None:
        odds = where(before <= top_p * total(odds, [0], keep=True), odds, 0.0)
    passed = (odds > 0.0) & (before <= chance * total(odds, [0], keep=True))
    return reduce(where(passed, arange(scores.size), 0), functions.maximum, [0], keep=True)


@op(domain=graphs.DOMAIN)
def choose(
    logits: Tensor,
    draw: Tensor | None,
    candidates: Size | None,
    penalty: Tensor | None,
    seen: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The token, and which tokens have then been seen. What is left out costs nothing."""
    scores = logits.flatten().cast(FLOAT32)
    if penalty is not None and seen is not None:
        scores = where(seen, where(scores > 0.0, scores / penalty, scores * penalty), scores)
    if draw is None:
        token = likeliest(scores)
    else:
        temperature, chance, top_p = draw.split(0, [1, 1, 1])
        if candidates is None:
            token = drawn(scores, temperature, chance, None)
        else:
            best, tokens = TopK(scores, candidates)
            token = tokens.cast(INT32).take(0, drawn(best, temperature, chance, top_p))
    return token, token if seen is None else seen | arange(scores.size).equal(token)


class Sampler:
    def __init__(self, device: GPUDevice) -> None:
        inputs = [
            graphs.fed("logits", None),
            graphs.fed("draw", np.float32, 3, optional=True),
            graphs.fed("candidates", np.int64, optional=True),
            graphs.fed("penalty", np.float32, 1, optional=True),
            graphs.fed("seen", bool, "vocabulary", optional=True),
        ]
        self.session = graphs.lone(choose, inputs, ["token", "now seen"], device=device)


class Chooser:
    """Chooses the tokens of one reply."""

    def __init__(
        self, sampler: Sampler, sampling: Sampling, seed: int | None, prompt: Sequence[int]
    ) -> None:
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise InputError(f"seed must be a whole number from 0 up, not {seed!r}")
        self._session, self._sampling, self._prompt = sampler.session, sampling, prompt
        self._generator = np.random.default_rng(seed)
        self._seen: Any = None

    def __call__(self, scores: Array) -> int:
        sampling, size = self._sampling, scores.shape[-1]
        feeds: dict[str, Any] = {"logits": scores}
        if sampling.temperature >= COLDEST:
            draw = sampling.temperature, self._generator.random(), sampling.top_p
            feeds["draw"] = np.array(draw, np.float32)
            if 0 < sampling.top_k < size or sampling.top_p < 1:
                feeds["candidates"] = np.int64(min(sampling.top_k or size, size))
        if sampling.repetition_penalty == 1:
            return int(self._session.run(feeds, ("token",))["token"][0])
        if self._seen is None:
            self._seen = Array(np.isin(np.arange(size), self._prompt), device=scores.device)
        feeds |= {
            "penalty": np.array([sampling.repetition_penalty], np.float32),
            "seen": self._seen,
        }
        token, self._seen = self._session.run(feeds, keep=["now seen"]).values()
        return int(token[0])
