"""wgonnx and the runtimes that it is compared with, behind one interface.

An engine is imported only when it is used. ort-webgpu needs the packages onnxruntime and
onnxruntime-ep-webgpu; with no GPU it also needs a recent lavapipe, as it rejects version 22.
"""

from __future__ import annotations

import functools
import importlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Feeds = dict[str, Any]
Run = Callable[[Feeds], list[Any]]

ENGINES = ("wgonnx", "ort-webgpu", "ort-cpu", "wonnx")

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or importing ONNX Runtime calls home.


def check_installed(engine: str) -> None:
    """Raise unless the engine can start, so that its absence is never taken for a refusal."""
    importlib.import_module("onnxruntime" if engine.startswith("ort-") else engine)
    if engine == "ort-webgpu":
        ort_webgpu_device()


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
        session = ort_session(source, webgpu=engine == "ort-webgpu", cpu_fallback=cpu_fallback)
    return lambda feeds: list(session.run(None, feeds))


def ort_session(model: str | bytes, *, webgpu: bool, cpu_fallback: bool) -> Any:
    """Open an ONNX Runtime session with its default optimisations."""
    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    # An idle engine must not spin on the cores while another one is being timed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if webgpu:
        options.add_provider_for_devices([ort_webgpu_device()], {})
        if not cpu_fallback:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = None if webgpu else ["CPUExecutionProvider"]
    # With enable_fallback, a failed run is quietly retried on the CPU.
    session = ort.InferenceSession(model, options, providers, enable_fallback=False)
    if webgpu and "WebGpuExecutionProvider" not in session.get_providers():
        raise RuntimeError("ONNX Runtime fell back to its CPU provider")
    return session


@functools.cache
def ort_webgpu_device() -> object:
    """Register ONNX Runtime's WebGPU provider and return its first device."""
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in ort.get_ep_devices():
        if device.ep_name == plugin.get_ep_name():
            return device
    raise RuntimeError("ONNX Runtime found no WebGPU device")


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
