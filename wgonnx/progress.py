"""A progress bar for long work. It appears on a terminal only, and only once the work is slow."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE_SECONDS = 0.5
"""Shorter work shows no bar, and so never pays for importing rich."""

_screen = threading.Lock()


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """`with progress("Uploading", size) as advance:`, then `advance(amount)` for each piece."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    # There is one line to draw on, so the outermost bar has it.
    if not on_terminal or not _screen.acquire(blocking=False):
        yield lambda amount: None
        return
    with ExitStack() as stack:
        stack.callback(_screen.release)
        yield _Bar(description, total, stack).advance


class _Bar:
    def __init__(self, description: str, total: float, stack: ExitStack) -> None:
        self._description, self._total, self._stack = description, total, stack
        self._due = time.monotonic() + PATIENCE_SECONDS
        self._done = 0.0
        self._draw: Callable[[float], None] | None = None

    def advance(self, amount: float) -> None:
        self._done += amount
        if self._draw is None and time.monotonic() >= self._due:
            self._draw = self._open()
        if self._draw is not None:
            self._draw(self._done)

    def _open(self) -> Callable[[float], None]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task(self._description, total=self._total, completed=int(self._done))
        self._stack.enter_context(bar)
        return lambda done: bar.update(task, completed=done)
