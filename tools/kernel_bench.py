"""Time single kernels, as a share of what this adapter can do at best.

    python tools/kernel_bench.py [-k PATTERN] [--rounds 7] [--precision float16]

Two small shaders measure the adapter's peaks in the same run: one does nothing but multiply-adds,
the other copies a buffer. A case is a model of one op, timed on the GPU with `Session.profile`.
Its bytes are the least that it must move: its inputs, weights and outputs, once each.
"""

from __future__ import annotations

import argparse
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import wgonnx

COPY_BYTES = 64 << 20
CHAINS, TRIPS = 16, 256
"""Independent vec4 sums, enough to hide the latency of each, and how often each is updated."""

ARITHMETIC = f"""
@group(0) @binding(0) var<storage, read_write> data: array<vec4f>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {{
    let factor = data[id.x];
    {" ".join(f"var s{n} = factor + {n}.0;" for n in range(CHAINS))}
    for (var trip = 0u; trip < {TRIPS // 8}u; trip++) {{
        {" ".join(f"s{n} = fma(s{n}, factor, factor);" for n in range(CHAINS)) * 8}
    }}
    data[id.x] = {" * ".join(f"s{n}" for n in range(CHAINS))};
}}"""
COPY = """
@group(0) @binding(0) var<storage, read_write> data: array<vec4f>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    data[id.x + arrayLength(&data) / 2u] = data[id.x];
}"""


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    feeds: Sequence[Sequence[int]]
    weights: Sequence[Sequence[int]] = ()
    depth: int = 0
    """Multiply-adds for each element of the output."""
    attributes: dict[str, Any] = field(default_factory=dict)


def gemm(m: int, k: int, n: int) -> Case:
    return Case(f"{'GEMM' if m > 1 else 'GEMV'} {m}x{k}x{n}", "MatMul", [(m, k)], [(k, n)], k)


def conv(name: str, side: int, channels: int, features: int, taps: int, group: int = 1) -> Case:
    weights = (features, channels // group, taps, taps)
    return Case(
        f"{name} {side}x{side}x{channels} to {features}",
        "Conv",
        [(1, channels, side, side)],
        [weights],
        math.prod(weights[1:]),
        {"pads": [taps // 2] * 4, "group": group},
    )


CASES = (
    gemm(128, 384, 1536),
    gemm(1024, 1024, 1024),
    gemm(1, 576, 49152),
    conv("Conv 1x1", 56, 256, 128, 1),
    conv("Conv 3x3", 28, 128, 128, 3),
    conv("Depthwise 3x3", 56, 144, 144, 3, group=144),
    Case(
        "ConvTranspose 256x512 to 128, stride 8",
        "ConvTranspose",
        [(1, 256, 512)],
        [(256, 128, 16)],
        512,
        {"strides": [8], "pads": [4, 4]},
    ),
    Case("Attention 6x1024x64", "Attention", [(1, 6, 1024, 64)] * 3, depth=2 * 1024),
    Case("LayerNorm 4096x768", "LayerNormalization", [(4096, 768)], [(768,), (768,)]),
    Case("Softmax 4096x1024", "Softmax", [(4096, 1024)]),
    Case("ReduceSum 16M", "ReduceSum", [(1 << 24,)]),
    Case("Add 4M", "Add", [(1 << 22,)] * 2),
)


def build(case: Case) -> tuple[onnx.ModelProto, dict[str, Any]]:
    rng = np.random.default_rng(0)
    feeds = {f"x{n}": rng.standard_normal(s, np.float32) for n, s in enumerate(case.feeds)}
    weights = {f"w{n}": rng.standard_normal(s, np.float32) for n, s in enumerate(case.weights)}
    graph = helper.make_graph(
        [helper.make_node(case.op, [*feeds, *weights], ["y"], **case.attributes)],
        case.name,
        [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, x.shape)
            for n, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]), feeds


def shader_seconds(device: Any, source: str, size: int, workgroups: int, rounds: int) -> float:
    """The best time of one dispatch. Enough of them run together to hide the wait."""
    module = device.create_shader_module(code=source)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    buffer = device.create_buffer(size=size, usage="STORAGE")
    entries = [{"binding": 0, "resource": {"buffer": buffer}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def timed(repeats: int) -> float:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        for _ in range(repeats):
            compute.dispatch_workgroups(workgroups)
        compute.end()
        start = time.perf_counter()
        device.queue.submit([encoder.finish()])
        device.queue.on_submitted_work_done_sync()
        return (time.perf_counter() - start) / repeats

    timed(1)  # Some drivers compile only now.
    repeats = math.ceil(0.05 / timed(1))
    return min(timed(repeats) for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time single kernels against the adapter's peaks.")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the cases that match")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--precision", choices=["float32", "float16"], default="float32")
    args = parser.parse_args()

    first = wgonnx.Session(build(CASES[0])[0])
    invocations = 1 << 17
    seconds = shader_seconds(
        first.device, ARITHMETIC, 16 * invocations, invocations // 64, args.rounds
    )
    peak_flops = 8 * CHAINS * TRIPS * invocations / seconds
    seconds = shader_seconds(first.device, COPY, COPY_BYTES, COPY_BYTES // (32 * 64), args.rounds)
    peak_bytes = COPY_BYTES / seconds
    print(f"{first.adapter}: {peak_flops / 1e9:.0f} GFLOP/s, {peak_bytes / 1e9:.1f} GB/s")
    print(f"{'':40}{'ms':>9}{'GFLOP/s':>10}{'of peak':>9}{'GB/s':>8}{'of peak':>9}")
    for case in CASES:
        if not re.search(args.k, case.name):
            continue
        model, feeds = build(case)
        session = wgonnx.Session(model, precision=args.precision)
        size = session.run(feeds)["y"].size
        kernels = session.profile(feeds, runs=args.rounds).kernels
        # Alone, a convolution pays for transposes that cancel inside a model.
        own = [kernel for kernel in kernels if kernel.name != "elementwise"] or kernels
        seconds = sum(kernel.seconds for kernel in own)
        flops = 2 * size * case.depth / seconds
        moved = 4 * (size + sum(map(math.prod, (*case.feeds, *case.weights)))) / seconds
        arithmetic = f"{flops / 1e9:10.1f}{flops / peak_flops:9.0%}" if flops else " " * 19
        traffic = f"{moved / 1e9:8.1f}{moved / peak_bytes:9.0%}"
        print(f"{case.name:40}{seconds * 1e3:9.2f}{arithmetic}{traffic}", flush=True)


if __name__ == "__main__":
    main()
