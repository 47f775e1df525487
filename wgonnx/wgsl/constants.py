"""Works out the integer constants of a shader's text."""

from __future__ import annotations

import operator
import re
from collections import deque

_DEFINITION = re.compile(r"\b(?:const|alias)\s+(\w+)\s*(?::\s*\w+\s*)?=\s*([^;]+);")
_TOKEN = re.compile(r"\w+|\S")
_OPERATORS = ({"+": operator.add, "-": operator.sub}, {"*": operator.mul, "/": operator.floordiv})
"""Those that bind less tightly come first."""


def definitions_in(source: str) -> dict[str, str]:
    """What each `const` and `alias` stands for."""
    return dict(_DEFINITION.findall(source))


def value_of(text: str, definitions: dict[str, str]) -> int:
    """Evaluate a constant expression.

    `ast.parse` will not do: in Python 3.11.7 it fails if another thread parses meanwhile.
    """
    tokens = deque(_TOKEN.findall(f"({text})"))

    def operand() -> int:
        token = tokens.popleft()
        if token in definitions:
            return value_of(definitions[token], definitions)
        if token != "(":
            return int(token.rstrip("ui"), base=0)
        value, closing = chain(0), tokens.popleft()
        assert closing == ")", f"cannot work out {text}"
        return value

    def chain(level: int) -> int:
        if level == len(_OPERATORS):
            return operand()
        value = chain(level + 1)
        while apply := _OPERATORS[level].get(tokens[0]):
            tokens.popleft()
            value = apply(value, chain(level + 1))
        return value

    return operand()
