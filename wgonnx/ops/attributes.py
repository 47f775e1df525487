"""Holds a node's attributes to the types that its op's function declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from wgonnx.errors import ModelError, require
from wgonnx.model import Graph

Converter = Callable[[Any], Any]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


# Exporters may write 1.0 for 1, or 1 for 1.0.
_KINDS: dict[type, tuple[str, Callable[[Any], bool]]] = {
    int: ("an integer", _is_whole),
    float: ("a number", lambda value: isinstance(value, int | float)),
    str: ("a string", lambda value: isinstance(value, str)),
}


def converter(name: str, hint: Any) -> Converter | None:
    """What checks or converts the value for a parameter of this type, if anything does."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return converter(name, arguments[0])
    if origin is Annotated:
        own: Converter = arguments[1]
        return own
    if origin is Sequence and arguments[0] in _KINDS:
        return partial(_several, name, arguments[0])
    if hint is Graph:
        return partial(_graph, name)
    return partial(_one, name, hint) if hint in _KINDS else None


def _one(name: str, kind: type, value: Any) -> Any:
    noun, fits = _KINDS[kind]
    if not fits(value):
        raise ModelError(f"the attribute {name!r} must be {noun}, not {value!r:.60}")
    return int(value) if kind is int else value


def _several(name: str, kind: type, value: Any) -> Any:
    noun, fits = _KINDS[kind]
    # ONNX's lists hold one type, and some of them millions of items.
    if not isinstance(value, tuple | list) or not all(map(fits, value[:1])):
        raise ModelError(f"the attribute {name!r} must be a list in which each is {noun}")
    if kind is int and value and not isinstance(value[0], int):
        return tuple(_one(name, kind, item) for item in value)
    return value


def _graph(name: str, value: Any) -> Any:
    require(isinstance(value, Graph), f"{name!r} must be a graph")
    return value
