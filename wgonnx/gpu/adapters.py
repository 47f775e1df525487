"""Finds the GPU adapters of this computer and picks one.

A real GPU comes before a software one. OpenGL comes last of all, because its drivers get some
integer arithmetic wrong. Three variables, named as in the wgpu project, steer the choice:

    WGPU_ADAPTER_NAME        a part of the adapter's description, in any letter case
    WGPU_BACKEND             vulkan, metal, dx12 or gl; several may be joined by commas
    WGPU_POWER_PREFERENCE    high (the default) or low, which prefers an integrated GPU

Of the adapters that those allow, WGONNX_ADAPTER_INDEX takes the nth, counting from 0 for the best.
That is how to tell GPUs of one make apart. Without it, a GPU that cannot be opened gives way to the
next GPU, but never to a software adapter.
"""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from wgonnx.errors import DeviceError
from wgonnx.gpu.shortcuts import speed_up_type_lookup

if TYPE_CHECKING:
    from wgpu import GPUAdapter

Info = Mapping[str, Any]
Opened = TypeVar("Opened")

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
INSTANCE_FLAGS = {"Vulkan": "Vulkan", "Metal": "Metal", "D3D12": "DX12", "OpenGL": "GL"}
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
    """Return every adapter of the back ends that were started, best first."""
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
    return _noting_software(_allowed(list_adapters() if adapters is None else adapters)[0])


def open_best(open_one: Callable[[GPUAdapter], Opened]) -> Opened:
    """Open the chosen adapter. If that raises DeviceError, warn and take the next GPU."""
    best, *others = _allowed(list_adapters())
    spare = [other for other in others if is_software(other.info) and not is_software(best.info)]
    failures: list[str] = []
    for adapter in (best, *(other for other in others if other not in spare)):
        try:
            opened = open_one(_noting_software(adapter))
        except DeviceError as error:
            failures.append(f"cannot open {describe(adapter.info)}: {error}")
            continue
        if failures:
            _warn("\n  ".join([f"wgonnx is using {describe(adapter.info)}, since it", *failures]))
        return opened
    if spare:
        name = describe(spare[0].info)
        failures.append(f"To run on the CPU, far more slowly, set WGPU_ADAPTER_NAME to '{name}'.")
    raise DeviceError("\n  ".join(failures))


def _allowed(adapters: Sequence[GPUAdapter]) -> list[GPUAdapter]:
    """Those that the environment variables allow. There is at least one."""
    backends = tuple(_look_up("WGPU_BACKEND", BACKENDS))
    name, index = _setting("WGPU_ADAPTER_NAME"), _setting("WGONNX_ADAPTER_INDEX")
    if index and not index.isdecimal():
        raise DeviceError(f"WGONNX_ADAPTER_INDEX is {index!r}, but it must be 0, 1, 2 and so on.")

    def fits(adapter: GPUAdapter) -> bool:
        backend_fits = not backends or adapter.info["backend_type"].startswith(backends)
        return backend_fits and name.lower() in describe(adapter.info).lower()

    allowed = list(filter(fits, adapters))
    if allowed := allowed[int(index) :][:1] if index else allowed:
        return allowed
    advice = ADVICE.get(sys.platform, LINUX_ADVICE)
    if not adapters and not backends:
        raise DeviceError(f"Found no GPU adapter.\n{advice}")
    variables = ("WGPU_ADAPTER_NAME", "WGPU_BACKEND", "WGONNX_ADAPTER_INDEX")
    wishes = " and ".join(f"{key}={_setting(key)!r}" for key in variables if _setting(key))
    if not adapters:
        raise DeviceError(f"No adapter fits {wishes}. Other back ends were not started.\n{advice}")
    listing = "".join(f"\n  {describe(adapter.info)}" for adapter in adapters)
    raise DeviceError(f"No adapter fits {wishes}. This computer has:{listing}")


def is_software(info: Info) -> bool:
    """Tell whether the adapter with this `info` runs its shaders on the CPU."""
    device = info["device"].lower()
    return info["adapter_type"] == "CPU" or any(name in device for name in SOFTWARE_NAMES)


def describe(info: Info) -> str:
    """Name an adapter in one line: 'Apple M2 (Metal, integrated GPU)'."""
    kind = "software" if is_software(info) else TYPE_NAMES.get(info["adapter_type"], "GPU")
    return f"{info['device']} ({info['backend_type']}, {kind})"


def _enumerate() -> list[GPUAdapter]:
    import wgpu  # That is slow, and `prepare` never needs it.
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    speed_up_type_lookup()
    # A driver may crash as soon as it is loaded, so a back end that is ruled out is not started.
    if backends := _look_up("WGPU_BACKEND", BACKENDS):
        with suppress(RuntimeError):  # wgpu has one instance for the process, and it has started.
            set_instance_extras(backends=[INSTANCE_FLAGS[name] for name in backends])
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


def _noting_software(adapter: GPUAdapter) -> GPUAdapter:
    if is_software(adapter.info):
        _warn_of_software(describe(adapter.info))
    return adapter


@functools.cache
def _warn_of_software(description: str) -> None:
    _warn(f"wgonnx is using a software adapter, which is far slower than a GPU: {description}")


def _warn(message: str) -> None:
    # No line of code is at fault, so quote none.
    warnings.warn_explicit(message, RuntimeWarning, filename="wgonnx", lineno=0)
