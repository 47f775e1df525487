"""A module `onnxruntime` with the common names, for where the real one is not installed."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

VERSION = "1.32.0"
"""The release whose interface we follow. Packages refuse versions that they think too old."""

_PACKAGES = ("onnxruntime", "onnxruntime.capi")
MODULES = (
    *_PACKAGES,
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
    "onnxruntime.capi.onnxruntime_pybind11_state",
)


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        import wgonnx
        from wgonnx.accel.classes import SWAPPED
        from wgonnx.capi import onnxruntime_pybind11_state as statuses

        if module.__name__ == "onnxruntime.capi":
            for name in MODULES[len(_PACKAGES) :]:
                importlib.import_module(name)
            return
        names = vars(module)
        names |= {name: getattr(wgonnx, name) for name in wgonnx._ORT_NAMES} | SWAPPED
        names["get_all_providers"] = SWAPPED["get_available_providers"]
        names["get_version_string"] = lambda: VERSION
        if module.__name__ == "onnxruntime":
            names["__version__"] = VERSION
            importlib.import_module("onnxruntime.capi")
        else:
            names |= {name: kind for name, kind in vars(statuses).items() if isinstance(kind, type)}


def spec_of(name: str) -> ModuleSpec:
    spec = ModuleSpec(name, _Loader(), origin=__file__, is_package=name in _PACKAGES)
    spec.has_location = True  # Packages print its __file__.
    return spec


def is_loaded() -> bool:
    return isinstance(getattr(sys.modules.get("onnxruntime"), "__loader__", None), _Loader)


def unload() -> None:
    for name in MODULES if is_loaded() else ():
        sys.modules.pop(name, None)


def distribution() -> object:
    from importlib.metadata import Distribution  # This is slow, unless somebody has asked it.

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: onnxruntime\nVersion: {VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return path

    return StandIn()
