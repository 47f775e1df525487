"""Show that a UNet of Stable Diffusion 1.5's size compiles within WebGPU's default limits.

    python tools/large_unet.py DIR

It exports the architecture to DIR, unless it is there, and plans one step for a 512x512 image with
guidance. Nothing runs, so it needs no GPU, and the weights are a sparse file of zeros. It fails if
a buffer is too large, a dispatch binds too many, or one holds the scores of an attention. The
export needs torch and diffusers.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import onnx

SIDE, TOKENS, HEADS, BATCH = 64, 77, 8, 2
SIZES = {"batch": BATCH, "height": SIDE, "width": SIDE, "tokens": TOKENS}
MIB = 1 << 20
MAX_BINDINGS, MAX_BINDING_BYTES = 8, 128 * MIB
PIXELS = [(SIDE >> level) ** 2 for level in range(4)]
SCORES = {BATCH * HEADS * pixels * keys for pixels in PIXELS for keys in (pixels, TOKENS)}
"""The sizes that the matrices of its attentions would have."""


def export_blank(path: Path) -> None:
    import torch
    from diffusers import UNet2DConditionModel

    from zoo_models.diffusion import export_unet

    with torch.device("meta"):
        unet = UNet2DConditionModel(cross_attention_dim=768)  # The other defaults are its own.
    for number, parameter in enumerate(unet.to_empty(device="cpu").parameters()):
        parameter.data.view(-1)[0] = number  # Or the exporter would merge equal weights.
    export_unet(unet, path, export_params=False, do_constant_folding=False)

    model, end = onnx.load(path), 0
    for info in model.graph.input[3:]:
        shape = [axis.dim_value for axis in info.type.tensor_type.shape.dim]
        weight = model.graph.initializer.add(name=info.name, dims=shape, data_type=1)
        weight.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": "weights", "offset": end, "length": 4 * math.prod(shape)}
        for key, value in place.items():
            weight.external_data.add(key=key, value=str(value))
        end += 4 * math.prod(shape)
    del model.graph.input[3:]
    path.write_bytes(model.SerializeToString())
    with path.with_name("weights").open("wb") as weights:
        weights.truncate(end)


def graph(path: Path, *flags: str) -> Any:
    command = [sys.executable, "-m", "wgonnx", "graph", str(path), "--default-gpu", "--json"]
    command += [f"--set={name}={size}" for name, size in SIZES.items()]
    (plan,) = json.loads(subprocess.check_output([*command, *flags]))["plans"]
    return plan


def value(size: object) -> int:
    """Of a number, or of an expression in the model's sizes."""
    return int(eval(str(size), dict(SIZES)))


def buffer_bytes(line: str) -> list[int]:
    """Of each buffer on a line of the memory plan."""
    return [value(size) for size in re.findall(r"b\d+ \((.+?) bytes\)", line)]


def main() -> int:
    parser = argparse.ArgumentParser(description="Plan a UNet of Stable Diffusion 1.5's size.")
    parser.add_argument("dir", type=Path, metavar="DIR")
    path = parser.parse_args().dir / "model.onnx"
    if not path.with_name("weights").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export_blank(path)

    plan, memory = graph(path), graph(path, "--stage=memory").splitlines()
    scratch = [buffer for buffer in plan["buffers"] if buffer["role"] == "scratch"]
    scores = sum(math.prod(map(value, buffer["shape"])) in SCORES for buffer in scratch)
    bindings = max(len(step["reads"] + step["writes"]) for step in plan["dispatches"])
    largest = max(size for line in memory for size in buffer_bytes(line))
    weights = sum(sum(buffer_bytes(line)) for line in memory if line.startswith("weights"))
    shared = sum(max(buffer_bytes(line)) for line in memory if line.startswith("scratch"))
    print(f"dispatches: {dict(Counter(step['kernel'] for step in plan['dispatches']))}")
    print(f"weights: {weights / MIB:.0f} MiB; scratch: {shared / MIB:.0f} MiB")
    print(f"largest buffer: {largest / MIB:.1f} MiB of {MAX_BINDING_BYTES // MIB}")
    print(f"most buffers in a dispatch: {bindings} of {MAX_BINDINGS}")
    print(f"attention matrices in memory: {scores}")
    fits = largest <= MAX_BINDING_BYTES and bindings <= MAX_BINDINGS
    return 0 if fits and not scores and not plan["host_steps_in_at"] else 1


if __name__ == "__main__":
    sys.exit(main())
