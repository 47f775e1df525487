"""Runs a model on wgonnx, or on the real ONNX Runtime if wgonnx cannot or had better not."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wgonnx.accel import mode, real, report
from wgonnx.accel.origin import Origin
from wgonnx.capi.families import kinds_of, of_both
from wgonnx.errors import (
    DeviceError,
    InputError,
    InternalError,
    ModelError,
    UnsupportedError,
    WgonnxError,
)
from wgonnx.gpu import adapters
from wgonnx.model import Model
from wgonnx.ops.own import OwnOps
from wgonnx.ort.descriptions import ModelMetadata, NodeArg
from wgonnx.ort.engine import Engine, GpuEngine, Keep, Names, require_feeds, required
from wgonnx.ort.overrides import load_with
from wgonnx.ort_settings import DATA_FOLDER, SessionOptions, warn_of_unheeded
from wgonnx.tensor import dtypes
from wgonnx.text import plain_lines

CANNOT = (DeviceError, InternalError, ModelError, UnsupportedError)
"""What the real one may still manage. It forgives some faults in models that we do not."""

_warned: dict[Any, Any] = {}
"""Python's record of the warnings that it has shown, so that it shows each only once."""


class Switch:
    """An engine that starts as wgonnx, and may become the real ONNX Runtime for good.

    Some things that wgonnx lacks show only in a run, so the change may come then.
    """

    def __init__(
        self, origin: Origin, given: Any, ops: OwnOps, strict: bool, model: Model | None = None
    ) -> None:
        self._origin, self._options = origin, real.our_options(given)
        self._ops, self._strict = ops, strict
        self._lock, self._report = threading.Lock(), mode.report_folder()
        if self._may_fall_back and (lack := _lack_of_gpu()):
            self._become(real.RealEngine(origin.source, given), lack, "models run")
            return
        try:
            model = model or load_with(origin.source, self._options, ops)
            engine = ExactEngine(model, self._options, ops)
        except CANNOT as error:
            self._become(self._real_after(error, given), str(error), f"{origin} runs")
            return
        self._use(engine, engine.session.adapter)
        if self._options.optimized_model_filepath and real.is_present():
            real.RealEngine(origin.source, given)  # Its own tools rely on the file.
            self._options.optimized_model_filepath = ""
        warn_of_unheeded(self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        """The process that opens it chooses anew."""
        origin, options, model = self._origin, real.our_options(self._options), None
        if isinstance(path := origin.source, Path):
            if isinstance(self._engine, GpuEngine):
                model = self._engine.model
            else:
                origin, options._entries[DATA_FOLDER] = origin.in_memory(), str(path.parent)
        return Switch, (origin, options, self._ops, self._strict, model)

    def run(self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: Any) -> list[Any]:
        engine, start = self._engine, time.perf_counter() if self._report else 0
        try:
            results = engine.run(names, feeds, keep, options)
        except CANNOT as error:
            if isinstance(engine, real.RealEngine):
                raise
            with self._lock:
                other = self._engine  # Another thread may have changed it meanwhile.
                if other is engine:
                    other = self._real_after(error, self._options)
                results = other.run(names, feeds, keep, options)
                if other is not self._engine:
                    self._become(other, str(error), f"{self._origin} runs")
        if self._report:
            report.count(self._report, self._row, 1, time.perf_counter() - start)
        return results

    @property
    def _may_fall_back(self) -> bool:
        return not self._strict and real.is_present() and self._origin.is_intact

    def _real_after(self, error: WgonnxError, options: Any) -> Engine:
        """If that cannot open the model either, our account of it is the one to give."""
        if not self._may_fall_back:
            raise error
        try:
            return real.RealEngine(self._origin.source, options)
        except WgonnxError as theirs:
            raise of_both(of_both(error), *kinds_of(theirs)) from theirs

    def _become(self, engine: Engine, reason: str, subject: str) -> None:
        self._use(engine, "ONNX Runtime (CPU)", reason)
        message = f"wgonnx.accel: {subject} on ONNX Runtime's CPU provider, because {reason}"
        # No line of code is at fault, so quote none.
        warnings.warn_explicit(plain_lines(message), RuntimeWarning, "wgonnx", 0, registry=_warned)

    def _use(self, engine: Engine, place: str, reason: str = "") -> None:
        self._engine, self._row = engine, report.Row(str(self._origin), place, reason)
        if self._report:
            report.count(self._report, self._row, 0, 0.0)

    def get_inputs(self) -> list[NodeArg]:
        return self._engine.get_inputs()

    def get_outputs(self) -> list[NodeArg]:
        return self._engine.get_outputs()

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._engine.get_overridable_initializers()

    def get_modelmeta(self) -> ModelMetadata:
        return self._engine.get_modelmeta()

    def get_profiling_start_time_ns(self) -> int:
        return self._engine.get_profiling_start_time_ns()

    def end_profiling(self) -> str:
        return self._engine.end_profiling()

    def close(self) -> None:
        self._engine.close()


class ExactEngine(GpuEngine):
    """Refuses the feeds that ONNX Runtime refuses, so that a program acts the same on both."""

    def __init__(self, model: Model, options: SessionOptions, ops: OwnOps) -> None:
        super().__init__(model, options, ops)
        self._required = required(self.get_inputs())
        numeric = (x for x in model.graph.inputs if x.dtype and dtypes.is_number(x.dtype))
        self._dtypes = {info.name: info.dtype for info in numeric}

    def run(self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: Any) -> list[Any]:
        if not self._required <= feeds.keys():
            require_feeds(self._required, feeds)
        for name in feeds:
            x = feeds[name]
            if type(x) is np.ndarray and name in self._dtypes and x.dtype != self._dtypes[name]:
                fault = f"{name!r} holds {x.dtype} values, but the model takes {self._dtypes[name]}"
                raise of_both(InputError(fault))
        if options is not None and real.has_adapter(options):
            raise of_both(UnsupportedError("wgonnx cannot apply a LoRA adapter"))
        return GpuEngine.run(self, names, feeds, keep, options)


@cache
def _adapters() -> list[adapters.Info]:
    """Looking is slow, and a forked process cannot."""
    return [adapter.info for adapter in adapters.list_adapters()]


def _lack_of_gpu() -> str:
    """Why ONNX Runtime's CPU provider serves this machine better, if it does."""
    if not (found := _adapters()):
        return "this machine has no GPU adapter"
    if all(map(adapters.is_software, found)):
        return f"this machine has only a software adapter, {adapters.describe(found[0])}"
    return ""
