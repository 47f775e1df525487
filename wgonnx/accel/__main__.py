"""`python -m wgonnx.accel`: runs a script or a module as Python would, after `install()`."""

from __future__ import annotations

import argparse
import importlib.util
import pkgutil
import runpy
import sys
from pathlib import Path
from types import ModuleType

from wgonnx.accel import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m wgonnx.accel",
        usage="%(prog)s [--strict] [--report] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run a program that imports onnxruntime on the GPU, unchanged.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--strict",
        action="store_true",
        default=None,
        help="never leave a model to the real ONNX Runtime",
    )
    add("--report", action="store_true", help="list at exit each model, and where it ran")
    add("-m", dest="is_module", action="store_true", help="run a module, not a script")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("name a script, or a module after -m")
    target, sys.argv = arguments.command[0], arguments.command
    if not arguments.is_module and not Path(target).exists():
        parser.error(f"there is no script {target!r}")
    if arguments.is_module and not importlib.util.find_spec(target.partition(".")[0] or "?"):
        parser.error(f"there is no module {target!r}")

    install(strict=arguments.strict, report=arguments.report)
    if arguments.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    elif pkgutil.get_importer(target):  # A folder or a zip file.
        runpy.run_path(target, run_name="__main__")
    else:
        _run_script(Path(target).absolute())


def _run_script(path: Path) -> None:
    """Unlike runpy, this leaves the script as `__main__` for the threads that outlast it."""
    if not sys.flags.safe_path:  # Python has put the working folder there, for its own -m.
        sys.path[0] = str(path.resolve().parent)
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(script))


if __name__ == "__main__":
    main()
