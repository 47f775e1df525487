"""Work that a timeout suspends, so that a later call can go on from there.

A model may take longer to compile than its runs are allowed. Were that work dropped at each
timeout, no run would ever succeed. So it is done on a thread of its own, which rests at its next
`stops.check()` whenever nobody is waiting for it.
"""

from __future__ import annotations

import contextvars
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from wgonnx import stops

T = TypeVar("T")


class Resumable(Generic[T]):
    """Dropping it ends the work, which therefore must not refer to it."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._job = job = _Job(work)
        weakref.finalize(self, job.cancel).atexit = False
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=[job.run], name="wgonnx compiler", daemon=True).start()

    def result(self) -> T:
        """What the work returns or raises. If this thread is stopped first, call it again."""
        job = self._job
        with job.changed:
            job.is_wanted = True
            job.changed.notify_all()
            try:
                while not job.changed.wait_for(job.outcome.done, stops.WAKE_SECONDS / 5):
                    stops.check()
            finally:  # It shares its session's parts, so it must be at rest before we go on.
                job.is_wanted = False
                job.changed.wait_for(lambda: job.is_resting or job.outcome.done())
        return job.outcome.result()


class _Job(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self.outcome = work, Future[T]()
        self.changed = threading.Condition()
        self.is_wanted = self.is_resting = self._is_cancelled = False

    def run(self) -> None:
        stops.on_check(self._rest)
        try:
            self.outcome.set_result(self._work())
        except _Dropped:
            return
        except BaseException as error:
            self.outcome.set_exception(error)
        with self.changed:
            self.changed.notify_all()

    def cancel(self) -> None:
        with self.changed:
            self._is_cancelled = True
            self.changed.notify_all()

    def _rest(self) -> None:
        if not self.is_wanted:
            with self.changed:
                self.is_resting = True
                self.changed.notify_all()
                self.changed.wait_for(lambda: self.is_wanted or self._is_cancelled)
                self.is_resting = False
            if self._is_cancelled:
                raise _Dropped


class _Dropped(BaseException):
    """Unwinds work that nobody will ask for again."""
