"""A reply as it comes: from tokens to pieces of text."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Sequence
from typing import Literal

from wgonnx.tasks.tokenizer import Tokenizer

Ending = Literal["stop", "max_tokens", "context"]


class Reply:
    """An iterator over pieces of text. Its attributes tell of what has come so far.

    text, tokens: without the stop token. The tokens of a stop string are among them.
    ending: None until it has ended. Then 'stop', or the limit that cut it short.
    prompt_tokens, cached_tokens: the length of the prompt, and how much of that was read before.
    """

    def __init__(
        self,
        source: Generator[int, None, Ending],
        speller: Speller,
        stops: Sequence[str],
        prompt_tokens: int,
        cached_tokens: int,
    ) -> None:
        self.text = ""
        self.tokens: list[int] = []
        self.ending: Ending | None = None
        self.prompt_tokens, self.cached_tokens = prompt_tokens, cached_tokens
        self._seconds: list[float] = []
        self._pieces = filter(None, _until(stops, self._spelt(source, speller)))

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        try:
            piece = next(self._pieces)
        except StopIteration:
            self.ending = self.ending or "stop"
            raise
        self.text += piece
        return piece

    @property
    def prompt_seconds(self) -> float:
        """The time to the first token."""
        return sum(self._seconds[:1])

    @property
    def tokens_per_second(self) -> float:
        """After the first token, and 0 if there was no second."""
        steps = self._seconds[1:]
        return len(steps) / sum(steps) if steps else 0.0

    def _spelt(self, source: Generator[int, None, Ending], speller: Speller) -> Iterator[str]:
        while True:
            start = time.perf_counter()
            try:
                token = next(source)
            except StopIteration as end:
                self.ending = end.value
                break
            self._seconds.append(time.perf_counter() - start)
            self.tokens.append(token)
            yield speller.add(token)
        yield speller.rest()


class Speller:
    """Gives the text of each token. That can depend on those around it: whether a word begins
    with a space, or which character some bytes make.
    """

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._decode = tokenizer.decode
        self._before, self._waiting = list(before), list[int]()

    def add(self, token: int) -> str:
        self._waiting.append(token)
        text = self.rest()
        if not text or text.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._before, self._waiting = self._waiting, []
        return text

    def rest(self) -> str:
        return self._decode(self._before + self._waiting)[len(self._decode(self._before)) :]


def _until(stops: Sequence[str], pieces: Iterator[str]) -> Iterator[str]:
    """The text before the first stop string. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            yield held[: min(found)]
            return
        starts = (n for n in range(len(held)) for stop in stops if stop.startswith(held[n:]))
        safe = next(starts, len(held))
        yield held[:safe]
        held = held[safe:]
    yield held
