"""Puts our session, value and binding in the place of the real ones. All else stays real."""

from __future__ import annotations

import gc
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

from wgonnx.accel import real
from wgonnx.accel.classes import SWAPPED, InferenceSession, OrtValue


@contextmanager
def swapped() -> Iterator[None]:
    theirs = {name: real.original(name) for name in SWAPPED if real.original(name)}
    OrtValue.register(theirs["OrtValue"])
    with real.recording():
        _replace(theirs, SWAPPED)
        try:
            for left in _rebase(theirs["InferenceSession"], InferenceSession):
                fault = f"sessions of {left.__module__}.{left.__name__} were open before install()"
                warnings.warn(f"{fault}, so it stays on ONNX Runtime", RuntimeWarning, stacklevel=1)
            yield
        finally:
            _replace({name: SWAPPED[name] for name in theirs}, theirs)
            _rebase(InferenceSession, theirs["InferenceSession"])


def _replace(old: Mapping[str, object], new: Mapping[str, object]) -> None:
    """In every module, and so also after `from onnxruntime import InferenceSession`."""
    for key, module in list(sys.modules.items()):
        if key.partition(".")[0] != "wgonnx" and issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would wake lazy modules.
            names |= {name: new[name] for name in old if names.get(name) is old[name]}


def _rebase(old: type, new: type) -> list[type]:
    """Move the subclasses. Returns those that stay, since a move would break their instances."""
    subclasses: list[type] = old.__subclasses__()
    in_use = {type(each) for each in gc.get_objects()} if subclasses else set()
    staying = [kind for kind in subclasses if any(kind in used.__mro__ for used in in_use)]
    for kind in subclasses:
        if kind not in staying:
            kind.__bases__ = tuple(new if base is old else base for base in kind.__bases__)
    return staying
