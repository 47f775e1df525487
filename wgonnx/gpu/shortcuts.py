"""Shortcuts through wgpu-py's private parts, for speed. Results never depend on them.

Each shortcut checks that those parts are as expected, and otherwise leaves wgpu-py alone.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from wgonnx import stops


@cache
def speed_up_type_lookup() -> None:
    """Spare cffi most of its C parsing, which otherwise takes a third of a cold start.

    To read a type name such as "WGPUBufferDescriptor *", cffi declares all of wgpu's typedefs
    anew and parses them: 15 ms for each of some fifty names. It needs only those in the name.
    """
    try:
        from cffi.cparser import Parser
        from wgpu.backends.wgpu_native._ffi import ffi

        declarations, parse_in_full = ffi._parser._declarations, ffi._parser.parse_type
    except (ImportError, AttributeError):
        return

    def parse_type(text: str) -> Any:
        words = re.findall(r"\w+", text)
        if not {"struct", "union", "enum"}.isdisjoint(words):
            return parse_in_full(text)
        parser = Parser()
        keys = (f"typedef {word}" for word in words)
        parser._declarations = {key: declarations[key] for key in keys if key in declarations}
        return parser.parse_type(text)

    ffi._parser.parse_type = parse_type


def wait_for(promise: Any) -> None:
    """`promise.sync_wait()`, which has no timeout, in a form that can be stopped."""
    if (done := getattr(promise, "_thread_event", None)) is not None:
        while not done.wait(stops.WAKE_SECONDS):
            stops.check()
    promise.sync_wait()


Record = Callable[[Any, Any, Any, int, int], None]


@cache
def dispatch_recorder() -> Record:
    """`record(compute_pass, pipeline, bind_group, columns, rows)`, the inner loop of every run.

    wgpu-py sets up error capture around each call, which costs more than the call. Errors in a
    pass surface only when its encoder is finished, so these three calls can do without.
    """
    try:
        from wgpu.backends.wgpu_native._ffi import ffi, lib

        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        no_offsets = ffi.new("uint32_t []", 1)
    except (ImportError, AttributeError):
        return record_plainly

    def record(compute_pass: Any, pipeline: Any, bind_group: Any, columns: int, rows: int) -> None:
        handle = compute_pass._internal
        set_pipeline(handle, pipeline._internal)
        set_bind_group(handle, 0, bind_group._internal, 0, no_offsets)
        dispatch(handle, columns, rows, 1)

    return record


def record_plainly(
    compute_pass: Any, pipeline: Any, bind_group: Any, columns: int, rows: int
) -> None:
    compute_pass.set_pipeline(pipeline)
    compute_pass.set_bind_group(0, bind_group)
    compute_pass.dispatch_workgroups(columns, rows)


CreateModule = Callable[[Any, str, str], Any]


@cache
def unchecked_modules() -> CreateModule:
    """`create(device, label, source)`, for a shader that keeps its own indices in range.

    wgpu clamps each index and gives each loop a counter, which also keeps drivers from unrolling
    it. wgpu-native can leave both out, but wgpu-py has no word for that.
    """
    try:
        from wgpu.backends.wgpu_native import _api

        create_trusted = _api.libf.wgpuDeviceCreateShaderModuleTrusted
        new, view, module = _api.new_struct_p, _api.to_c_string_view, _api.GPUShaderModule
        cast, is_wgsl = _api.ffi.cast, _api.lib.WGPUSType_ShaderSourceWGSL
    except (ImportError, AttributeError):
        return checked_module

    def create(device: Any, label: str, source: str) -> Any:
        text = new("WGPUShaderSourceWGSL *", code=view(source))
        text.chain.sType = is_wgsl
        chain = cast("WGPUChainedStruct *", text)
        descriptor = new("WGPUShaderModuleDescriptor *", label=view(label), nextInChain=chain)
        no_checks = 0
        return module(label, create_trusted(device._internal, descriptor, no_checks), device)

    return create


def checked_module(device: Any, label: str, source: str) -> Any:
    return device.create_shader_module(label=label, code=source)
