"""What programs get in place of onnxruntime's own classes and functions.

Sessions and values of the real classes may be alive still, and the real module makes their
bindings and results through the names that we have taken. So ours get along with theirs.
"""

from __future__ import annotations

from abc import ABC
from functools import cached_property
from typing import Any

from wgonnx import ort, ort_values
from wgonnx.accel import mode, real
from wgonnx.accel.origin import Origin
from wgonnx.accel.switch import Switch
from wgonnx.capi.families import REAL_BINDINGS
from wgonnx.model import Source
from wgonnx.ops import random
from wgonnx.ops.own import OwnOps
from wgonnx.ort.engine import Engine


class OrtValue(ort_values.OrtValue, ABC):
    """The real module's functions take it too, if it is on the host."""

    _session = None
    _is_webgpu_buffer = False

    def __new__(cls, data: Any = None, *rest: Any, **keywords: Any) -> Any:
        if type(data).__module__ == REAL_BINDINGS and type(data).__name__ == "OrtValue":
            return real.original("OrtValue")(data, *rest, **keywords)
        return super().__new__(cls)

    @cached_property
    def _ortvalue(self) -> Any:
        self.data_ptr()  # Refuses what has no memory to share.
        return real.value_over(self.numpy())._ortvalue

    def _get_c_value(self) -> Any:
        return self._ortvalue

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data,)


class IOBinding(ort.IOBinding):
    _Value = OrtValue

    def __new__(cls, session: Any) -> Any:
        if not isinstance(session, ort.InferenceSession) and real.is_present():
            return real.original("IOBinding")(session)
        return super().__new__(cls)


class InferenceSession(ort.InferenceSession):
    """Runs on wgonnx where it can, and says that it is the provider which every package knows."""

    _PROVIDER = real.PROVIDER
    _Binding = IOBinding
    _keeps_values = False

    def _open_engine(self, source: Source, ops: OwnOps) -> Engine:
        return Switch(Origin(source), self._sess_options, ops, mode.is_strict())

    def _default_options(self) -> Any:
        return (
            real.original("SessionOptions")() if real.is_present() else super()._default_options()
        )


def get_available_providers() -> list[str]:
    """A package that saw CUDA here would bind CUDA's pointers."""
    return [real.PROVIDER]


def get_device() -> str:
    """Packages take 'GPU' to mean CUDA."""
    return "CPU"


def set_seed(seed: int) -> None:
    random.set_seed(seed)
    if real.is_present():
        real.original("set_seed")(seed)


SWAPPED: dict[str, Any] = {
    "InferenceSession": InferenceSession,
    "IOBinding": IOBinding,
    "OrtValue": OrtValue,
    "copy_tensors": ort_values.copy_tensors,
    "get_available_providers": get_available_providers,
    "get_device": get_device,
    "set_seed": set_seed,
}
