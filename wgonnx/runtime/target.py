"""What the compiler may know of a device."""

from __future__ import annotations

import os

from wgonnx.gpu.adapters import is_software
from wgonnx.gpu.device import Device
from wgonnx.tensor import Target

MAX_BINDINGS = 16
"""Fusing more buffers than this into one shader gains nothing, and Metal has few more."""


def target_of(device: Device) -> Target:
    limits = device.limits
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 30)
    return Target(
        family=os.environ.get("WGONNX_KERNELS") or ("cpu" if is_software(device.info) else "gpu"),
        caps_loops=is_software(device.info),
        adapter=device.description,
        features=device.features,
        max_bindings=min(limits["max-storage-buffers-per-shader-stage"], MAX_BINDINGS),
        max_binding_bytes=largest // 256 * 256,
    )
