"""The numbers in a shader, each of which ends up as a literal or as a uniform.

A shader is first drafted with a mark, `sizes.s7`, for each. Drafts that differ only in their
numbers then share one text, and so one pipeline: a number on which they agree is written out,
and one on which they do not becomes a uniform.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from wgonnx.tensor import Dim

_MARK = re.compile(r"sizes\.s(\d+)")
_NEEDLESS = re.compile(r"(?<=[=+] )i\d+ \* \x000u \+ | \* \x001u| \+ \x000u(?=;| - )|\x00")
"""Arithmetic that a draft spells out only so as to look like others. A NUL flags our literals."""


class Number(NamedTuple):
    value: Dim | str
    """A word, or a fault's message, for which the runtime has a number."""
    literal: str | None = None
    """How to write it out. None if it is a uniform in any case."""
    form: str = "{}"
    """What turns the uniform's word into a value."""


def size_word(value: Dim) -> Number:
    """A size that stays a literal unless it varies, or sharing a pipeline needs otherwise."""
    return Number(value, f"{value % 2**32}u" if isinstance(value, int) else None)


class Draft:
    """`numbers[n]` is what the text calls `sizes.s{n}`."""

    def __init__(self, text: str, numbers: Sequence[Number]) -> None:
        pieces = _MARK.split(text)
        self.between, self.marks = pieces[::2], list(map(int, pieces[1::2]))
        self.numbers = [numbers[mark] for mark in self.marks]
        self.outline = (*self.between, *(number.form for number in self.numbers))
        """Equal for drafts that can share a text."""


def shared_text(drafts: Sequence[Draft]) -> tuple[str, list[tuple[Dim | str, ...]]]:
    """One text for drafts of one outline, and for each draft the values of its uniforms."""
    first = drafts[0]
    slots: dict[Hashable, int] = {}
    columns: list[tuple[Dim | str, ...]] = []
    text = [first.between[0]]
    for place, after in enumerate(first.between[1:]):
        numbers = [draft.numbers[place] for draft in drafts]
        literals = {number.literal for number in numbers}
        if len(literals) == 1 and None not in literals:
            text += ["\0", str(numbers[0].literal), after]
            continue
        column = tuple(number.value for number in numbers)
        # Uniforms that merely happen to agree stay apart, so that other plans get this text too.
        key = first.marks[place] if None in literals else None, *map(_identity, column)
        if key not in slots:
            slots[key] = len(columns)
            columns.append(column)
        text += [numbers[0].form.format(f"sizes.s{slots[key]}"), after]
    values = [tuple(column[n] for column in columns) for n in range(len(drafts))]
    return _NEEDLESS.sub("", "".join(text)), values


def _identity(value: Dim | str) -> Hashable:
    """Comparing two symbolic sizes would leave a guard."""
    return value if isinstance(value, int | str) else (id(value),)
