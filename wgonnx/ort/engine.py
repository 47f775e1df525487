"""What runs the model of an `InferenceSession`."""

from __future__ import annotations

import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

from wgonnx import stops
from wgonnx.capi.families import of_both
from wgonnx.errors import InputError, WgonnxError
from wgonnx.model import Model, ValueInfo
from wgonnx.ops.own import OwnOps
from wgonnx.ort.descriptions import ModelMetadata, NodeArg, arguments_of, metadata_of, outputs_of
from wgonnx.ort_settings import RunOptions, SessionOptions
from wgonnx.session import Session

Names = Sequence[str] | None
Keep = bool | list[str]


class Engine(Protocol):
    def run(
        self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: RunOptions | None
    ) -> list[Any]: ...
    def get_inputs(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def get_modelmeta(self) -> ModelMetadata: ...
    def get_profiling_start_time_ns(self) -> int: ...
    def end_profiling(self) -> str: ...
    def close(self) -> None: ...


class GpuEngine:
    """A `Session`, with ONNX Runtime's conventions and errors of both families."""

    def __init__(self, model: Model, options: SessionOptions, ops: OwnOps = ()) -> None:
        self._options, self._ops, self._trace = options, ops, None
        if options.enable_profiling:
            from wgonnx.ort.trace import Trace  # Most scripts never wait for this import.

            self._trace = Trace(options.profile_file_prefix)
        start = time.perf_counter()
        self.session = Session(_with_inputs(model, *map(_lenient, model.graph.inputs)), ops=ops)
        self._declared = model.graph.inputs
        self._names = [info.name for info in model.graph.outputs]
        self._start_ns = self._trace.start_ns if self._trace else 0
        if self._trace:
            self._trace.add("session_initialization", start, time.perf_counter() - start)
            self.write_trace = weakref.finalize(self, self._trace.write)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuEngine, (self.model, self._options, self._ops)

    @property
    def model(self) -> Model:
        self.session._require_open()
        return _with_inputs(self.session._model, *self._declared)

    def run(
        self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: RunOptions | None
    ) -> list[Any]:
        wanted = [names] if type(names) is str else names or self._names
        run = partial(self.session.run, feeds, None if wanted == self._names else wanted, keep=keep)
        if self._trace is not None:
            run = partial(self._trace.record, self.session, run)
        try:
            results = run() if options is None else stops.terminable(options, run)
        except WgonnxError as error:
            kinds = ("InvalidArgument", ValueError) if self._lacks_feed(error, feeds) else ()
            raise of_both(error, *kinds) from error.__cause__
        return [results[name] for name in wanted]

    def _lacks_feed(self, error: WgonnxError, feeds: Mapping[str, Any]) -> bool:
        if self.session._closed:
            return False
        return isinstance(error, InputError) and not required(self.get_inputs()) <= feeds.keys()

    def get_inputs(self) -> list[NodeArg]:
        return arguments_of(self.session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return arguments_of(self._outputs)

    @cached_property
    def _outputs(self) -> list[ValueInfo]:
        return outputs_of(self.model, self.session._program.operators)

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self.model.graph
        return arguments_of(info for info in graph.inputs if info.name in graph.weights)

    def get_modelmeta(self) -> ModelMetadata:
        return metadata_of(self.model)

    def get_profiling_start_time_ns(self) -> int:
        return self._start_ns

    def end_profiling(self) -> str:
        trace, self._trace = self._trace, None
        return (trace and self.write_trace()) or ""

    def close(self) -> None:
        self.end_profiling()
        self.session.close()


def required(inputs: list[NodeArg]) -> set[str]:
    return {each.name for each in inputs if not each.type.startswith("optional")}


def require_feeds(names: set[str], feeds: Mapping[str, Any]) -> None:
    if missing := names.difference(feeds):
        fault = f"there is no feed for {', '.join(map(repr, sorted(missing)))}"
        raise of_both(InputError(fault), "InvalidArgument", ValueError)


def _lenient(info: ValueInfo) -> ValueInfo:
    """ONNX Runtime takes any shape where a scalar is declared, and scripts rely on it."""
    return replace(info, shape=None) if info.shape == () else info


def _with_inputs(model: Model, *inputs: ValueInfo) -> Model:
    if inputs == model.graph.inputs:
        return model
    return replace(model, graph=replace(model.graph, inputs=inputs))
