"""Compile a folder of shaders with Tint, the WGSL compiler of Chrome. Needs Node.js 20 or later.

    WGONNX_DUMP_SHADERS=shaders.out python tools/dev.py test
    python tools/check_tint.py shaders.out

Tint is stricter than wgpu's compiler. It rejects barriers in non-uniform control flow, constants
out of range and too much workgroup memory, which real drivers turn into hangs or wrong answers.
No GPU is needed.
"""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

import shader_check
from drivers import CACHE, ROOT, SetupError, must_run

HOME = CACHE / "webgpu"
PACKAGE = "webgpu@0.6"


def dawn_package() -> Path:
    """Return the folder of Dawn's npm package, installing it if need be."""
    package = HOME / "node_modules" / "webgpu"
    if not (package / "package.json").exists():
        if not (npm := shutil.which("npm")):
            raise SetupError("Install Node.js 20 or later, with npm.")
        must_run(npm, "install", "--silent", "--prefix", HOME, PACKAGE)
    return package


def compile_all(shaders: list[Path]) -> shader_check.Verdicts:
    """Make a module and a pipeline of each shader."""
    command = ["node", str(ROOT / "tools" / "tint_compile.mjs"), str(dawn_package() / "index.js")]
    sources = {path: with_directives(path.read_text(encoding="utf-8")) for path in shaders}
    return shader_check.ask(command, sources)


def with_directives(source: str) -> str:
    """Add the directive that Tint demands and wgpu rejects, keeping the line numbers."""
    source = source.replace("vec2<u64>", "vec4u")  # A native extension, which Tint does not have.
    source = re.sub(r"(fn \w+_longs\(x: vec4u\) -> vec4u \{)[^}]*", r"\1 return x; ", source)
    return f"enable subgroups; {source}" if shader_check.uses_subgroups(source) else source


if __name__ == "__main__":
    sys.exit(shader_check.main("Tint", __doc__, compile_all))
