"""Finds or installs software Vulkan drivers on Linux, with the standard library alone.

Each driver is a function that returns the environment variables which select it. Whatever
needs no root goes into the ignored folder `.driver`, and stays there for the next time.
"""

from __future__ import annotations

import ctypes.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".driver"
CONDA_LAVAPIPE = CACHE / "lavapipe"
LAVAPIPE_MANIFEST = "share/vulkan/icd.d/lvp_icd*.json"
DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

Variables = dict[str, str]


class SetupError(Exception):
    """Something is missing that cannot be installed from here. The message says what to run."""


def run(*command: str | Path, variables: Mapping[str, str] = {}, cwd: Path = ROOT) -> int:
    """Show a command, run it and return its exit status."""
    print("$", shlex.join(map(str, command)), flush=True)
    return subprocess.call(command, env={**os.environ, **variables}, cwd=cwd)


def must_run(*command: str | Path, variables: Mapping[str, str] = {}, cwd: Path = ROOT) -> None:
    """Run a command that has to succeed."""
    if status := run(*command, variables=variables, cwd=cwd):
        raise SetupError(f"The command above failed with status {status}.")


def apt_install(*packages: str) -> None:
    """Install Debian packages as root. Anyone else is given the command."""
    if sys.platform != "linux" or not shutil.which("apt-get") or os.geteuid() != 0:
        raise SetupError(f"On Debian or Ubuntu, run: sudo apt install {' '.join(packages)}")
    run("apt-get", "update", "-qq")  # One unreachable source need not stop the installation.
    install = ("apt-get", "install", "-qq", "--no-install-recommends", *packages)
    must_run(*install, variables={"DEBIAN_FRONTEND": "noninteractive"})


def unpack_debian(
    folder: Path, releases: Sequence[str], packages: Sequence[str], alone: Sequence[str] = ()
) -> None:
    """Unpack Debian's `packages` with all that they need, and others `alone`. It needs no root.

    They come from the last of the releases where it has them.
    """
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not (shutil.which("apt-get") and (archives := subprocess.check_output(query).split())):
        raise SetupError("apt knows no Debian archive. On Debian, run: sudo apt-get update")
    source = f"deb [signed-by={DEBIAN_KEYRING}] {archives[0].decode()}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        state = Path(name)  # An apt state of our own, in which nothing is installed.
        for part in ("lists/partial", "archives/partial", "empty"):
            (state / part).mkdir(parents=True)
        (state / "sources.list").write_text("".join(f"{source} {x} main\n" for x in releases))
        settings = {
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": state / "empty",
            "Dir::State::lists": state / "lists",
            "Dir::State::status": os.devnull,
            "Dir::Cache": state,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        must_run(*apt, "update")
        fetch = ["install", "--download-only", "--no-install-recommends", "-t", releases[-1]]
        must_run(*apt, *fetch, *packages)
        if alone:
            must_run(*apt, "download", *alone, cwd=state / "archives")
        for package in sorted(state.glob("archives/*.deb")):
            subprocess.check_call(["dpkg", "--extract", package, state / "tree"])
        (state / "tree").rename(folder)  # Last, so that an interrupted setup leaves no half.


def conda_create(prefix: Path, *packages: str, variables: Mapping[str, str] = {}) -> None:
    """Install conda-forge packages into a folder of their own."""
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    command = [conda or "micromamba", "create", "-qy", "-p", str(prefix), *packages]
    command += ["--override-channels", "-c", "conda-forge"]
    if conda is None:
        raise SetupError(f"With micromamba installed, run: {shlex.join(command)}")
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted attempt left behind.
    must_run(*command, variables=variables)


def select(manifest: Path) -> Variables:
    """Make one driver the only one. New Vulkan loaders read the first name, old ones the second."""
    return dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(manifest))


def conda_lavapipe() -> Variables:
    """conda-forge's lavapipe, which is recent and needs no root."""
    if not any(CONDA_LAVAPIPE.glob(LAVAPIPE_MANIFEST)):
        conda_create(CONDA_LAVAPIPE, "mesa-lavapipe", "libvulkan-loader")
    variables = select(next(CONDA_LAVAPIPE.glob(LAVAPIPE_MANIFEST)))
    if not ctypes.util.find_library("vulkan"):
        # Expose the loader alone: conda's other libraries would shadow the system's.
        loader = CONDA_LAVAPIPE / "loader" / "libvulkan.so.1"
        if not loader.exists():
            loader.parent.mkdir(exist_ok=True)
            loader.symlink_to(CONDA_LAVAPIPE / "lib" / loader.name)
        folders = (str(loader.parent), os.environ.get("LD_LIBRARY_PATH"))
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return variables


def system_lavapipe() -> Variables:
    """The distribution's lavapipe. Debian 12 has version 22, which cuts long loops short."""
    return system_driver(LAVAPIPE_MANIFEST, "mesa-vulkan-drivers")


def swiftshader() -> Variables:
    """The driver that comes with Chromium. It has low limits and the least exact built-ins."""
    return system_driver("lib*/chromium*/vk_swiftshader_icd.json", "chromium")


def system_driver(pattern: str, package: str) -> Variables:
    """Select the driver whose manifest matches a pattern under /usr, installing it if need be."""
    if not (any(Path("/usr").glob(pattern)) and ctypes.util.find_library("vulkan")):
        apt_install(package, "libvulkan1")
    # Where there is a 32-bit driver too, it sorts first.
    if manifest := max(Path("/usr").glob(pattern), default=None):
        return select(manifest)
    raise SetupError(f"The package {package} has no /usr/{pattern}.")
