"""Calls functions in another process, so that a crash or a hang costs one call only."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar, cast

Result = TypeVar("Result")

EXIT_SECONDS = 5


class CallError(Exception):
    """The function raised an exception, which the message describes."""


class CrashError(Exception):
    """The process died, or did not answer in time."""


def describe(error: BaseException) -> str:
    """Render an exception, with its type, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def serve(pipe: Any, quiet: bool) -> None:
    """Answer each call with whether it returned, and its result or its exception."""
    if quiet:
        sink = os.open(os.devnull, os.O_WRONLY)
        os.dup2(sink, 1)
        os.dup2(sink, 2)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((True, function(*arguments)))
        except BaseException as error:  # A Rust panic is not an Exception.
            pipe.send((False, describe(error)))


class Worker:
    """A process that starts on the first call, and again on the first after it was stopped."""

    def __init__(self, timeout: float | None, *, quiet: bool = False) -> None:
        self._timeout, self._quiet = timeout, quiet
        self._running: tuple[BaseProcess, Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(*arguments)`, or raise CallError or CrashError."""
        if self._running is None:
            self._start()
        return self._ask(function, arguments, self._timeout)

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        if self._running is not None:
            process, pipe = self._running
            process.kill()
            process.join()
            pipe.close()
            self._running = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        pipe, far_end = context.Pipe()
        process = context.Process(target=serve, args=(far_end, self._quiet))
        process.start()
        far_end.close()
        self._running = process, pipe

    def _ask(
        self, function: Callable[..., Result], arguments: tuple[object, ...], timeout: float | None
    ) -> Result:
        assert self._running is not None
        process, pipe = self._running
        try:
            pipe.send((function, arguments))
            if pipe.poll(timeout):
                returned, answer = pipe.recv()
                if not returned:
                    raise CallError(answer)
                return cast(Result, answer)
            fault = f"no answer in {timeout:g} s"
        except (EOFError, OSError):
            process.join(EXIT_SECONDS)
            fault = f"the process ended with status {process.exitcode}"
        self.stop()
        raise CrashError(fault)
