"""Runs a graph as a chain of plans, compiling a new one wherever no cached plan holds."""

from __future__ import annotations

import math
import warnings
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from wgonnx import stops
from wgonnx.compiler.capture import Request
from wgonnx.compiler.plan import Kept
from wgonnx.compiler.signature import Signature, arrays_among, describe, looks_of
from wgonnx.compiler.stages import compile_plan
from wgonnx.compiler.trace import Cursor, Environment
from wgonnx.errors import InputError, InternalError, ModelError, RunTimeoutError, UnsupportedError
from wgonnx.gpu.recorder import Recorder
from wgonnx.model import Graph
from wgonnx.ops.registry import Operators
from wgonnx.resumable import Resumable
from wgonnx.runtime.context import Context
from wgonnx.runtime.executable import Executable
from wgonnx.runtime.pauses import perform
from wgonnx.runtime.values import Datum, OnDevice
from wgonnx.tensor.primitives import Advisor, Chooser

CACHED_SIGNATURES = 256
SIGNATURES_PER_PAUSE = 4
"""More for each plan in a chain. With too few, every run would trace all of them anew."""
PLANS_PER_SIGNATURE = 12
PLANS_BEFORE_WARINESS = 5
TRACES_BEFORE_WARNING = 16

Plans: TypeAlias = OrderedDict[Hashable, list[Executable]]


class _Visit(NamedTuple):
    """The last time that a run came to a cursor. One that looks alike takes the same plan."""

    look: list[Any]
    signature: Signature
    executable: Executable
    symbols: tuple[int, ...]


