"""The real ONNX Runtime: its sessions as engines, and what its options have been told."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from numpy.typing import NDArray
from onnx import ModelProto, helper

from wgonnx.accel import stand_in
from wgonnx.array import Array
from wgonnx.capi.families import adopted, of_both
from wgonnx.errors import InputError
from wgonnx.model import Source
from wgonnx.ort.descriptions import ModelMetadata, NodeArg
from wgonnx.ort.engine import Keep, Names
from wgonnx.ort_settings import RunOptions, SessionOptions, copy_of
from wgonnx.ort_values import OrtValue
from wgonnx.tensor.sequences import map_leaves

PROVIDER = "CPUExecutionProvider"

_RECORDED = (
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
    "add_free_dimension_override_by_denotation",
    "add_free_dimension_override_by_name",
    "add_initializer",
    "add_session_config_entry",
    "register_custom_ops_library",
)
"""The methods of SessionOptions whose effect cannot be read back."""

_originals: dict[str, Any] = {}
_twins: WeakKeyDictionary[object, SessionOptions] = WeakKeyDictionary()
_with_adapters: WeakSet[object] = WeakSet()


def is_present() -> bool:
    spec = importlib.util.find_spec("onnxruntime")
    return spec is not None and spec.origin not in (None, stand_in.__file__)


def original(name: str) -> Any:
    """The real module's own, or None if its version has no such thing. `swapped` asks first."""
    import onnxruntime

    return _originals.setdefault(name, getattr(onnxruntime, name, None))


def value_over(array: NDArray[Any]) -> Any:
    """A real OrtValue that shares the array's memory."""
    kind = original("OrtValue")
    if array.dtype.isbuiltin == 1:
        return kind.ortvalue_from_numpy(array)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return kind.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), element)


@contextmanager
def recording() -> Iterator[None]:
    """Meanwhile, whatever real options are told, a twin of our class is told too."""

    def tell_twin(name: str) -> Callable[..., object]:
        return lambda options, *arguments, **keywords: getattr(
            _twins.setdefault(options, SessionOptions()), name
        )(*arguments, **keywords)

    with ExitStack() as undo:
        for name in _RECORDED:
            _follow(original("SessionOptions"), name, tell_twin(name), undo)
        _follow(original("RunOptions"), "add_active_adapter", _note_adapter, undo)
        yield


def _note_adapter(options: object, adapter: object) -> None:
    _with_adapters.add(options)


def has_adapter(options: object) -> bool:
    """Whether these RunOptions ask for a LoRA adapter."""
    return not isinstance(options, RunOptions) and options in _with_adapters


def _follow(owner: type, name: str, then: Callable[..., object], undo: ExitStack) -> None:
    if name not in vars(owner):  # An older version.
        return
    method = getattr(owner, name)

    def followed(*arguments: object) -> None:
        method(*arguments)
        then(*arguments)

    undo.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, followed)


def our_options(given: Any) -> SessionOptions:
    """A copy of options of either class, with all that they have been told."""
    options = copy_of(given)
    if not isinstance(given, SessionOptions) and (twin := _twins.get(given)):
        options._entries |= twin._entries
        options._overrides = twin._overrides.copy()
    values = options._overrides.initializers
    values |= {name: OrtValue(value.numpy()) for name, value in values.items()}
    return options


class RealEngine:
    """A session of the real ONNX Runtime, on its CPU provider, with errors of both families."""

    def __init__(self, source: Source, options: Any) -> None:
        self._lent: list[Any] = [options]
        """A real session points to its initializers, and does not keep them alive."""
        if isinstance(source, ModelProto):
            source = source.SerializeToString()
        elif not isinstance(source, str | os.PathLike):
            source = bytes(source)
        try:
            options = self._real(options) if isinstance(options, SessionOptions) else options
            self._open = original("InferenceSession")(source, options, [PROVIDER])
        except Exception as error:
            raise adopted(error) from None

    def _real(self, ours: SessionOptions) -> Any:
        options, overrides = original("SessionOptions")(), ours._overrides
        for name in (each.name for each in fields(ours) if hasattr(options, each.name)):
            value, kind = getattr(ours, name), type(getattr(options, name))
            setattr(options, name, kind(int(value)) if isinstance(value, IntEnum) else value)
        for key, entry in ours._entries.items():
            options.add_session_config_entry(key, entry)
        for name, size in overrides.sizes_by_name.items():
            options.add_free_dimension_override_by_name(name, size)
        for name, size in overrides.sizes_by_denotation.items():
            options.add_free_dimension_override_by_denotation(name, size)
        for name, initializer in overrides.initializers.items():
            self._lent.append(value := value_over(initializer.numpy()))
            if name in overrides.external:
                options.add_external_initializers([name], [value])
            else:
                options.add_initializer(name, value)
        for name, data in overrides.files.items():
            options.add_external_initializers_from_files_in_memory([name], [data], [len(data)])
        for path in overrides.libraries:
            options.register_custom_ops_library(path)
        return options

    @property
    def _session(self) -> Any:
        if self._open is None:
            raise of_both(InputError("this session has been closed"))
        return self._open

    def run(self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: Any) -> list[Any]:
        if isinstance(options, RunOptions):
            terminate, options = options.terminate, original("RunOptions")()
            options.terminate = terminate
        session = self._session
        try:
            feeds = {name: _on_host(value) for name, value in feeds.items()}
            return list(session.run(names, feeds, options))
        except Exception as error:
            raise adopted(error) from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._session.get_inputs())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._session.get_outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._session.get_overridable_initializers())

    def get_modelmeta(self) -> ModelMetadata:
        metadata: ModelMetadata = self._session.get_modelmeta()
        return metadata

    def get_profiling_start_time_ns(self) -> int:
        return int(self._session.get_profiling_start_time_ns())

    def end_profiling(self) -> str:
        return str(self._session.end_profiling())

    def close(self) -> None:
        self._open = None


def _on_host(value: Any) -> Any:
    return map_leaves(lambda leaf: leaf.numpy() if isinstance(leaf, Array) else leaf, value)
