"""ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from wgonnx.capi.families import of_both
from wgonnx.errors import InputError, WgonnxError
from wgonnx.model import Source
from wgonnx.ops.own import OwnOps, as_tuple
from wgonnx.ort.binding import IOBinding
from wgonnx.ort.descriptions import ModelMetadata, NodeArg
from wgonnx.ort.engine import Engine, GpuEngine, Keep, Names, require_feeds, required
from wgonnx.ort.overrides import load_with
from wgonnx.ort_settings import PROVIDER, RunOptions, SessionOptions, copy_of, warn_of_unheeded
from wgonnx.ort_values import ElementType, OrtValue


class InferenceSession:
    """A `Session` behind ONNX Runtime's methods. Any providers mean the WebGPU adapter.

    Its private attributes have ONNX Runtime's names, since packages read them, and so that those
    of a subclass do not collide with them.
    """

    _PROVIDER = PROVIDER
    _Binding = IOBinding
    _keeps_values: bool = True
    """Whether `run_with_ort_values` leaves its results on the GPU."""

    _model_path: str | None = None
    _model_bytes: bytes | None = None

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: object = None,
        provider_options: object = None,
        *,
        ops: OwnOps = (),
        **options: object,
    ) -> None:
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        elif isinstance(path_or_bytes, bytes):
            self._model_bytes = path_or_bytes
        self._sess_options = sess_options or self._default_options()
        try:
            self._sess = self._open_engine(path_or_bytes, as_tuple(ops))
        except WgonnxError as error:
            raise of_both(error) from error.__cause__

    def _default_options(self) -> SessionOptions:
        return SessionOptions()

    def _open_engine(self, source: Source, ops: OwnOps) -> Engine:
        options = copy_of(self._sess_options)
        warn_of_unheeded(options)
        return GpuEngine(load_with(source, options, ops), options, ops)

    def __getstate__(self) -> dict[str, Any]:
        """The engine has the weights, so the model's bytes stay behind."""
        return {**vars(self), "_model_bytes": None, "_sess_options": copy_of(self._sess_options)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_sess" not in state:  # An older pickle.
            options, session = state.pop("_options"), state.pop("_session")
            engine = GpuEngine(session._model, copy_of(options), session._options["ops"])
            state |= {"_sess": engine, "_sess_options": options}
        vars(self).update(state)

    def close(self) -> None:
        """Free its memory now. ONNX Runtime has no such method."""
        self._sess.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        return self._sess.run(output_names, _unwrapped(input_feed), False, run_options)

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(results, user_data, error_text)`."""
        feeds = _unwrapped(input_feed)
        require_feeds(required(self.get_inputs()), feeds)

        def answer() -> None:
            try:
                results, fault = self._sess.run(output_names, feeds, False, run_options), ""
            except Exception as error:
                results, fault = [], str(error)
            callback(results, user_data, fault)

        threading.Thread(target=answer, name="wgonnx run_async").start()

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = _unwrapped(input_dict_ort_values)
        results = self._sess.run(output_names, feeds, self._keeps_values, run_options)
        return list(map(self._Binding._Value, results))

    def io_binding(self) -> IOBinding:
        return self._Binding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        def run(names: Names, feeds: Mapping[str, Any], keep: Keep) -> list[Any]:
            try:
                return self._sess.run(names, _unwrapped(feeds), keep, run_options)
            except WgonnxError as error:
                raise of_both(error, RuntimeError) from error.__cause__

        iobinding._run(run)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return self._Binding._Value.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_inputs(self) -> list[NodeArg]:
        return self._sess.get_inputs()

    def get_outputs(self) -> list[NodeArg]:
        return self._sess.get_outputs()

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._sess.get_overridable_initializers()

    def get_modelmeta(self) -> ModelMetadata:
        return self._sess.get_modelmeta()

    def get_providers(self) -> list[str]:
        return [self._PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._PROVIDER: {}}

    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)
    _overridable_initializers = property(get_overridable_initializers)
    _model_meta = property(get_modelmeta)
    _providers = cached_property(get_providers)
    _provider_options = cached_property(get_provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.get_profiling_start_time_ns()

    def end_profiling(self) -> str:
        """Write the trace that `enable_profiling` asked for, and return its path."""
        return self._sess.end_profiling()

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """There is only one provider."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback


def _unwrapped(feeds: Mapping[str, Any]) -> Mapping[str, Any]:
    """As in ONNX Runtime, None is no feed at all, whatever its name."""
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        fault = f"feeds must be a dict by input name, not a {type(feeds).__name__}"
        raise of_both(InputError(fault))
    return {
        name: x._data if isinstance(x, OrtValue) else x
        for name, x in feeds.items()
        if x is not None
    }
