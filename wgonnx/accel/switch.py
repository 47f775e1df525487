"""Runs a model on wgonnx, or on the real ONNX Runtime if wgonnx cannot or had better not."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wgonnx.accel import mode, real, report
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
from wgonnx.model import Model, Source
from wgonnx.ops.own import OwnOps
from wgonnx.ort.descriptions import ModelMetadata, NodeArg
from wgonnx.ort.engine import Engine, GpuEngine, Keep, Names
from wgonnx.ort.overrides import load_with
from wgonnx.ort_settings import SessionOptions, warn_of_unheeded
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
        self, source: Source, given: Any, ops: OwnOps, strict: bool, model: Model | None = None
    ) -> None:
        self._source = Path(source).absolute() if isinstance(source, str | os.PathLike) else source
        self._options, self._ops, self._strict = real.our_options(given), ops, strict
        self._given = self._options if isinstance(given, SessionOptions) else given
        self._may_fall_back = not strict and real.is_present()
        self._lock, self._report = threading.Lock(), mode.report_folder()
        if self._may_fall_back and (lack := _lack_of_gpu()):
            self._become(real.RealEngine(self._source, self._given), lack, "models run")
            return
        try:
            engine = ExactEngine(model or load_with(source, self._options, ops), self._options, ops)
        except CANNOT as error:
            self._become(self._real_after(error), str(error), f"{self._label} runs")
        else:
            self._use(engine, engine.session.adapter)
            self._heed_options()

    def __reduce__(self) -> tuple[Any, ...]:
        """The process that opens it chooses anew. Only the real one needs the file there."""
        engine, is_file = self._engine, isinstance(self._source, Path)
        model = engine.model if is_file and isinstance(engine, GpuEngine) else None
        return Switch, (self._source, self._options, self._ops, self._strict, model)

    def run(self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: Any) -> list[Any]:
        engine, start = self._engine, time.perf_counter() if self._report else 0
        try:
            results = engine.run(names, feeds, keep, options)
        except CANNOT as error:
            if isinstance(engine, real.RealEngine):
                raise
            with self._lock:
                other = self._real_after(error) if engine is self._engine else self._engine
                results = other.run(names, feeds, keep, options)
                if other is not self._engine:
                    self._become(other, str(error), f"{self._label} runs")
        if self._report:
            report.count(self._report, self._row, 1, time.perf_counter() - start)
        return results

    def _real_after(self, error: WgonnxError) -> Engine:
        """If that cannot open the model either, our account of it is the one to give."""
        if not self._may_fall_back:
            raise error
        try:
            return real.RealEngine(self._source, self._given)
        except WgonnxError as theirs:
            raise of_both(of_both(error), *kinds_of(theirs)) from theirs

    def _become(self, engine: Engine, reason: str, subject: str) -> None:
        self._use(engine, "ONNX Runtime (CPU)", reason)
        message = f"wgonnx.accel: {subject} on ONNX Runtime's CPU provider, because {reason}"
        # No line of code is at fault, so quote none.
        warnings.warn_explicit(plain_lines(message), RuntimeWarning, "wgonnx", 0, registry=_warned)

    def _use(self, engine: Engine, place: str, reason: str = "") -> None:
        self._engine, self._row = engine, report.Row(self._label, place, reason)
        if self._report:
            report.count(self._report, self._row, 0, 0.0)

    def _heed_options(self) -> None:
        """The real module's own tools open a session to have the optimised model written."""
        if self._options.optimized_model_filepath and real.is_present():
            real.RealEngine(self._source, self._given)
            self._options.optimized_model_filepath = ""
        warn_of_unheeded(self._options)

    @property
    def _label(self) -> str:
        if isinstance(self._source, bytes):
            return f"a model of {len(self._source):,} bytes"
        return str(self._source) if isinstance(self._source, Path) else "a model"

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
        self._required = {x.name for x in self.session.inputs if not x.type.startswith("optional")}
        numeric = (x for x in model.graph.inputs if x.dtype and dtypes.is_number(x.dtype))
        self._dtypes = {info.name: info.dtype for info in numeric}

    def run(self, names: Names, feeds: Mapping[str, Any], keep: Keep, options: Any) -> list[Any]:
        if missing := self._required.difference(feeds):
            fault = f"there is no feed for {', '.join(map(repr, sorted(missing)))}"
            raise of_both(InputError(fault), "InvalidArgument", ValueError)
        for name in feeds:
            x = feeds[name]
            if type(x) is np.ndarray and name in self._dtypes and x.dtype != self._dtypes[name]:
                fault = f"{name!r} holds {x.dtype} values, but the model takes {self._dtypes[name]}"
                raise of_both(InputError(fault))
        if options is not None and options in real.with_adapters:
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
