"""Run the test suite on every software driver, and under every setting that changes the shaders.

    python tools/matrix.py [--rows ROW,ROW...] [pytest's arguments]

    baseline       WebGPU's default limits and no optional feature
    gpu-kernels    the kernels meant for real GPUs
    cpu-kernels    the kernels meant for software adapters
    checked        with all of wgpu's index checks and loop counters
    poison         pooled buffers filled with NaN before each run, as the tests have it by default
    no-poison      without that, as users have it
    opengl         the OpenGL back end, which must be there already
    lavapipe-22    the distribution's lavapipe, which is version 22 on Debian 12
    lavapipe-26    conda-forge's lavapipe
    swiftshader    Chromium's driver, about ten times slower

The first seven use this computer's own adapter. The others need Linux, and install their driver
if it is missing. A row that cannot be set up counts as a failure.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

import dev
import drivers
from drivers import SetupError, Variables


def own_adapter(**settings: str) -> Callable[[], Variables]:
    """A row that keeps the adapter and changes wgonnx's settings."""
    return lambda: dev.ensure_adapter() | settings


def software(driver: Callable[[], Variables]) -> Callable[[], Variables]:
    """A row on one driver. Naming Vulkan rules out a quiet retreat to OpenGL."""
    return lambda: driver() | {"WGPU_BACKEND": "vulkan", "WGPU_ADAPTER_NAME": ""}


ROWS = {
    "baseline": own_adapter(WGONNX_BASELINE="1"),
    "gpu-kernels": own_adapter(WGONNX_KERNELS="gpu"),
    "cpu-kernels": own_adapter(WGONNX_KERNELS="cpu"),
    "checked": own_adapter(WGONNX_CHECKED="1"),
    "poison": own_adapter(WGONNX_POISON="1"),
    "no-poison": own_adapter(WGONNX_POISON="0"),
    "opengl": own_adapter(WGPU_BACKEND="gl", WGPU_ADAPTER_NAME=""),
    "lavapipe-22": software(drivers.system_lavapipe),
    "lavapipe-26": software(drivers.conda_lavapipe),
    "swiftshader": software(drivers.swiftshader),
}


def run_row(name: str, arguments: list[str]) -> str:
    """Run one row and say how it went."""
    print(f"\n=== {name}", flush=True)
    try:
        dev.install("dev")
        status = dev.pytest(arguments, ROWS[name]())
    except SetupError as error:
        return f"NOT RUN. {error}"
    return "FAILED" if status else "passed"


def main() -> int:
    """Run the command line and return the exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--rows", default=",".join(ROWS), help="default: all of them")
    args, pytest_arguments = parser.parse_known_args()
    names = args.rows.split(",")
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"no row named {', '.join(unknown)}; choose from {', '.join(ROWS)}")

    outcomes = {name: run_row(name, pytest_arguments) for name in names}
    print()
    for name, outcome in outcomes.items():
        print(f"{name:14}{outcome}")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
