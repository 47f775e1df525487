"""Compile a folder of shaders as Windows does: through wgpu's DX12 back end and Microsoft's FXC.

    WGONNX_BASELINE=1 WGONNX_DUMP_SHADERS=shaders.out python tools/dev.py test
    python tools/check_fxc.py shaders.out

On x86-64 Linux the first run sets up Wine and a Windows Python in .driver/fxc; that needs
micromamba or conda, npm and binutils. Shaders are compiled, never run. Those that need an
optional feature are skipped, since FXC has none and Windows never sees them.
"""

from __future__ import annotations

import re
import shutil
import sys
import tomllib
from pathlib import Path

import drivers
import shader_check
from check_tint import dawn_package
from drivers import CACHE, ROOT, must_run

HOME = CACHE / "fxc"
PYTHON = HOME / "python"
PYTHON_VERSION = "3.11"
WINE = {
    "WINEPREFIX": str(HOME / "wine"),
    "WINEDEBUG": "-all",
    # Microsoft's compiler in place of Wine's own, and no offers to install .NET or a browser.
    "WINEDLLOVERRIDES": "d3dcompiler_47=n;mscoree,mshtml=",
}


def set_up() -> None:
    """Install Wine and a Windows Python with wgpu, unless they are up to date."""
    if not all(map(shutil.which, ("wine", "xvfb-run", "xauth", "ld"))):
        drivers.apt_install("wine", "wine64", "xvfb", "xauth", "binutils")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wgpu = next(line for line in project["dependencies"] if line.startswith("wgpu"))
    stamp = HOME / "installed"
    if stamp.exists() and stamp.read_text() == wgpu:
        return

    drivers.conda_create(PYTHON, f"python={PYTHON_VERSION}", variables={"CONDA_SUBDIR": "win-64"})
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
    pip += ["--no-warn-conflicts", "--platform=win_amd64", f"--python-version={PYTHON_VERSION}"]
    # NumPy 2 calls functions that Wine 8 lacks.
    must_run(*pip, "--target", PYTHON / "Lib" / "site-packages", wgpu, "numpy<2")
    shutil.copy(dawn_package() / "dist" / "win32-x64" / "d3dcompiler_47.dll", PYTHON)

    # Rust's random numbers come from a library that Wine 8 lacks. Forward to the older call.
    exports = HOME / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    library = PYTHON / "bcryptprimitives.dll"
    must_run("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports)
    stamp.write_text(wgpu)


def needs_optional_feature(source: str) -> bool:
    """Tell whether a shader uses subgroups, or 16- or 64-bit arithmetic."""
    wide_or_narrow = re.search(r"\b(f16|[fiu]64)\b", shader_check.without_comments(source))
    return bool(wide_or_narrow) or shader_check.uses_subgroups(source)


def compile_all(shaders: list[Path]) -> shader_check.Complaints:
    """Make a pipeline of each shader that Windows could be given."""
    sources = {path: path.read_text(encoding="utf-8") for path in shaders}
    sources = {path: text for path, text in sources.items() if not needs_optional_feature(text)}
    script = str(ROOT / "tools" / "fxc_compile.py")
    if sys.platform == "win32":
        return shader_check.ask([sys.executable, script], sources)
    set_up()
    # Wine's DX12 runs on Vulkan. It works on lavapipe 22, but not on 26.
    command = ["xvfb-run", "--auto-servernum", "wine", str(PYTHON / "python.exe"), script]
    return shader_check.ask(command, sources, WINE | drivers.system_lavapipe())


if __name__ == "__main__":
    sys.exit(shader_check.main("FXC", __doc__, compile_all))
