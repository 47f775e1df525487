"""Check that a plain `pip install` of wgonnx needs no compiler on Macs, Windows and Linux.

    python tools/check_wheels.py

pip takes the newest release of a package even if it has to build it. So this asks pip which
releases it would take, and then whether those very ones have wheels for each platform. It needs
the package index, and installs nothing.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from functools import cache

from packaging.requirements import Requirement

from drivers import ROOT


@dataclass(frozen=True)
class Platform:
    tags: tuple[str, ...]
    """pip adds those of older Macs by itself."""
    sys_platform: str
    platform_system: str
    platform_machine: str
    platform_release: str


def mac(version: int, machine: str) -> Platform:
    darwin = version + 9  # The kernel's number, up to macOS 15.
    return Platform(
        (f"macosx_{version}_0_{machine}",), "darwin", "Darwin", machine, f"{darwin}.6.0"
    )


def linux(machine: str) -> Platform:
    tags = [f"manylinux_2_{minor}_{machine}" for minor in range(17, 29)]
    tags.append(f"manylinux2014_{machine}")
    return Platform(tuple(tags), "linux", "Linux", machine, "6.8.0-45-generic")


PLATFORMS = {
    "macOS 13, Apple": mac(13, "arm64"),
    "macOS 13, Intel": mac(13, "x86_64"),
    "macOS 14, Apple": mac(14, "arm64"),
    "macOS 14, Intel": mac(14, "x86_64"),
    "macOS 15, Apple": mac(15, "arm64"),
    "macOS 15, Intel": mac(15, "x86_64"),
    "Windows, x86-64": Platform(("win_amd64",), "win32", "Windows", "AMD64", "10"),
    "Windows, Arm": Platform(("win_arm64",), "win32", "Windows", "ARM64", "11"),
    "Linux, x86-64": linux("x86_64"),
    "Linux, Arm": linux("aarch64"),
}


class NotFoundError(Exception):
    """pip's complaint."""


def requirements_on(platform: Platform) -> tuple[str, ...]:
    """wgonnx's own. pip would judge their markers by this computer."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    facts = {name: value for name, value in vars(platform).items() if name != "tags"}
    return tuple(
        f"{needed.name}{needed.specifier}"
        for needed in map(Requirement, project["dependencies"])
        if needed.marker is None or needed.marker.evaluate(facts)
    )


@cache
def releases(*arguments: str) -> list[str]:
    """What `pip install` would install, each as `name==version`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed"]
        command += ["--quiet", "--disable-pip-version-check", "--report=-", "--target", folder]
        done = subprocess.run([*command, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise NotFoundError(done.stderr.decode(errors="replace").strip().splitlines()[-1])
    found = (item["metadata"] for item in json.loads(done.stdout)["install"])
    return [f"{package['name']}=={package['version']}" for package in found]


def main() -> int:
    """Print a line for each platform, and return the exit status."""
    status = 0
    for name, platform in PLATFORMS.items():
        tags = [f"--platform={tag}" for tag in platform.tags]
        try:
            newest = releases(*requirements_on(platform))
            wheels = releases("--only-binary=:all:", "--no-deps", *tags, *newest)
            print(f"{name:18}{len(wheels)} wheels", flush=True)
        except NotFoundError as error:
            print(f"{name:18}{error}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