class Program:
    def __init__(self, context: Context, operators: Operators) -> None:
        self.context, self.operators = context, operators
        self._environment = Environment(operators)
        self._cache: Plans = OrderedDict()
        self._visits: dict[Cursor, _Visit] = {}
        self._longest_chain = 0
        self._unfinished: tuple[Request, Resumable[Executable]] | None = None
        self._traces: Counter[Cursor] = Counter()
        self._has_warned = False
        self._narrowing_ops: set[str] = set()

    @property
    def executables(self) -> list[Executable]:
        return [executable for alike in self._cache.values() for executable in alike]

    def forget_plans(self, but: Plans | None = None) -> Plans:
        """Compile anew from now on. Weights stay on the device while the result is held."""
        forgotten, self._cache = self._cache, but or OrderedDict()
        self._visits, self._unfinished, self._traces = {}, None, Counter()
        return forgotten

    def configure(self, **changes: Any) -> None:
        """Take other `Options`. Plans that are compiled already stay as they are."""
        self.context = replace(self.context, options=replace(self.context.options, **changes))

    def choose_with(self, chooser: Chooser | None, advisor: Advisor | None = None) -> None:
        target = self.context.options.target
        self.configure(target=replace(target, chooser=chooser, advisor=advisor))

    @contextmanager
    def temporarily(self, recorder: Recorder | None = None) -> Iterator[None]:
        """Undo any change of options afterwards. Meanwhile, record with this recorder."""
        before = self.context
        self.context = replace(before, recorder=recorder or before.recorder)
        try:
            yield
        finally:
            self.context = before

    def run(self, graph: Graph, state: Mapping[str, Datum], kept: Kept = None) -> list[Datum]:
        """Record the graph's work. `state` has its inputs, and what it reads from outside."""
        cursor: Cursor = ((graph, 0),)
        context, pauses = self.context, 0
        while True:
            arguments: list[Any] = []
            look: list[Any] = [looks_of(state.values(), arguments), [*state], kept]
            visit = self._visits.get(cursor)
            if visit is None or visit.look != look:
                signature = describe(state, look[0], arguments)
                visit = self._visit(cursor, look, signature, arguments)
            elif visit.executable.plan.checker.reads_values:
                signature = visit.signature._replace(arrays=arrays_among(arguments))
                visit = self._visit(cursor, look, signature, arguments)
            executable = visit.executable
            results, alive = executable.run(context, visit.symbols, arguments)
            if (pause := executable.plan.ending.pause) is None:
                return results
            answer = perform(pause, results, alive, context.transfers, executable.rings, self.run)
            cursor, state, pauses = pause.cursor, alive | {pause.answer: answer}, pauses + 1
            self._longest_chain = max(self._longest_chain, pauses)

    def _visit(
        self, cursor: Cursor, look: list[Any], signature: Signature, arguments: list[Any]
    ) -> _Visit:
        # Keeping changes a plan only if that lets something on the device grow in place.
        kept = () if look[2] and OnDevice not in map(type, arguments) else look[2]
        request = Request(self._environment, cursor, signature, kept)
        if (found := self._cached(request)) is None and self._unfinished:
            with suppress(ModelError, UnsupportedError, InputError, InternalError):
                self._finish()  # Its error was that of other feeds.
            found = self._cached(request)
        if found is None:
            executable = self._build(request)
            found = executable, executable.plan.checker.traced
        visit = self._visits[cursor] = _Visit(look, signature._replace(arrays={}), *found)
        return visit

    def _alike(self, request: Request) -> list[Executable]:
        """The plans for its signature, the latest first."""
        key = request.cursor, request.signature.arguments, request.kept
        alike = self._cache.setdefault(key, [])
        self._cache.move_to_end(key)
        if len(self._cache) > CACHED_SIGNATURES + SIGNATURES_PER_PAUSE * self._longest_chain:
            self._cache.popitem(last=False)
        return alike

    def _cached(self, request: Request) -> tuple[Executable, tuple[int, ...]] | None:
        advisor = self.context.options.target.advisor
        for executable in self._alike(request):
            plan = executable.plan
            symbols = plan.checker.symbols_for(request.signature)
            if symbols is not None and not (
                advisor and plan.choices.are_overruled(advisor, symbols)
            ):
                return executable, symbols
        return None

    def _build(self, request: Request) -> Executable:
        self._traces[request.cursor] += 1
        if self._traces[request.cursor] > TRACES_BEFORE_WARNING and not self._has_warned:
            self._warn_of_tracing(request)
        request = request._replace(is_wary=len(self._alike(request)) >= PLANS_BEFORE_WARINESS)
        if math.isinf(stops.seconds_left()):
            return self._keep(request, _executable(request, self.context))
        context = replace(self.context, recorder=Recorder(self.context.recorder.device))
        self._unfinished = request, Resumable(partial(_executable, request, context))
        return self._finish()

    def _finish(self) -> Executable:
        assert self._unfinished is not None
        request, work = self._unfinished
        try:
            executable = work.result()
        except BaseException as error:
            if not isinstance(error, RunTimeoutError | KeyboardInterrupt):
                self._unfinished = None
            raise
        self._unfinished = None
        return self._keep(request, executable)

    def _keep(self, request: Request, executable: Executable) -> Executable:
        alike = self._alike(request)
        alike[:] = [executable, *alike[: PLANS_PER_SIGNATURE - 1]]
        self._visits = {}  # They would keep alive the plans that the cache has let go of.
        if not self.context.options.target.fast_float64:
            self._warn_of_narrowing()
        return executable

    def _warn_of_narrowing(self) -> None:
        for op, label in list(self._environment.narrowing_ops.items()):
            if op not in self._narrowing_ops:
                self._narrowing_ops.add(op)
                message = f"{op} computes float64 with the accuracy of float32 (node {label!r})"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _warn_of_tracing(self, request: Request) -> None:
        self._has_warned = True
        causes = (x.plan.checker.objection(request.signature) for x in self._alike(request))
        cause = next(filter(None, causes), "the types, ranks or fixed sizes of its values change")
        warnings.warn(
            f"this session has compiled one part of its model {TRACES_BEFORE_WARNING} times, "
            f"because {cause}.\n  Each time is as slow as a first run. Feeding it fewer "
            "different sizes or values avoids that.",
            RuntimeWarning,
            stacklevel=1,
        )


def _executable(request: Request, context: Context) -> Executable:
    return Executable(compile_plan(request, context.options), context)
