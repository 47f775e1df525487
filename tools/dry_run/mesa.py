"""Mesa's Vulkan drivers over no-op kernel devices: fetching them, and running Python on one."""

from __future__ import annotations

import json
import os
import platform
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import drivers
from drivers import SetupError, must_run

HERE = Path(__file__).resolve().parent
CACHE = drivers.CACHE / "dry-gpu"
MESA = CACHE / "mesa"
LIBRARIES = MESA / "usr/lib/x86_64-linux-gnu"
RELEASES = ("trixie", "trixie-backports")
LAYER = "VK_LAYER_dry_gpu"


class DryGpuError(Exception):
    """A workload is not to be found, or did not run."""


@dataclass(frozen=True)
class Gpu:
    """A driver, the chip that it is shown, and its names for the statistics that we read."""

    driver: str
    shim: str
    chip: dict[str, str]
    registers: str
    spills: str
    scratch: str
    occupancy: str | None


GPUS = {
    "rdna3": Gpu(
        "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"},
        "VGPRs", "Spilled VGPRs", "Scratch size", "Subgroups per SIMD",
    ),
    "xe": Gpu("intel", "intel", {}, "Max live registers", "Spills", "Scratch Memory Size", None),
    "m1": Gpu("asahi", "asahi", {}, "GPRs", "Spills", "Scratch", "Threads"),
    "ampere": Gpu(
        "nouveau", "nouveau", {"NOUVEAU_CHIPSET": "174"},
        "Number of GPRs", "Spills to memory", "SLM size", "Max warps/SM",
    ),
}  # fmt: skip


def set_up() -> None:
    """Fetch and build whatever is missing or out of date."""
    if platform.machine() != "x86_64" or not all(map(shutil.which, ("apt-get", "dpkg", "gcc"))):
        raise SetupError("The no-op devices need x86-64 Debian, with gcc.")
    if not MESA.exists():
        packages = ["mesa-vulkan-drivers", "mesa-drm-shim"]
        drivers.unpack_debian(MESA, RELEASES, packages, alone=["libvulkan-dev", "libdrm-dev"])
    _build("intel_shim.c", _shim(GPUS["xe"]))
    _build("layer.c", CACHE / "layer" / "layer.so")
    if not (manifest := CACHE / "layer" / "layer.json").exists():
        _describe_layer(manifest)


def python_on(gpu: Gpu, log_folder: Path | None = None) -> tuple[list[str], dict[str, str]]:
    """The command and environment that start this Python on `gpu`; with a folder, logged."""
    # This Mesa needs a newer C library than the machine may have, so its own loader starts Python.
    search = f"{LIBRARIES}:{sysconfig.get_config_var('LIBDIR')}"
    command = [str(LIBRARIES / "ld-linux-x86-64.so.2"), "--library-path", search]
    command += ["--preload", str(_shim(gpu)), "--argv0", sys.executable, sys.executable]
    # The user's own would pick another device.
    choosers = ("VK_", "WGPU_", "WGONNX_ADAPTER_", "DRY_GPU_")
    inherited = {name: x for name, x in os.environ.items() if not name.startswith(choosers)}
    environment = inherited | gpu.chip
    environment |= {
        "VK_DRIVER_FILES": str(MESA / f"usr/share/vulkan/icd.d/{gpu.driver}_icd.json"),
        "VK_LAYER_PATH": str(CACHE / "layer"),
        "VK_INSTANCE_LAYERS": LAYER,
        "WGPU_BACKEND": "vulkan",
        "NODEVICE_SELECT": "1",
        "__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull,  # Or wgpu loads the machine's own Mesa too.
        "MESA_SHADER_CACHE_DIR": str(CACHE / "shaders"),
        "XDG_RUNTIME_DIR": str(CACHE),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.getenv("PYTHONPATH")])),
    }
    if log_folder is not None:
        environment["DRY_GPU_FOLDER"] = str(log_folder)
    return command, environment


def _shim(gpu: Gpu) -> Path:
    return LIBRARIES / f"lib{gpu.shim}_noop_drm_shim.so"


def _build(name: str, library: Path) -> None:
    if library.exists() and library.stat().st_mtime >= (HERE / name).stat().st_mtime:
        return
    library.parent.mkdir(exist_ok=True)
    headers = [f"-I{MESA}/usr/include", f"-I{MESA}/usr/include/libdrm"]
    # nodelete: the Vulkan loader unloads a layer with each instance, and ours must keep count.
    flags = ["-O1", "-Wall", "-shared", "-fPIC", "-Wl,-z,nodelete"]
    must_run("gcc", *flags, *headers, HERE / name, "-o", library)


def _describe_layer(manifest: Path) -> None:
    layer = {
        "name": LAYER,
        "type": "GLOBAL",
        "library_path": "./layer.so",
        "api_version": "1.4.309",
        "implementation_version": "1",
        "description": "Logs compiler statistics and commands",
        "functions": {f"vk{x}": x for x in ("GetInstanceProcAddr", "GetDeviceProcAddr")},
    }
    manifest.write_text(json.dumps({"file_format_version": "1.1.0", "layer": layer}))
