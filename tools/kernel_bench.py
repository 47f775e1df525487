"""Time single kernels, as a share of what this adapter can do at best.

    python tools/kernel_bench.py [-k PATTERN] [--rounds 7] [--precision float16]

It is the quick part of `wgonnx report`, for work on a kernel: the built-in variants alone, on the
report's workloads and a few more. A case's bytes are the least that it must move: its inputs,
weights and outputs, once each.
"""

from __future__ import annotations

import argparse
import re
from functools import partial

from wgonnx.gpu.device import default_device
from wgonnx.report import peaks
from wgonnx.report.variants import default_timing
from wgonnx.report.workloads import KERNELS, Recipe, channels_last, conv, gemm, one_node

UPSAMPLING = partial(
    one_node, "ConvTranspose", [(1, 256, 512)], [(256, 128, 16)], strides=[8], pads=[4, 4]
)
CASES: dict[str, Recipe] = {
    "GEMM 128x384x1536": partial(gemm, 128, 384, 1536),
    "GEMM 1024x1024x1024": KERNELS["gemm-f32"],
    "GEMV 1x576x49152": partial(gemm, 1, 576, 49152),
    "Conv 1x1 56x56x256 to 128": partial(channels_last, partial(conv, 56, 256, 128, taps=1)),
    "Conv 3x3 28x28x128 to 128": partial(channels_last, partial(conv, 28, 128, 128)),
    "Depthwise 3x3 56x56x144 to 144": KERNELS["depthwise"],
    "ConvTranspose 256x512 to 128, stride 8": partial(
        channels_last, partial(UPSAMPLING, depth=512)
    ),
    "Attention 6x1024x64": partial(
        one_node, "Attention", [(1, 6, 1024, 64)] * 3, depth=2 * 1024, opset=23
    ),
    "LayerNorm 4096x768": KERNELS["layer-norm"],
    "Softmax 4096x1024": KERNELS["softmax"],
    "ReduceSum 16M": partial(one_node, "ReduceSum", [(1 << 24,)]),
    "Add 4M": partial(one_node, "Add", [(1 << 22,)] * 2),
}
CASES |= {name: recipe for name, recipe in KERNELS.items() if recipe not in CASES.values()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time single kernels against the adapter's peaks.")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the cases that match")
    parser.add_argument("--rounds", type=int, default=peaks.ROUNDS)
    parser.add_argument("--precision", choices=["float32", "float16"], default="float32")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    peak_flops, peak_bytes = peaks.arithmetic("float32", args.rounds), peaks.bandwidth(args.rounds)
    assert peak_flops is not None
    adapter = default_device().description
    print(f"{adapter}: {peak_flops / 1e9:.0f} GFLOP/s, {peak_bytes / 1e9:.1f} GB/s")
    print(f"{'':40}{'ms':>9}{'GFLOP/s':>10}{'of peak':>9}{'GB/s':>8}{'of peak':>9}")
    for name, recipe in CASES.items():
        if not re.search(args.k, name):
            continue
        timing = default_timing(recipe, args.rounds, args.precision)
        flops, moved = timing.operations / timing.seconds, timing.bytes / timing.seconds
        arithmetic = f"{flops / 1e9:10.1f}{flops / peak_flops:9.0%}" if flops else " " * 19
        traffic = f"{moved / 1e9:8.1f}{moved / peak_bytes:9.0%}"
        print(f"{name:40}{timing.seconds * 1e3:9.2f}{arithmetic}{traffic}", flush=True)


if __name__ == "__main__":
    main()
