"""Keeps what an op builds from its node's attributes, so that every trace shares one copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from wgonnx.model import Node

T = TypeVar("T")

_built: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()


def once(node: Node, build: Callable[[], T]) -> T:
    """The one thing that is kept for this node. Plans and weights are cached by its identity."""
    if node not in _built:
        _built[node] = build()
    built: T = _built[node]
    return built
