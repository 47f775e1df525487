"""wgonnx and the runtimes that it is compared with, behind one interface.

An engine is imported only when it is used. ort-webgpu needs the packages onnxruntime and
onnxruntime-ep-webgpu; with no GPU it also needs a recent lavapipe, as it rejects version 22.
"""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from wgonnx.report import peer
from wgonnx.worker import CallError, CrashError, Worker

Feeds = dict[str, Any]
Run = Callable[[Feeds], list[Any]]

ENGINES = ("wgonnx", "ort-webgpu", "ort-cpu", "wonnx")
STARTUP_SECONDS = 120

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or importing ONNX Runtime calls home.


def check_installed(engine: str) -> None:
    """Raise unless the engine can start, so that its absence is never taken for a refusal."""
    importlib.import_module("onnxruntime" if engine.startswith("ort-") else engine)
    if engine == "ort-webgpu":
        peer.webgpu_device()


class EngineWorker(Worker):
    """Each new process imports the engine first, and the program ends if it cannot."""

    def __init__(self, timeout: float | None, engine: str, *, quiet: bool = False) -> None:
        super().__init__(timeout, quiet=quiet)
        self._engine = engine

    def _start(self) -> None:
        super()._start()
        try:
            self._ask(check_installed, (self._engine,), STARTUP_SECONDS)
        except (CallError, CrashError) as error:
            raise SystemExit(f"cannot start {self._engine}: {error}") from None


def load(engine: str, model: Path | bytes, *, cpu_fallback: bool = True) -> Run:
    """Load a model and return a function from feeds to its outputs, in the graph's order.

    `cpu_fallback` lets ort-webgpu run the nodes that it lacks on the CPU, as it does by default.
    """
    if engine == "wonnx":
        return load_wonnx(model.read_bytes() if isinstance(model, Path) else model)
    source = str(model) if isinstance(model, Path) else model
    if engine == "wgonnx":
        session = importlib.import_module("wgonnx").InferenceSession(source)
    else:
        session = peer.session(source, webgpu=engine == "ort-webgpu", cpu_fallback=cpu_fallback)
    return lambda feeds: list(session.run(None, feeds))


def load_wonnx(model: bytes) -> Run:
    """wonnx takes and gives flat lists, so it is credited with the declared type and shape."""
    import wonnx

    session = wonnx.Session.from_bytes(model)
    outputs = onnx.load_from_string(model).graph.output

    def as_declared(values: list[float], declared: onnx.TypeProto.Tensor) -> Any:
        flat = np.array(values).astype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
        shape = [dim.dim_value for dim in declared.shape.dim]
        count = math.prod(shape)  # Its buffers are padded beyond the tensor's end.
        return flat[:count].reshape(shape) if flat.size >= count else flat

    def run(feeds: Feeds) -> list[Any]:
        answers = session.run({name: np.ravel(value).tolist() for name, value in feeds.items()})
        return [as_declared(answers[output.name], output.type.tensor_type) for output in outputs]

    return run
