"""`--ops`: the operators of a user's Python file or module."""

from __future__ import annotations

import importlib
import runpy
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from wgonnx.errors import InputError
from wgonnx.ops.own import MARK


def load_ops(sources: Iterable[str]) -> list[Callable[..., Any]]:
    return list(dict.fromkeys(function for source in sources for function in _ops_of(source)))


def _ops_of(source: str) -> list[Callable[..., Any]]:
    path = Path(source).expanduser()
    is_file = path.suffix == ".py" or path.is_file()
    # As for `python FILE` and `python -m MODULE`, what lies beside it can be imported.
    sys.path.append(str(path.parent.resolve() if is_file else Path.cwd()))
    try:
        names = runpy.run_path(str(path)) if is_file else vars(importlib.import_module(source))
    except Exception as error:  # It is the user's code, and can raise anything.
        raise InputError(f"cannot load --ops {source}: {type(error).__name__}: {error}") from None
    if not (found := [value for value in names.values() if hasattr(value, MARK)]):
        raise InputError(f"{source} has no function that is marked with @wgonnx.extend.op")
    return found
