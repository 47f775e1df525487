"""Runs a graph as a chain of plans, compiling a new one wherever no cached plan holds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from wgonnx.compiler.capture import Request
from wgonnx.compiler.plan import Kept
from wgonnx.compiler.signature import Signature, describe
from wgonnx.compiler.stages import compile_plan
from wgonnx.compiler.trace import Cursor, Environment
from wgonnx.gpu.recorder import Recorder
from wgonnx.model import Graph
from wgonnx.ops.registry import Operators
from wgonnx.runtime.context import Context
from wgonnx.runtime.executable import Executable
from wgonnx.runtime.pauses import perform
from wgonnx.runtime.values import Datum, OnDevice
from wgonnx.tensor.primitives import Chooser

CACHED_SIGNATURES = 256
SIGNATURES_PER_PAUSE = 4
"""More for each plan in a chain. With too few, every run would trace all of them anew."""
PLANS_PER_SIGNATURE = 12


class Program:
    def __init__(self, context: Context, operators: Operators) -> None:
        self.context, self.operators = context, operators
        self._environment = Environment(operators)
        self._cache: OrderedDict[Hashable, list[Executable]] = OrderedDict()
        self._longest_chain = 0

    @property
    def executables(self) -> list[Executable]:
        return [executable for alike in self._cache.values() for executable in alike]

    def forget_plans(self) -> list[Executable]:
        """Compile anew from now on. Weights stay on the device while the result is held."""
        executables = self.executables
        self._cache.clear()
        return executables

    def configure(self, **changes: Any) -> None:
        """Take other `Options`. Plans that are compiled already stay as they are."""
        self.context = replace(self.context, options=replace(self.context.options, **changes))

    def choose_with(self, chooser: Chooser | None) -> None:
        self.configure(target=replace(self.context.options.target, chooser=chooser))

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
            signature, arguments = describe(state)
            # Keeping changes a plan only if that lets something on the device grow in place.
            on_host = kept and not any(isinstance(x, OnDevice) for x in arguments)
            executable, symbols = self._executable(cursor, signature, () if on_host else kept)
            results, alive = executable.run(context, symbols, arguments)
            if (pause := executable.plan.ending.pause) is None:
                return results
            answer = perform(pause, results, alive, context.transfers, executable.rings, self.run)
            cursor, state, pauses = pause.cursor, alive | {pause.answer: answer}, pauses + 1
            self._longest_chain = max(self._longest_chain, pauses)

    def _executable(
        self, cursor: Cursor, signature: Signature, kept: Kept
    ) -> tuple[Executable, tuple[int, ...]]:
        key = cursor, signature.arguments, kept
        alike = self._cache.setdefault(key, [])
        self._cache.move_to_end(key)
        if len(self._cache) > CACHED_SIGNATURES + SIGNATURES_PER_PAUSE * self._longest_chain:
            self._cache.popitem(last=False)
        for executable in alike:
            if (symbols := executable.plan.checker.symbols_for(signature)) is not None:
                return executable, symbols
        request = Request(self._environment, cursor, signature, kept)
        executable = Executable(compile_plan(request, self.context.options), self.context)
        alike[:] = [executable, *alike[: PLANS_PER_SIGNATURE - 1]]
        return executable, executable.plan.checker.traced
