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
from wgonnx.gpu.device import default_device

COUNTED = ("dispatches", "readbacks", "pipelines", "bind groups", "buffers")


def count(session: wgonnx.Session, feeds: Mapping[str, Any]) -> dict[str, float]:
    session.run(feeds)
    before = default_device().counts.copy()
    session.run(feeds)
    made = default_device().counts - before
    uses = [plan.executable.pool_use() for plan in session._program.plans]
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
