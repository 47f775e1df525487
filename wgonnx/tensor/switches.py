"""Switches for the compiler's optimisations. Each must give the results of the plain path."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

from wgonnx.errors import InputError

Optimisation = Literal["folding", "sizes", "batching", "patterns", "fusion"]

_disabled: ContextVar[frozenset[str]] = ContextVar("disabled", default=frozenset())


def is_on(optimisation: Optimisation) -> bool:
    return optimisation not in _disabled.get()


@contextmanager
def without(optimisations: frozenset[str]) -> Iterator[None]:
    token = _disabled.set(optimisations)
    try:
        yield
    finally:
        _disabled.reset(token)


def from_environment() -> frozenset[str]:
    """Those that WGONNX_DISABLE lists."""
    names = frozenset(os.environ.get("WGONNX_DISABLE", "").lower().replace(",", " ").split())
    if unknown := names.difference(get_args(Optimisation)):
        choices = ", ".join(get_args(Optimisation))
        raise InputError(f"WGONNX_DISABLE names {min(unknown)!r}, but its choices are {choices}")
    return names
