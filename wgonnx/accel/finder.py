"""Acts when onnxruntime is imported.

Nothing heavy is imported sooner, since programs set variables for NumPy and ONNX Runtime first.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from wgonnx.accel import stand_in

_undo = ExitStack()


class _Finder:
    """Finds the real onnxruntime, to be swapped as it loads, or else the stand-in."""

    is_hidden = False
    """Whether the program has ruled the real one out, with None in sys.modules."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "onnxruntime":
            if spec := self._real_spec():
                spec.loader = _Then(spec.loader, _swap)  # type: ignore[assignment]
            return spec or stand_in.spec_of(name)
        if name in stand_in.MODULES and stand_in.is_loaded():
            return stand_in.spec_of(name)
        return None

    def find_distributions(self, context: Any = None) -> Iterator[object]:
        """Packages ask importlib.metadata whether onnxruntime is there."""
        if getattr(context, "name", None) == "onnxruntime" and not self._real_spec():
            yield stand_in.distribution()

    def _real_spec(self) -> ModuleSpec | None:
        for other in [] if self.is_hidden else [x for x in sys.meta_path if x is not self]:
            try:
                spec = other.find_spec("onnxruntime", None)
            except ImportError:
                return None
            if spec is not None:
                return spec if spec.origin else None  # An empty folder is no package.
        return None


class _Then:
    """A loader that has something to do after the module has run."""

    def __init__(self, loader: Any, then: Callable[[], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then()


FINDER = _Finder()


def is_attached() -> bool:
    return FINDER in sys.meta_path


def attach() -> None:
    if is_attached():
        return
    sys.meta_path.insert(0, FINDER)
    FINDER.is_hidden = sys.modules.get("onnxruntime", FINDER) is None
    if FINDER.is_hidden:
        del sys.modules["onnxruntime"]
        _undo.callback(sys.modules.__setitem__, "onnxruntime", None)  # type: ignore[arg-type]
    _undo.callback(stand_in.unload)
    if "onnxruntime" in sys.modules:
        _swap()


def detach() -> None:
    with suppress(ValueError):
        sys.meta_path.remove(FINDER)
    _undo.close()


def _swap() -> None:
    if is_attached():
        from wgonnx.accel.swap import swapped

        _undo.enter_context(swapped())
