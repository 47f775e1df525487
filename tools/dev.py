"""Set up a checkout and run something in it. Needs only Python 3.11 or later.

    python tools/dev.py demo             classify some handwritten digits
    python tools/dev.py test [ARG...]    run the tests; the arguments go to pytest
    python tools/dev.py lint             ruff and mypy
    python tools/dev.py wheel            build a wheel, install it elsewhere and run its demo
    python tools/dev.py notebooks        execute the notebooks; with --quick, those without PyTorch

The project is installed into .venv, and again whenever pyproject.toml changes. A computer with
no Vulkan, Metal or DX12 adapter gets a software driver.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import drivers
from drivers import ROOT, SetupError, Variables, must_run, run

VENV = ROOT / ".venv"
NOTEBOOKS_VENV = VENV / "notebooks"
"""Apart from the tests', because transformers holds other packages back to older versions."""
PIP_INSTALL = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check")
ADAPTER_PROBE = """
import sys, wgpu
backends = {adapter.info["backend_type"] for adapter in wgpu.gpu.enumerate_adapters_sync()}
sys.exit(backends.isdisjoint({"Vulkan", "Metal", "D3D12"}))
"""


def program(name: str, venv: Path = VENV) -> Path:
    """The path of a program in a virtual environment."""
    return venv / "Scripts" / f"{name}.exe" if os.name == "nt" else venv / "bin" / name


def make_venv(venv: Path) -> None:
    """Create a virtual environment, unless a complete one is there."""
    complete = program("python", venv).exists() and any(venv.glob("*/pip*"))
    if not complete and run(sys.executable, "-m", "venv", venv):
        raise SetupError("On Debian or Ubuntu, first run: sudo apt install python3-venv")


def install(extra: str = "", venv: Path = VENV) -> None:
    """Install the project, with one of its extras, unless that is up to date."""
    make_venv(venv)
    wanted = (ROOT / "pyproject.toml").read_bytes()
    stamp = venv / f"installed-{extra or 'base'}.toml"
    if not stamp.exists() or stamp.read_bytes() != wanted:
        project = f".[{extra}]" if extra else "."
        must_run(program("python", venv), *PIP_INSTALL, "--editable", project)
        stamp.write_bytes(wanted)


def has_adapter(variables: Variables) -> bool:
    """Tell whether wgpu finds an adapter, other than OpenGL, under these variables."""
    command = [str(program("python")), "-c", ADAPTER_PROBE]
    probe = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)
    return probe.returncode == 0


def ensure_adapter() -> Variables:
    """Return the variables under which there is an adapter, installing a driver if need be."""
    if has_adapter({}):
        return {}
    if sys.platform != "linux":
        raise SetupError("Found no Vulkan, Metal or DX12 adapter. Install your GPU's driver.")
    print("Found no Vulkan adapter, so using lavapipe, a software driver.", flush=True)
    remedies = []
    for driver in (drivers.conda_lavapipe, drivers.system_lavapipe):
        try:
            if has_adapter(variables := driver()):
                return variables
            remedies.append(f"{variables['VK_DRIVER_FILES']} is there, but gives no adapter.")
        except SetupError as error:
            remedies.append(str(error))
    raise SetupError("\n  ".join(["Could not get a software driver. One is enough:", *remedies]))


def demo(*arguments: str) -> int:
    """Run `wgonnx demo`."""
    install()
    return run(program("wgonnx"), "demo", *arguments, variables=ensure_adapter())


def test(*arguments: str) -> int:
    """Run the tests on this computer's adapter."""
    install("dev")
    return pytest(arguments, ensure_adapter())


def pytest(arguments: Sequence[str], variables: Variables) -> int:
    """Run pytest on every core. A later `-n` among the arguments overrules ours."""
    return run(program("pytest"), "-n", "auto", *arguments, variables=variables)


def notebooks(*arguments: str) -> int:
    """Execute the notebooks, with no more packages than they need."""
    install()
    install("notebooks" if "--quick" in arguments else "notebooks-torch", NOTEBOOKS_VENV)
    python = program("python", NOTEBOOKS_VENV)
    return run(python, "tools/notebooks.py", *arguments, variables=ensure_adapter())


def lint() -> int:
    """Run every static check, so that one failure does not hide another."""
    install("dev")
    ruff, mypy = program("ruff"), program("mypy")
    return int(any([run(ruff, "check"), run(ruff, "format", "--check"), run(mypy)]))


def wheel() -> int:
    """Check that the package works with no extra and no checkout beside it."""
    install("dev")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv = folder / "venv"
        # The wheel is built from the source archive, so this checks both.
        must_run(program("python"), "-m", "build", "--outdir", folder)
        make_venv(venv)
        must_run(program("python", venv), *PIP_INSTALL, *folder.glob("*.whl"), cwd=folder)
        variables = ensure_adapter() | {"PYTHONPATH": ""}
        return run(program("wgonnx", venv), "demo", variables=variables, cwd=folder)


def main() -> int | str:
    """Run the command line. Return the exit status, or the reason for stopping."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=("demo", "test", "lint", "wheel", "notebooks"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the program that runs")
    args = parser.parse_args()
    if args.arguments and args.command in ("lint", "wheel"):
        parser.error(f"{args.command} takes no arguments")
    try:
        if args.command == "demo":
            return demo(*args.arguments)
        if args.command == "test":
            return test(*args.arguments)
        if args.command == "notebooks":
            return notebooks(*args.arguments)
        return lint() if args.command == "lint" else wheel()
    except SetupError as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main())
