"""Stops a run for Ctrl-C or for its time limit, at a point where that breaks nothing.

Python raises KeyboardInterrupt between any two instructions. Inside wgpu-py that can leave a lock
held for good, and inside a finaliser the exception is swallowed. So while a run lasts, our handler
only takes a note, and the next `check` raises. No code needs to be marked as delicate.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it, at ten times the cost.
import math
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from wgonnx.errors import RunTimeoutError, WgonnxError

T = TypeVar("T")

WAKE_SECONDS = 0.05
"""How often a wait looks whether it should stop."""


class _Watch(threading.local):
    interrupted = False
    switch: Any = None
    deadline = math.inf
    timeout = math.inf
    hook: Callable[[], None] | None = None


_watch = _Watch()


class Stoppable:
    """While this is entered, `check` raises after a Ctrl-C, or after `timeout` seconds."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = math.inf if timeout is None else timeout

    def __enter__(self) -> None:
        # A program that has set a handler of its own keeps it.
        self._handles = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
        if self._handles:
            try:
                _signal.signal(_signal.SIGINT, _interrupt)
            except ValueError:  # Only the main thread gets signals.
                self._handles = False
        self._outer = _watch.deadline, _watch.timeout
        own = time.monotonic() + self._timeout, self._timeout
        _watch.deadline, _watch.timeout = min(self._outer, own)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _watch.deadline, _watch.timeout = self._outer
        if self._handles:
            try:
                _signal.signal(_signal.SIGINT, _signal.default_int_handler)
            finally:
                interrupted, _watch.interrupted = _watch.interrupted, False
            if interrupted and kind is not KeyboardInterrupt:
                raise KeyboardInterrupt


def terminable(switch: Any, work: Callable[[], T]) -> T:
    """While the work lasts, `check` raises once any thread has set `switch.terminate`."""
    outer, _watch.switch = _watch.switch, switch
    try:
        check()
        return work()
    finally:
        _watch.switch = outer


def check() -> None:
    """Raise if this thread's run should stop."""
    if _watch.interrupted:
        raise KeyboardInterrupt
    if _watch.switch is not None and _watch.switch.terminate:
        raise WgonnxError("the run was stopped, since the terminate flag of its RunOptions is set")
    if time.monotonic() > _watch.deadline:
        raise RunTimeoutError(f"the run was stopped at its timeout of {_watch.timeout:g} s")
    if _watch.hook:
        _watch.hook()


def on_check(hook: Callable[[], None]) -> None:
    """Have each `check` of this thread call the hook."""
    _watch.hook = hook


def seconds_left() -> float:
    """Until this thread's timeout, and so infinite if it has none."""
    return _watch.deadline - time.monotonic()


class Turns:
    """A reentrant lock whose wait can be stopped."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=WAKE_SECONDS):
            check()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _interrupt(number: int, frame: FrameType | None) -> None:
    """A second Ctrl-C is raised at once, wherever the run is."""
    insists, _watch.interrupted = _watch.interrupted, True
    if insists:
        raise KeyboardInterrupt
