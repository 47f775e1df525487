"""Holds a node's attributes to the types that its op's function declares."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from wgonnx.errors import ModelError


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "int": ("an integer", _is_whole),
    "float": ("a number", lambda value: isinstance(value, int | float)),
    "str": ("a string", lambda value: isinstance(value, str)),
}


def as_declared(name: str, annotation: str, value: Any) -> Any:
    """The value, if it is of that type. Exporters may write 1.0 for 1, or 1 for 1.0."""
    if (declared := _parsed(annotation)) is None:
        return value
    kind, is_list = declared
    noun, fits = _KINDS[kind]
    if not is_list:
        if not fits(value):
            raise ModelError(f"the attribute {name!r} must be {noun}, not {value!r:.60}")
        return int(value) if kind == "int" else value
    # ONNX's lists hold one type, and some of them millions of items.
    if not isinstance(value, tuple | list) or not all(map(fits, value[:1])):
        raise ModelError(f"the attribute {name!r} must be a list in which each is {noun}")
    if kind == "int" and value and not isinstance(value[0], int):
        return tuple(as_declared(name, kind, item) for item in value)
    return value


@cache
def _parsed(annotation: str) -> tuple[str, bool] | None:
    match = re.fullmatch(r"(Sequence\[)?(int|float|str)\]?( \| None)?", annotation)
    return match and (match[2], bool(match[1]))
