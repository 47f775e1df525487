"""Sizes for the dimensions that a model leaves open: set by the user, seen in feeds, or guessed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from wgonnx.errors import InputError
from wgonnx.model import ValueInfo

IMAGE_SIDE, SEQUENCE_LENGTH = 224, 128
_BY_WORD = {"batch": 1, "channel": 3, "height": IMAGE_SIDE, "width": IMAGE_SIDE, "past": 0}
_FREE = re.compile("batch|seq|past|total", re.IGNORECASE)
"""Sizes that a model is meant to take at any value."""

Bounds = Mapping[str, tuple[float, float]]


class Sizes:
    def __init__(self, inputs: Sequence[ValueInfo], given: Iterable[tuple[str, int]]) -> None:
        self._names = [
            size for info in inputs for size in info.shape or () if isinstance(size, str)
        ]
        self._known = dict(given)
        self.guesses: dict[str, int] = {}
        for name in self._known.keys() - self._names:
            listing = ", ".join(map(repr, dict.fromkeys(self._names))) or "none"
            raise InputError(f"--set: no input has a dimension {name!r}. They have: {listing}")

    def learn(self, info: ValueInfo, shape: Sequence[int | None]) -> None:
        if info.shape is not None and len(info.shape) == len(shape):
            for name, size in zip(info.shape, shape, strict=True):
                if isinstance(name, str) and size is not None:
                    self._known.setdefault(name, size)

    def applied(self, info: ValueInfo) -> ValueInfo:
        """The input with numbers in place of the names that have one."""
        if info.shape is None:
            return info
        shape = (
            self._known.get(size, size) if isinstance(size, str) else size for size in info.shape
        )
        return replace(info, shape=tuple(shape))

    def known(self, info: ValueInfo) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in self.applied(info).shape or ()]

    def guessed(self, info: ValueInfo, bounds: Callable[[], Bounds] = dict) -> list[int]:
        """`bounds` asks the model what it allows. That takes a trace, so usual sizes do without."""
        if info.shape is None:
            raise InputError(f"the model gives {info.name!r} no shape, so feed it with --input")
        rank = len(info.shape)
        usual = [1, 3, IMAGE_SIDE, IMAGE_SIDE] if rank == 4 else [1, *[SEQUENCE_LENGTH] * rank]
        if rank == 4 and info.shape[3] in (1, 3):
            usual[1] = IMAGE_SIDE
        return [
            size if isinstance(size, int) else self._allowed(size or "", otherwise, bounds)
            for size, otherwise in zip(info.shape, usual, strict=False)
        ]

    def _allowed(self, name: str, otherwise: int, bounds: Callable[[], Bounds]) -> int:
        if name in self._known:
            return self._known[name]
        size = self._guess(name, otherwise)
        if name and not _FREE.search(name):
            low, high = bounds().get(name, (size, size))
            size = int(min(max(size, low), high))
        if name:
            self.guesses[name] = size
        return size

    def _guess(self, name: str, otherwise: int) -> int:
        if _is_total(name):
            return self._length(past=True) + self._length(past=False)
        return next((size for word, size in _BY_WORD.items() if word in name.lower()), otherwise)

    def _length(self, *, past: bool) -> int:
        lengths = (name for name in self._names if "seq" in name and not _is_total(name))
        name = next((name for name in lengths if ("past" in name) == past), "")
        return self._known.get(name, 0 if past else SEQUENCE_LENGTH)


def _is_total(name: str) -> bool:
    """A decoder's mask spans past and new tokens, which exporters also call 'past_length + 1'."""
    return name.startswith("total") or (name.startswith("past") and "+" in name)
