"""Compile a folder of shaders in Metal's language: naga writes it, and clang reads it.

    WGONNX_KERNELS=gpu WGONNX_DUMP_SHADERS=shaders.out python tools/dev.py test
    python tools/check_msl.py shaders.out

Metal's language is C++, and naga can write what C++ rejects. It needs the set-up of check_metal.py.
A complaint of a missing name may only mean that metal_on_cpu/include/metal_stdlib lacks it.
"""

from __future__ import annotations

import sys
from pathlib import Path

import shader_check
from metal_on_cpu import toolchain, translate


def compile_all(shaders: list[Path]) -> shader_check.Complaints:
    """Check the syntax and the types of each shader."""
    toolchain.set_up()
    return {path: translate.complaint(path.read_text(encoding="utf-8")) for path in shaders}


if __name__ == "__main__":
    sys.exit(shader_check.main("MSL", __doc__, compile_all))
