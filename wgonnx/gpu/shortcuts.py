"""Shortcuts through wgpu-py's private parts, for speed. Results never depend on them.

Each shortcut checks that those parts are as expected, and otherwise leaves wgpu-py alone.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from wgonnx.gpu.calls import Calls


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


def calls_for(device: Any) -> Calls:
    """The quickest way to make a run's calls on this wgpu device."""
    try:
        from wgonnx.gpu.native import NativeCalls

        return NativeCalls(device)
    except (ImportError, AttributeError):
        return Calls(device)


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
