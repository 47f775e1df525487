"""Count what a warm run costs, in figures that are the same on any hardware.

    python tools/counts.py MODEL_DIR...

A MODEL_DIR is a folder written by zoo.py. The kernels for real GPUs are forced. "pool" is the
memory of the shared activation buffers, over that of the largest set of values alive at once.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wgonnx
from case_folder import read_data_set
from wgonnx.compiler.memory import lifetimes
from wgonnx.gpu.device import default_device
from wgonnx.runtime.executable import Executable

COUNTED = ("dispatches", "readbacks", "pipelines", "bind groups", "buffers")


def pool_use(executable: Executable) -> tuple[int, int]:
    """In the last run, the bytes that the shared buffers needed, and the most alive at once."""
    memory, needed = executable.plan.memory, executable.needed
    alive = [0] * len(executable.steps)
    pooled = {storage for slot in memory.slots for storage, _ in slot}
    for storage, (first, last) in lifetimes(memory.shaders).items():
        for step in range(first, last + 1) if storage in pooled else ():
            alive[step] += sum(needed(storage))
    shared = sum(max(needed(storage)[part] for storage, part in slot) for slot in memory.slots)
    return shared, max(alive, default=0)


def count(session: wgonnx.Session, feeds: Mapping[str, Any]) -> dict[str, float]:
    session.run(feeds)
    before = default_device().counts.copy()
    session.run(feeds)
    made = default_device().counts - before
    uses = map(pool_use, session._program.executables)
    pooled, alive = max(uses)
    return {**{name: made[name] for name in COUNTED}, "pool": pooled / max(alive, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Count what a warm run costs.")
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL_DIR")
    args = parser.parse_args()
    os.environ["WGONNX_KERNELS"] = "gpu"
    print(f"{'':22}", *(f"{name:>11}" for name in (*COUNTED, "pool")))
    for folder in args.models:
        feeds = read_data_set(folder / "test_data_set_0").feeds
        counts = count(wgonnx.Session(folder / "model.onnx"), feeds)
        print(f"{folder.name:22}", *(f"{round(n, 2):11}" for n in counts.values()), flush=True)


if __name__ == "__main__":
    main()
