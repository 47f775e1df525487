"""`LanguageModel`: text from a decoder."""

from __future__ import annotations

import math
import warnings
from collections.abc import Generator, Iterable, Sequence
from numbers import Integral
from typing import Any

from wgonnx.errors import InputError
from wgonnx.tasks.decoder import PARTS, Decoder, Reading
from wgonnx.tasks.naming import Name, locate
from wgonnx.tasks.reply import Ending, Reply, Speller
from wgonnx.tasks.sampling import Chooser, Sampler, Sampling
from wgonnx.tasks.task import Task
from wgonnx.tasks.template import ChatTemplate, Messages
from wgonnx.tasks.tokenizer import Tokenizer

MAX_TOKENS = 1024
SPELLING_CONTEXT = 8
"""How many of a text's last tokens can bear on the spelling of the next."""
WORTH_A_STEP = 16
"""The fewest tokens that are read apart from the rest, to keep the state after them."""
_CONTEXT_KEYS = ("context_length", "max_position_embeddings", "n_positions", "max_seq_len")


class LanguageModel(Task):
    """Continues a text, or answers messages.

    >>> model = LanguageModel("onnx-community/Qwen2.5-0.5B-Instruct", variant="q4")
    >>> model.generate([{"role": "user", "content": "What is the capital of France?"}])

    model: an ONNX file, a folder or a Hub id.
    variant: which of its files, such as 'q4' or 'fp16'.
    options: those of `Session`.
    """

    def __init__(self, model: Name, *, variant: str | None = None, **options: Any) -> None:
        file = locate(model, variant, PARTS)
        self._decoder = Decoder(file, **options)
        self._sampler = Sampler(self._decoder.sessions[0].device)
        super().__init__(file, *self._decoder.sessions, self._sampler.session)
        self._tokenizer, self._template = Tokenizer.of(file), ChatTemplate(file)
        config, generation = file.config(), file.settings("generation_config.json")
        self._advised = file.settings("genai_config.json").get("search", {}) | generation
        self.context_length: int | None = next(filter(None, map(config.get, _CONTEXT_KEYS)), None)
        """The most tokens that a prompt and its reply may have together, if the model says."""
        named = self._template.special_tokens.get("eos_token")
        ends = config.get("eos_token_id"), generation.get("eos_token_id")
        self._stop_tokens = {n for end in ends for n in (end if isinstance(end, list) else [end])}
        self._stop_tokens.add(self._tokenizer.id_of(named) if named else None)
        self._readings: list[Reading] = []
        """The last call's, in order: where it began or forked, after its prompt and at its end."""

    @property
    def has_chat_template(self) -> bool:
        return self._template.source is not None

    def generate(self, prompt: str | Messages, **settings: Any) -> str:
        """The whole reply. It takes what `stream` takes."""
        return "".join(self.stream(prompt, **settings))

    def stream(
        self,
        prompt: str | Messages,
        *,
        max_tokens: int = MAX_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
    ) -> Reply:
        """The reply, piece by piece. Settings that are left out are the model's own.

        prompt: a text to continue as it stands, or messages for the model's chat template. If it
            begins with the last call's prompt, or with that and its reply, only the rest is read.
        temperature: 0 always takes the likeliest token.
        stop: strings at which the reply ends. They are left out of it.
        """
        if not isinstance(max_tokens, Integral) or max_tokens < 1:
            raise InputError(f"max_tokens must be a whole number above 0, not {max_tokens!r}")
        stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        if not all(isinstance(text, str) and text for text in stops):
            raise InputError(f"stop must be one or more strings that are not empty, not {stop!r}")
        sampling = Sampling.of(
            self._advised,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
        )
        ids = self._encode(prompt)
        shared = [(_shared(reading.tokens, ids), reading) for reading in self._readings]
        past = next((r for count, r in reversed(shared) if count == len(r.tokens)), Reading())
        fork = max((count for count, _ in shared), default=0)
        tokens = self._tokens(
            past, fork, ids, Chooser(self._sampler, sampling, seed, ids), max_tokens
        )
        speller = Speller(self._tokenizer, ids[-SPELLING_CONTEXT:] * isinstance(prompt, str))
        return Reply(tokens, speller, stops, len(ids), len(past.tokens))

    def close(self) -> None:
        self._readings = []
        super().close()

    def _encode(self, prompt: str | Messages) -> list[int]:
        if isinstance(prompt, str):
            ids = self._tokenizer.encode(prompt).ids
        else:  # A template spells out its special tokens.
            ids = self._tokenizer.encode(self._template.render(prompt), special=False).ids
        if not ids:
            raise InputError("the prompt is empty")
        if len(ids) >= (self.context_length or math.inf):
            raise InputError(
                f"the context is full: the prompt has {len(ids):,} tokens, and the model takes "
                f"{self.context_length:,} with its reply.\n"
                "  Shorten it, or leave out early messages."
            )
        return ids

    def _tokens(
        self, reading: Reading, fork: int, prompt: Sequence[int], choose: Chooser, most: int
    ) -> Generator[int, None, Ending]:
        self._readings = [reading]
        if len(reading.tokens) + WORTH_A_STEP <= fork < len(prompt):
            # A state cannot be wound back, and the next prompt is likely to part here too.
            reading = self._decoder.read(reading, prompt[len(reading.tokens) : fork])
        kept = [reading]
        unread = prompt[len(reading.tokens) :]
        for count in range(most):
            if len(prompt) + count == self.context_length:
                message = f"the context of {self.context_length:,} tokens is full: the reply is cut"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                return "context"
            reading = self._decoder.read(reading, unread)
            assert reading.scores is not None
            token = choose(reading.scores)
            kept[2:] = [reading]  # Only now has a token shown that the GPU made it without fault.
            self._readings = kept
            if token in self._stop_tokens:
                return "stop"
            yield token
            unread = [token]
        return "max_tokens"


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of their common beginning."""
    parting = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(parting, min(len(first), len(second)))
