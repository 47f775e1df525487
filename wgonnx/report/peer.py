"""ONNX Runtime's WebGPU provider, which wgonnx is timed beside.

It needs the packages onnxruntime and onnxruntime-ep-webgpu, which are imported only when used.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from wgonnx.report.runs import Run
    from wgonnx.report.workloads import Values

PACKAGES = ("onnxruntime", "onnxruntime-ep-webgpu")


def versions() -> str | None:
    """None unless both packages are installed."""
    try:
        return " with ".join(f"{name} {metadata.version(name)}" for name in PACKAGES)
    except metadata.PackageNotFoundError:
        return None


def _onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or importing it calls home.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # On Windows, these go through the system.
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


@functools.cache
def webgpu_device() -> Any:
    """Register the provider, and return its first device."""
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    ort = _onnxruntime()
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in ort.get_ep_devices():
        if device.ep_name == plugin.get_ep_name():
            return device
    raise RuntimeError("ONNX Runtime found no WebGPU device")


def session(
    model: Path | str | bytes, *, webgpu: bool = True, cpu_fallback: bool = True, threads: int = 0
) -> Any:
    """Open a session with its default optimisations. `threads` is 0 for one on each core."""
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle engine must not spin on the cores while another one is being timed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if webgpu:
        options.add_provider_for_devices([webgpu_device()], {})
        if not cpu_fallback:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = None if webgpu else ["CPUExecutionProvider"]
    # With enable_fallback, a failed run is quietly retried on the CPU.
    opened = ort.InferenceSession(model, options, providers, enable_fallback=False)
    if webgpu and "WebGpuExecutionProvider" not in opened.get_providers():
        raise RuntimeError("ONNX Runtime fell back to its CPU provider")
    return opened


def load(model: Path | bytes, *, webgpu: bool = True, **options: Any) -> Run:
    """As `runs.load`, with the options of `session`. Values are kept through IO bindings."""
    opened = session(model, webgpu=webgpu, **options)
    names = [output.name for output in opened.get_outputs()]

    def run(feeds: Values, keep: Collection[str]) -> Values:
        if not keep:
            return dict(zip(names, opened.run(None, feeds), strict=True))
        binding = opened.io_binding()
        for name, value in feeds.items():
            on_host = isinstance(value, np.ndarray)
            (binding.bind_cpu_input if on_host else binding.bind_ortvalue_input)(name, value)
        for name in names:
            binding.bind_output(name, "webgpu" if webgpu and name in keep else "cpu")
        opened.run_with_iobinding(binding)
        results = zip(names, binding.get_outputs(), strict=True)
        return {name: x if name in keep else x.numpy() for name, x in results}

    return run


def upload(array: Any) -> Any:
    """A copy on the device."""
    return _onnxruntime().OrtValue.ortvalue_from_numpy(array, "webgpu")
