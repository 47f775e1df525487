"""Time one token through a mixture of experts, as more experts exist and as more are chosen.

    python tools/experts_bench.py [--bits 4] [--width 1024] [--rounds 30]

The first rows choose 2 of ever more experts, and should take about the same time. The others
choose ever more of 64, and should take ever longer. Each round routes to other experts, so that no
cache favours a small mixture more than it would in a model. `--bits 32` times MoE, and not QMoE.
"""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import wgonnx
from wgonnx.gpu.device import default_device

BLOCK_SIZE = 32
WARM_UP_RUNS = 3
MIXTURES = [(4, 2), (16, 2), (64, 2), (64, 4), (64, 8), (64, 16)]
"""How many experts there are, and how many are chosen."""


def mixture(experts: int, chosen: int, width: int, bits: int) -> onnx.ModelProto:
    """With a SwiGLU of half the width."""
    rng = np.random.default_rng(0)
    weights: dict[str, NDArray[Any]] = {}
    inputs = ["x", "logits"]
    for name, (n, k) in {"up": (width, width), "down": (width, width // 2)}.items():
        if bits == 32:
            layer: dict[str, NDArray[Any]] = {name: rng.random((experts, n, k), np.float32) / k}
        else:
            layer = {
                name: rng.integers(0, 256, (experts, n, k * bits // 8), np.uint8),
                f"{name}_scales": rng.random((experts, n, k // BLOCK_SIZE), np.float32) / k,
            }
        weights |= layer
        inputs += [*layer, ""]
    form: dict[str, Any] = (
        {} if bits == 32 else {"expert_weight_bits": bits, "block_size": BLOCK_SIZE}
    )
    node = helper.make_node(
        "MoE" if bits == 32 else "QMoE",
        inputs,
        ["y"],
        domain="com.microsoft",
        k=chosen,
        activation_type="swiglu",
        swiglu_fusion=1,
        normalize_routing_weights=1,
        **form,
    )
    x, logits, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["tokens", size])
        for name, size in (("x", width), ("logits", experts), ("y", width))
    )
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "mixture", [x, logits], [y], stored)
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def token_seconds(session: wgonnx.Session, experts: int, width: int, rounds: int) -> float:
    rng, times = np.random.default_rng(1), []
    for _ in range(WARM_UP_RUNS + rounds):
        x, logits = (rng.random((1, size), np.float32) for size in (width, experts))
        start = time.perf_counter()
        session.run({"x": x, "logits": logits})
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_RUNS:])


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a token through mixtures of experts.")
    parser.add_argument("--bits", type=int, choices=[2, 4, 8, 32], default=4)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    if args.rounds < 1 or args.width < 1 or args.width % (2 * BLOCK_SIZE):
        parser.error(f"--rounds must be positive, and --width a multiple of {2 * BLOCK_SIZE}")

    print(default_device().description)
    print(f"{'experts':>8}{'chosen':>8}{'MB in all':>11}{'MB chosen':>11}{'median ms':>11}")
    for experts, chosen in MIXTURES:
        model = mixture(experts, chosen, args.width, args.bits)
        size = model.ByteSize() / 1e6
        seconds = token_seconds(wgonnx.Session(model), experts, args.width, args.rounds)
        figures = f"{size:11.1f}{size * chosen / experts:11.1f}{1e3 * seconds:11.2f}"
        print(f"{experts:8}{chosen:8}{figures}")


if __name__ == "__main__":
    main()
