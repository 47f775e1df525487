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


def compile_all(shaders: list[Path]) -> shader_check.Complaints:
    """Make a module and a pipeline of each shader."""
    command = ["node", str(ROOT / "tools" / "tint_compile.mjs"), str(dawn_package() / "index.js")]
    sources = {path: path.read_text(encoding="utf-8") for path in shaders}
    sources = {path: with_directives(without_longs(text)) for path, text in sources.items()}
    return shader_check.ask(command, sources)


def with_directives(source: str) -> str:
    """Add the directive that Tint demands and wgpu rejects, keeping the line numbers."""
    return f"enable subgroups; {source}" if shader_check.uses_subgroups(source) else source


def without_longs(source: str) -> str:
    """The standard twin of a shader that moves pairs of words as u64, which Tint does not have.

    Only the type of the buffers' cells and the functions that convert them are changed, to ones
    of the same size. Tint sees all else as it is, and rejects any other use of u64.
    """
    for cell, name, twin in (("vec2<u64>", "longs", "vec4u"), ("u64", "long", "vec2u")):
        source = re.sub(rf"(var<storage, \w+> \w+: array<){cell}>", rf"\1{twin}>", source)
        identity = rf"fn \1_{name}(x: {twin}) -> {twin} {{ return x; }}"
        source = re.sub(rf"fn (split|join)_{name}\(.*", identity, source)
    return source


if __name__ == "__main__":
    sys.exit(shader_check.main("Tint", __doc__, compile_all))
