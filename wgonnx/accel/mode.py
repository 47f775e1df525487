"""What `install` was asked for. It is kept in the environment, which worker processes inherit."""

from __future__ import annotations

import atexit
import os
from pathlib import Path

MODE = "WGONNX_ACCEL"
REPORT_FOLDER = "WGONNX_ACCEL_REPORT"

_STARTUP = str(Path(__file__).with_name("startup"))


def enter(*, strict: bool | None, report: bool) -> None:
    os.environ[MODE] = "strict" if (is_strict() if strict is None else strict) else "on"
    if report and not report_folder():
        from wgonnx.accel.report import new_folder, print_report

        os.environ[REPORT_FOLDER] = folder = new_folder()
        atexit.register(print_report, folder, os.getpid())
    _set_python_path([_STARTUP, *_python_path()])


def leave() -> None:
    os.environ.pop(MODE, None)
    os.environ.pop(REPORT_FOLDER, None)
    _set_python_path(_python_path())


def is_on() -> bool:
    return MODE in os.environ


def is_strict() -> bool:
    return os.environ.get(MODE) == "strict"


def report_folder() -> str | None:
    return os.environ.get(REPORT_FOLDER)


def _python_path() -> list[str]:
    """The user's own entries."""
    path = os.environ.get("PYTHONPATH")
    return [entry for entry in path.split(os.pathsep) if entry != _STARTUP] if path else []


def _set_python_path(entries: list[str]) -> None:
    if entries:
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    else:
        os.environ.pop("PYTHONPATH", None)
