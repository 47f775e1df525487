"""Works out the integer constants of a shader's text."""

from __future__ import annotations

import re

_DEFINITION = re.compile(r"\b(?:const|alias)\s+(\w+)\s*(?::\s*\w+\s*)?=\s*([^;]+);")
_SUFFIX = re.compile(r"(?<=\d)[ui]\b")
_NAME = re.compile(r"\b[^\W\d]\w*")


def definitions_in(source: str) -> dict[str, str]:
    """What each `const` and `alias` stands for."""
    return dict(_DEFINITION.findall(source))


def value_of(text: str, definitions: dict[str, str]) -> int:
    """Evaluate a constant expression. With numbers for all its names, it is Python's arithmetic.

    `ast.parse` will not do: in Python 3.11.7 it fails if another thread parses meanwhile.
    """
    numbers = _NAME.sub(lambda name: f"({value_of(definitions[name[0]], definitions)})", text)
    return int(eval(f"({_SUFFIX.sub('', numbers).replace('/', '//')})", {"__builtins__": {}}))
