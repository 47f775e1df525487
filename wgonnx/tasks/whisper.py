"""Whisper's vocabulary, and the rules by which its tokens are chosen on the GPU.

The vocabulary holds text, then `end`, then marks for languages and tasks, then times. A window is
written as segments, each between two times:

    <0.00> Good morning. <1.50> <1.50> Sit down. <2.40> end
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wgonnx.array import Array
from wgonnx.errors import InputError, ModelError
from wgonnx.extend import op
from wgonnx.kernels.reduce import reduce, total
from wgonnx.kernels.rows import softmax
from wgonnx.tasks import graphs
from wgonnx.tasks.repository import ModelFile
from wgonnx.tasks.sampling import drawn, likeliest
from wgonnx.tasks.tokenizer import Tokenizer
from wgonnx.tensor import Tensor, arange, concat, functions, where
from wgonnx.tensor.dtypes import FLOAT32

if TYPE_CHECKING:
    from wgpu import GPUDevice

SECONDS_PER_TICK = 0.02
LATEST_START = 50
"""In ticks: the first segment of a window begins within a second."""
MULTILINGUAL_WORDS = 51_865
"""The models for English alone have one token less, and say so in no other way that all share."""
_NEVER = 2**31 - 1
_SHUT = -1e30


class Vocabulary:
    def __init__(self, model: ModelFile) -> None:
        self.tokenizer = tokenizer = Tokenizer.of(model)

        def mark(*names: str) -> int:
            ids = (tokenizer.id_of(f"<|{name}|>") for name in names)
            if (found := next((n for n in ids if n is not None), None)) is None:
                raise ModelError(f"{model} is not Whisper: its tokenizer has no <|{names[0]}|>")
            return found

        self.start, self.end = mark("startoftranscript"), mark("endoftext")
        self.translate, self.transcribe = mark("translate"), mark("transcribe")
        self.no_speech, self.first_time = mark("nospeech", "nocaptions"), mark("notimestamps") + 1
        settings = model.config() | model.settings("generation_config.json")
        large = settings.get("vocab_size", MULTILINGUAL_WORDS) >= MULTILINGUAL_WORDS
        self.is_multilingual: bool = settings.get("is_multilingual", large)
        self.language_tokens = range(self.start + 1, self.translate)
        self.languages = {tokenizer.token_of(n).strip("<|>"): n for n in self.language_tokens}
        self.banned = [*settings.get("suppress_tokens", ()), *range(self.end + 1, self.first_time)]
        self.positions: int = settings.get("max_target_positions", 448)

    def check(self, language: str | None, translate: bool) -> None:
        if not self.is_multilingual and (translate or language not in (None, "en")):
            raise InputError("this Whisper knows only English")
        if self.is_multilingual and language is not None and language not in self.languages:
            raise InputError(
                f"Whisper has no language {language!r}. It has: {' '.join(sorted(self.languages))}"
            )

    def task(self, language: str, translate: bool) -> list[int]:
        """The tokens that follow `start`."""
        task = self.translate if translate else self.transcribe
        return [self.languages[language], task] if self.is_multilingual else []

    def allowed_after(self, tokens: Sequence[int]) -> list[int]:
        """Two ranges of tokens: one of text and `end`, and one of times."""
        if not tokens:
            return [0, 0, self.first_time, self.first_time + LATEST_START + 1]
        last_time = next(token for token in reversed(tokens) if token >= self.first_time)
        if tokens[-1] < self.first_time:
            return [0, self.end + 1, last_time + 1, _NEVER]
        if len(tokens) == 1 or tokens[-2] >= self.first_time:  # A segment has just been opened.
            return [0, self.end + 1, _NEVER, _NEVER]
        return [self.end, self.end + 1, last_time, _NEVER]


@op(domain=graphs.DOMAIN)
def choose_by_rules(
    logits: Tensor, banned: Tensor | None, ranges: Tensor, draw: Tensor | None, *, no_speech: int
) -> Tensor:
    """The token, the logarithm of its probability, and the probability of no speech."""
    raw = logits.flatten().cast(FLOAT32)
    place = arange(raw.size)
    bounds = ranges.split(0, [1, 1, 1, 1])
    is_text, is_time = ((place >= low) & (place < high) for low, high in (bounds[:2], bounds[2:]))
    allowed = is_text | is_time if banned is None else (is_text | is_time) & ~banned
    odds = softmax(where(allowed, raw, _SHUT), [0])
    # A time is spread over many tokens, so together they compete with the best word.
    best_word = reduce(where(is_text, odds, 0.0), functions.maximum, [0], keep=True)
    is_due = total(where(is_time, odds, 0.0), [0], keep=True) > best_word
    scores = softmax(where(allowed & (is_time | ~is_due), raw, _SHUT), [0], logarithm=True)
    if draw is None:
        token = likeliest(scores)
    else:
        temperature, chance = draw.split(0, [1, 1])
        token = drawn(scores, temperature, chance, None)
    silence = softmax(raw, [0]).slice(0, no_speech, 1)
    return concat([token.cast(FLOAT32), scores.take(0, token), silence], 0)


class Choice(NamedTuple):
    token: int
    log_probability: float
    no_speech: float


class Rules:
    def __init__(self, vocabulary: Vocabulary, device: GPUDevice) -> None:
        inputs = [
            graphs.fed("logits", None),
            graphs.fed("banned", bool, "vocabulary", optional=True),
            graphs.fed("ranges", np.int32, 4),
            graphs.fed("draw", np.float32, 2, optional=True),
        ]
        marks = {"no_speech": vocabulary.no_speech}
        self.session = graphs.lone(choose_by_rules, inputs, ["choice"], marks, device=device)
        self._vocabulary = vocabulary
        self._banned: Array | None = None

    def language(self, scores: Array) -> Choice:
        """From the scores that follow `start`."""
        tokens = self._vocabulary.language_tokens
        return self._choice(scores, None, [tokens.start, tokens.stop, 0, 0], None)

    def following(
        self, scores: Array, tokens: Sequence[int], temperature: float, chance: float
    ) -> Choice:
        if self._banned is None:
            banned = np.isin(np.arange(math.prod(scores.shape)), self._vocabulary.banned)
            self._banned = Array(banned, device=scores.device)
        draw = np.array([temperature, chance], np.float32) if temperature else None
        return self._choice(scores, self._banned, self._vocabulary.allowed_after(tokens), draw)

    def _choice(
        self, scores: Array, banned: Array | None, ranges: list[int], draw: object
    ) -> Choice:
        feeds = {
            "logits": scores,
            "banned": banned,
            "ranges": np.array(ranges, np.int32),
            "draw": draw,
        }
        token, log_probability, no_speech = self.session.run(feeds)["choice"].tolist()
        return Choice(int(token), log_probability, no_speech)
