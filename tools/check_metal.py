"""Run tests on a stand-in for Metal, whose compiler takes freedoms that lavapipe's does not.

    python tools/check_metal.py [--modes MODE,MODE...] [pytest's arguments]

naga writes each shader in Metal's language, as on a Mac. clang compiles that for the CPU, where it
runs with subgroups of 32, lanes in reverse order, and denormals flushed. Apple's may differ.

    strict      each operation is rounded by itself
    contract    a multiply may be fused into an add
    regroup     sums and products may be regrouped too, and a division may use a reciprocal
    fast        besides, there is taken to be no NaN and no infinity. This is Metal's default

With no file among the arguments, it runs the tests of the ops that compute with floats. It needs
x86-64 Debian with gcc, a recent Rust and micromamba or conda, and keeps its set-up and all compiled
shaders in .driver/metal. A new shader takes about half a second.
"""

from __future__ import annotations

import argparse
import os
import sys

from drivers import ROOT, SetupError, run
from metal_on_cpu import toolchain
from metal_on_cpu.translate import MODES

FAMILIES = (
    "fast_maths selftest rows attention elementwise casts reductions ordering patterns halves "
    "fused_transformers quantisation resize sampling pooling recurrent signal random ml "
    "float64 float64_ops experts group_query_attention"
)


def main() -> int | str:
    """Run the command line. Return the exit status, or the reason for stopping."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--modes", default="contract,fast", help="default: %(default)s")
    args, arguments = parser.parse_known_args()
    modes = args.modes.split(",")
    if unknown := [mode for mode in modes if mode not in MODES]:
        parser.error(f"no mode named {', '.join(unknown)}; choose from {', '.join(MODES)}")
    if not any(".py" in word for word in arguments):
        arguments += [f"tests/test_{name}.py" for name in FAMILIES.split()]
    try:
        toolchain.set_up()
    except SetupError as error:
        return str(error)

    pytest = (sys.executable, "-m", "pytest", "-p", "metal_on_cpu.plugin", *arguments)
    variables = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tools")))}
    statuses = {mode: run(*pytest, f"--metal={mode}", variables=variables) for mode in modes}
    print()
    for mode, status in statuses.items():
        print(f"{mode:10}{'FAILED' if status else 'passed'}")
    return int(any(statuses.values()))


if __name__ == "__main__":
    sys.exit(main())
