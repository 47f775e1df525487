"""Runs ONNX models on any GPU, through WebGPU.

>>> import wgonnx
>>> wgonnx.Session("model.onnx").run({"image": pixels})
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from wgonnx._version import __version__
from wgonnx.errors import DeviceError, InputError, ModelError, UnsupportedError, WgonnxError

if TYPE_CHECKING:
    from wgonnx.array import Array
    from wgonnx.ort import InferenceSession
    from wgonnx.session import Session

__all__ = [
    "Array",
    "DeviceError",
    "InferenceSession",
    "InputError",
    "ModelError",
    "Session",
    "UnsupportedError",
    "WgonnxError",
    "__version__",
]

# These pull in onnx and numpy, which `wgonnx --help` should not have to wait for.
_LAZY = {
    "Array": "wgonnx.array",
    "InferenceSession": "wgonnx.ort",
    "Session": "wgonnx.session",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'wgonnx' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
