"""Runs programs that import onnxruntime on the GPU, unchanged.

    python -m wgonnx.accel app.py ARGS
    import wgonnx.accel; wgonnx.accel.install()
    %load_ext wgonnx.accel

mode, startup       what was asked for, and how worker processes learn of it
finder              acts when onnxruntime is imported, and imports nothing before that
swap, stand_in      our names in the real module; a module for where there is none
classes, switch     the session, and its choice between wgonnx and the real ONNX Runtime
origin              the model's file or bytes, for a late change of mind
real                the real one: its sessions, and what it is told of options
report              where each model ran
"""

from __future__ import annotations

from wgonnx.accel import finder, mode

__all__ = ["install", "is_installed", "uninstall"]


def install(*, strict: bool | None = None, report: bool = False) -> None:
    """From now on, onnxruntime's sessions are wgonnx's, here and in processes that this one starts.

    strict: never leave a model to the real ONNX Runtime. Use whatever adapter there is, or raise.
    report: list at exit each model, where it ran, its runs and its time.

    What a call leaves out stays as it is, so a plain `install()` does not undo a command's flags.
    """
    mode.enter(strict=strict, report=report)
    finder.attach()


def uninstall() -> None:
    """Undo `install`. Sessions that are open stay as they are."""
    finder.detach()
    mode.leave()


def is_installed() -> bool:
    return finder.is_attached() or mode.is_on()


def load_ipython_extension(shell: object) -> None:
    install()


def unload_ipython_extension(shell: object) -> None:
    uninstall()
