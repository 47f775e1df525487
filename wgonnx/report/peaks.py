"""What the default device can do at best, from shaders that do nothing else."""

from __future__ import annotations

import math
import time

from wgonnx.gpu.adapters import is_software
from wgonnx.gpu.calls import Command
from wgonnx.gpu.device import Device, default_device
from wgonnx.gpu.pipelines import Layout
from wgonnx.gpu.recorder import Recorder

ROUNDS, ROUND_SECONDS = 7, 0.05
LANES = 256
COPY_BYTES = 256 << 20
"""More than any GPU's cache holds."""
GPU_INVOCATIONS, SOFTWARE_INVOCATIONS = 1 << 20, 1 << 15
CHAINS, TRIPS, UNROLLED = 16, 256, 8
"""Independent sums, enough to hide the latency of each, and how often each is updated."""

MULTIPLY_ADDS = {
    "float32": ("vec4f", "fma({sum}, factor, factor)"),
    "float16": ("vec4h", "fma({sum}, factor, factor)"),
    "int8": ("u32", "dot4U8Packed({sum}, factor) + {sum}"),
}
"""The type of a sum, and an update of it that takes four multiply-adds."""


def arithmetic(kind: str, rounds: int = ROUNDS) -> float | None:
    """Operations a second, a multiply-add being two. None if the device lacks this kind."""
    device = default_device()
    if kind == "float16" and "shader-f16" not in device.features:
        return None
    element, update = MULTIPLY_ADDS[kind]
    sums = [f"sum{n}" for n in range(CHAINS)]
    # Each in a block, since for Metal naga declares the operands of a packed dot at each call.
    updates = " ".join(f"{{ {name} = {update.format(sum=name)}; }}" for name in sums)
    body = f"""
    let factor = data[id.x];
    {" ".join(f"var {name} = factor + {n};" for n, name in enumerate(sums))}
    for (var trip = 0u; trip < {TRIPS // UNROLLED}u; trip++) {{
        {updates * UNROLLED}
    }}
    data[id.x] = {" * ".join(sums)};"""
    count = SOFTWARE_INVOCATIONS if is_software(device.info) else GPU_INVOCATIONS
    return 8 * CHAINS * TRIPS * count / _seconds(device, element, body, 16 * count, count, rounds)


def bandwidth(rounds: int = ROUNDS) -> float:
    """Bytes a second, read and written, of a copy from one half of a buffer to the other."""
    device = default_device()
    size = min(COPY_BYTES, device.limits["max-storage-buffer-binding-size"])
    body = f"data[id.x + {size // 32}u] = data[id.x];"
    return size / _seconds(device, "vec4f", body, size, size // 32, rounds)


def _seconds(
    device: Device, element: str, body: str, size: int, invocations: int, rounds: int
) -> float:
    """The best time of one dispatch. Enough of them run together to hide the wait."""
    source = f"""{"enable f16;" if element == "vec4h" else ""}
@group(0) @binding(0) var<storage, read_write> data: array<{element}>;
@compute @workgroup_size({LANES})
fn main(@builtin(global_invocation_id) id: vec3u) {{{body}
}}"""
    layout = Layout(has_sizes=False, writable=(True,), has_steps=False, in_range=True)
    with device.in_use():
        pipeline, recorder = device.pipelines.get("peak", source, layout), Recorder(device)
        group = device.bind_group(layout, None, [device.buffer(size)])
        command = Command(pipeline, group, invocations // LANES)

        def timed(repeats: int) -> float:
            start = time.perf_counter()
            recorder.dispatch([command] * repeats)
            recorder.wait()
            return (time.perf_counter() - start) / repeats

        timed(1)  # Some drivers compile only now.
        repeats = math.ceil(ROUND_SECONDS / timed(1))
        return min(timed(repeats) for _ in range(rounds))
