"""Holds a node's attributes and inputs to the types that its op's function declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np

from wgonnx.errors import ModelError, require
from wgonnx.model import Graph, ValueInfo, Weight
from wgonnx.tensor import Dim, Tensor
from wgonnx.tensor.queries import dims_of, floats_of

Converter = Callable[[Any], Any]


def as_attribute(value: float) -> float:
    """A default as a file would hold it, in float32. An op on float64 shows the difference."""
    return float(np.float32(value))


def _dims(value: Any) -> tuple[Dim, ...]:
    return tuple(dims_of(value) if isinstance(value, Tensor) else value)


def _ints(value: Any) -> tuple[int, ...]:
    return tuple(map(int, _dims(value)))


def _floats(value: Any) -> tuple[float, ...]:
    return tuple(floats_of(value) if isinstance(value, Tensor) else value)


def _single(convert: Callable[[Any], Sequence[Any]]) -> Callable[[Any], Any]:
    def single(value: Any) -> Any:
        values = convert(value)
        require(len(values) == 1, f"expected a single value, but got {len(values)}")
        return values[0]

    return single


Dims = Annotated[tuple[Dim, ...], _dims]
"""Integers that stay symbolic, so that new values need no new plan: sizes and positions."""
Size = Annotated[Dim, _single(_dims)]
Ints = Annotated[tuple[int, ...], _ints]
"""Integers on whose very values the plan depends: axes, steps."""
Int = Annotated[int, _single(_ints)]
Floats = Annotated[tuple[float, ...], _floats]
Float = Annotated[float, _single(_floats)]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


# Exporters may write 1.0 for 1, or 1 for 1.0.
_KINDS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    int: ("an integer", _is_whole),
    float: ("a number", lambda value: isinstance(value, int | float)),
    str: ("a string", lambda value: isinstance(value, str)),
    int | str: ("an integer or a string", lambda value: _is_whole(value) or isinstance(value, str)),
    Weight: ("a tensor", lambda value: isinstance(value, Weight)),
    Graph: ("a graph", lambda value: isinstance(value, Graph)),
    ValueInfo: ("a type", lambda value: isinstance(value, ValueInfo)),
}


def converter(name: str, hint: Any) -> Converter | None:
    """What checks or converts the value for a parameter of this type, if anything does."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return converter(name, arguments[0])
    if origin is Annotated:
        base, own = arguments
        return partial(_on_host, name, float if float in (base, *get_args(base)) else int, own)
    if origin is Sequence:
        kind = int if arguments[0] == Dim else arguments[0]  # Only other ops pass symbols.
        return partial(_several, name, kind) if kind in _KINDS else None
    return partial(_one, name, hint) if hint in _KINDS else None


def takes_sequences(hint: Any) -> bool:
    return any(get_origin(member) is list for member in get_args(hint))


def _on_host(name: str, kind: Any, convert: Converter, value: Any) -> Any:
    """Numbers that come as an input in one opset, and as an attribute in another."""
    if isinstance(value, Tensor):
        return convert(value)
    several = isinstance(value, tuple | list)
    return convert(_several(name, kind, value) if several else [_one(name, kind, value)])


def _one(name: str, kind: Any, value: Any) -> Any:
    noun, fits = _KINDS[kind]
    if not fits(value):
        raise ModelError(f"the attribute {name!r} must be {noun}, not {_shown(value)}")
    if kind is float:
        return float(value)
    return int(value) if isinstance(value, float) else value


def _several(name: str, kind: Any, value: Any) -> Any:
    noun, fits = _KINDS[kind]
    # ONNX's lists hold one type, and some of them millions of items.
    if not isinstance(value, tuple | list) or not all(map(fits, value[:1])):
        raise ModelError(f"the attribute {name!r} must be a list in which each is {noun}")
    if value and not isinstance(value[0], kind):
        return tuple(_one(name, kind, item) for item in value)
    return value


def _shown(value: Any) -> str:
    if isinstance(value, int | float | str):
        return f"{value!r:.60}"
    return next((noun for noun, fits in _KINDS.values() if fits(value)), "a list")
