"""Finds the GPU adapters of this computer and picks one.

A real GPU comes before a software one. OpenGL comes last of all, because its drivers get some
integer arithmetic wrong. Three variables, named as in the wgpu project, steer the choice:

    WGPU_ADAPTER_NAME        a part of the adapter's description, in any letter case
    WGPU_BACKEND             vulkan, metal, dx12 or gl; several may be joined by commas
    WGPU_POWER_PREFERENCE    high (the default) or low, which prefers an integrated GPU

Of the adapters that those allow, WGONNX_ADAPTER_INDEX takes the nth, counting from 0 for the best.
That is how to tell GPUs of one make apart.
"""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wgonnx.errors import DeviceError
from wgonnx.gpu.shortcuts import speed_up_type_lookup

if TYPE_CHECKING:
    from wgpu import GPUAdapter

Info = Mapping[str, Any]

# What users may write, and what wgpu calls it.
BACKENDS = {
    "vulkan": "Vulkan",
    "vk": "Vulkan",
    "metal": "Metal",
    "mtl": "Metal",
    "dx12": "D3D12",
    "d3d12": "D3D12",
    "gl": "OpenGL",
    "gles": "OpenGL",
    "opengl": "OpenGL",
}
FAVOURED_TYPES = {
    "high": "DiscreteGPU",
    "high-performance": "DiscreteGPU",
    "none": "DiscreteGPU",
    "low": "IntegratedGPU",
    "low-power": "IntegratedGPU",
}
TYPE_NAMES = {"DiscreteGPU": "discrete GPU", "IntegratedGPU": "integrated GPU"}
# Not every back end reports these as CPUs.
SOFTWARE_NAMES = ("llvmpipe", "softpipe", "swiftshader", "microsoft basic render")

LINUX_ADVICE = """\
  Install your GPU's Vulkan driver. Mesa has those for AMD and Intel, and one that needs no GPU:
    Debian, Ubuntu   sudo apt install mesa-vulkan-drivers libvulkan1
    Fedora           sudo dnf install mesa-vulkan-drivers vulkan-loader
    conda            conda install -c conda-forge mesa-lavapipe libvulkan-loader"""
ADVICE = {
    "win32": "  Install your GPU's latest driver: wgonnx needs DirectX 12 or Vulkan.",
    "darwin": "  wgonnx needs Metal, which some virtual machines and sandboxes do not offer.",
}


def list_adapters() -> list[GPUAdapter]:
    """Return every adapter, best first."""
    favoured = _look_up("WGPU_POWER_PREFERENCE", FAVOURED_TYPES) or ["DiscreteGPU"]

    def drawbacks(adapter: GPUAdapter) -> tuple[bool, ...]:
        info = adapter.info
        return (
            info["backend_type"].startswith("OpenGL"),
            is_software(info),
            info["adapter_type"] not in TYPE_NAMES,
            info["adapter_type"] not in favoured,
            # Windows offers a GPU twice. DX12 compiles more slowly and has fewer features.
            info["backend_type"] == "D3D12",
        )

    return sorted(_enumerate(), key=drawbacks)


def choose_adapter(adapters: Sequence[GPUAdapter] | None = None) -> GPUAdapter:
    """Return the adapter that the environment variables ask for, from `list_adapters()`."""
    backends = tuple(_look_up("WGPU_BACKEND", BACKENDS))
    name = _setting("WGPU_ADAPTER_NAME")
    index = _setting("WGONNX_ADAPTER_INDEX") or "0"
    if not index.isdecimal():
        raise DeviceError(f"WGONNX_ADAPTER_INDEX is {index!r}, but it must be 0, 1, 2 and so on.")
    adapters = list_adapters() if adapters is None else adapters
    if not adapters:
        raise DeviceError(f"Found no GPU adapter.\n{ADVICE.get(sys.platform, LINUX_ADVICE)}")

    def fits(adapter: GPUAdapter) -> bool:
        backend_fits = not backends or adapter.info["backend_type"].startswith(backends)
        return backend_fits and name.lower() in describe(adapter.info).lower()

    allowed = list(filter(fits, adapters))
    if int(index) >= len(allowed):
        variables = ("WGPU_ADAPTER_NAME", "WGPU_BACKEND", "WGONNX_ADAPTER_INDEX")
        wishes = " and ".join(f"{key}={_setting(key)!r}" for key in variables if _setting(key))
        listing = "".join(f"\n  {describe(adapter.info)}" for adapter in adapters)
        raise DeviceError(f"No adapter fits {wishes}. This computer has:{listing}")
    adapter = allowed[int(index)]
    if is_software(adapter.info):
        _warn_of_software(describe(adapter.info))
    return adapter


def is_software(info: Info) -> bool:
    """Tell whether the adapter with this `info` runs its shaders on the CPU."""
    device = info["device"].lower()
    return info["adapter_type"] == "CPU" or any(name in device for name in SOFTWARE_NAMES)


def describe(info: Info) -> str:
    """Name an adapter in one line: 'Apple M2 (Metal, integrated GPU)'."""
    kind = "software" if is_software(info) else TYPE_NAMES.get(info["adapter_type"], "GPU")
    return f"{info['device']} ({info['backend_type']}, {kind})"


def _enumerate() -> list[GPUAdapter]:
    # Importing wgpu is slow, and `prepare` never needs it. Its instance serves the whole
    # process, so we leave the choice of back ends to programs that also use wgpu themselves.
    import wgpu

    speed_up_type_lookup()
    return list(wgpu.gpu.enumerate_adapters_sync())


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _look_up(variable: str, meanings: Mapping[str, str]) -> list[str]:
    """Translate the comma-separated words of an environment variable."""
    words = _setting(variable).lower().replace(",", " ").split()
    if not all(word in meanings for word in words):
        choices = ", ".join(meanings)
        raise DeviceError(f"{variable} is {_setting(variable)!r}, but its choices are {choices}.")
    return [meanings[word] for word in words]


@functools.cache
def _warn_of_software(description: str) -> None:
    message = f"wgonnx is using a software adapter, which is far slower than a GPU: {description}"
    # No line of code is at fault, so quote none.
    warnings.warn_explicit(message, RuntimeWarning, filename="wgonnx", lineno=0)
