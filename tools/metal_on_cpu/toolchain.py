"""The two compilers of the stand-in: naga, which writes Metal's language, and clang."""

from __future__ import annotations

import platform
import shutil
import sys
from pathlib import Path

import drivers
from drivers import SetupError, must_run

HERE = Path(__file__).resolve().parent
CACHE = drivers.CACHE.resolve() / "metal"
CRATES = CACHE / "crates"
TO_MSL = CACHE / "to_msl/target/debug/to_msl"
CLANG = CACHE / "clang/bin/clang"
LANES = CACHE / "lanes.so"


def set_up() -> None:
    """Fetch and build whatever is missing or out of date."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SetupError("The stand-in for Metal needs x86-64 Debian.")
    if not all(map(shutil.which, ("cargo", "gcc"))):
        raise SetupError("Install gcc, and a recent Rust with cargo.")
    if not CLANG.exists():
        drivers.conda_create(CACHE / "clang", "clangxx=16")
    if not CRATES.exists():
        drivers.unpack_debian(CRATES, ["unstable"], ["librust-naga-dev"])
    if _is_stale(TO_MSL, HERE / "to_msl/main.rs"):
        _build_translator()
    if _is_stale(LANES, HERE / "lanes.c"):
        must_run("gcc", "-O2", "-Wall", "-shared", "-fPIC", HERE / "lanes.c", "-o", LANES, "-lm")


def _build_translator() -> None:
    # In a copy, since cargo writes its lock file beside the source.
    project = shutil.copytree(HERE / "to_msl", CACHE / "to_msl", dirs_exist_ok=True)
    debian = f"source.debian.directory='{CRATES}/usr/share/cargo/registry'"
    sources = ["--config", "source.crates-io.replace-with='debian'", "--config", debian]
    must_run("cargo", "build", "--quiet", "--offline", *sources, cwd=project)


def _is_stale(product: Path, source: Path) -> bool:
    return not product.exists() or product.stat().st_mtime < source.stat().st_mtime
