"""Runs ONNX models on any GPU, through WebGPU.

>>> import wgonnx
>>> wgonnx.Session("model.onnx").run({"image": pixels})
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from wgonnx._version import __version__
from wgonnx.errors import (
    DeviceError,
    InputError,
    InternalError,
    ModelError,
    UnsupportedError,
    WgonnxError,
)

if TYPE_CHECKING:
    from wgonnx import backend, extend
    from wgonnx.array import Array
    from wgonnx.ort import InferenceSession
    from wgonnx.preparation import prepare
    from wgonnx.session import Session
    from wgonnx.tasks.embedder import Embedder
    from wgonnx.tasks.language import LanguageModel
    from wgonnx.tasks.transcriber import Transcriber

__all__ = [
    "Array",
    "DeviceError",
    "Embedder",
    "InferenceSession",
    "InputError",
    "InternalError",
    "LanguageModel",
    "ModelError",
    "Session",
    "Transcriber",
    "UnsupportedError",
    "WgonnxError",
    "__version__",
    "backend",
    "extend",
    "prepare",
]

# These pull in onnx and numpy, which `wgonnx --help` should not have to wait for.
_LAZY = {
    "Array": "wgonnx.array",
    "Embedder": "wgonnx.tasks.embedder",
    "InferenceSession": "wgonnx.ort",
    "LanguageModel": "wgonnx.tasks.language",
    "Session": "wgonnx.session",
    "Transcriber": "wgonnx.tasks.transcriber",
    "prepare": "wgonnx.preparation",
}


# What scripts for ONNX Runtime expect after `import wgonnx as ort`. They are not in __all__.
_ORT_NAMES = dict.fromkeys(["IOBinding", "ModelMetadata", "NodeArg"], "wgonnx.ort")
_ORT_NAMES |= dict.fromkeys(["OrtValue", "copy_tensors"], "wgonnx.ort_values")
_ORT_NAMES |= dict.fromkeys(
    [
        "ExecutionMode",
        "ExecutionOrder",
        "GraphOptimizationLevel",
        "RunOptions",
        "SessionOptions",
        "disable_telemetry_events",
        "enable_telemetry_events",
        "get_all_providers",
        "get_available_providers",
        "get_device",
        "get_version_string",
        "preload_dlls",
        "set_default_logger_severity",
        "set_default_logger_verbosity",
    ],
    "wgonnx.ort_settings",
)
_ORT_NAMES["set_seed"] = "wgonnx.ops.random"
_LAZY |= _ORT_NAMES


def __getattr__(name: str) -> Any:
    if name in ("accel", "backend", "capi", "extend"):
        return importlib.import_module(f"wgonnx.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'wgonnx' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
