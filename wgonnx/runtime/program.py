"""Runs a graph as a chain of plans, tracing a new one wherever no cached plan holds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from functools import partial

from wgonnx.compiler.guards import Guards
from wgonnx.compiler.trace import Cursor, Weights
from wgonnx.errors import WgonnxError
from wgonnx.model import Graph
from wgonnx.runtime.capture import Capture
from wgonnx.runtime.machine import Machine
from wgonnx.runtime.plan import Plan
from wgonnx.runtime.signature import Signature
from wgonnx.runtime.values import Datum, OnDevice
from wgonnx.tensor.dim import TooIntricateError

CACHED_SIGNATURES = 256
SIGNATURES_PER_PAUSE = 4
"""More room for each plan in a chain. With too little, every run would trace all of them anew."""
PLANS_PER_SIGNATURE = 12


class Program:
    """`blame` is the error to raise when shapes do not fit."""

    def __init__(self, machine: Machine, blame: type[WgonnxError]) -> None:
        self.machine, self._blame = machine, blame
        self._weights = Weights()
        self._plans: OrderedDict[Hashable, list[Plan]] = OrderedDict()
        self._longest_chain = 0

    @property
    def plans(self) -> list[Plan]:
        return [plan for plans in self._plans.values() for plan in plans]

    def forget_plans(self) -> list[Plan]:
        """Trace anew from now on. Weights stay on the device while the returned plans are held."""
        plans = self.plans
        self._plans.clear()
        return plans

    def run(
        self, graph: Graph, state: Mapping[str, Datum], kept: tuple[int, ...] | None = None
    ) -> list[Datum]:
        """Record the graph's work. `state` has its inputs, and what it reads from outside.

        `kept` has the positions of the outputs that will stay on the device. It is None for a
        graph whose outputs do not go to the user, such as the body of a loop.
        """
        cursor: Cursor = ((graph, 0),)
        pauses = 0
        while True:
            signature = Signature(state)
            plan, symbols = self._plan(cursor, state, signature, kept)
            results, alive = plan.run(symbols, signature.leaves)
            if plan.pause is None:
                return results
            alive[plan.pause.answer] = plan.pause.action(self, results, alive)
            cursor, state = plan.pause.cursor, alive
            pauses += 1
            self._longest_chain = max(self._longest_chain, pauses)

    def _plan(
        self,
        cursor: Cursor,
        state: Mapping[str, Datum],
        signature: Signature,
        kept: tuple[int, ...] | None,
    ) -> tuple[Plan, tuple[int, ...]]:
        # Keeping changes a plan only if that lets something on the device grow in place.
        if kept and not any(isinstance(leaf, OnDevice) for leaf in signature.leaves):
            kept = ()
        key = cursor, signature.key, kept
        plans = self._plans.setdefault(key, [])
        self._plans.move_to_end(key)
        if len(self._plans) > CACHED_SIGNATURES + SIGNATURES_PER_PAUSE * self._longest_chain:
            self._plans.popitem(last=False)
        for plan in plans:
            if (symbols := plan.bind(signature)) is not None:
                return plan, symbols
        capture = partial(Capture, self.machine, self._weights, signature, self._blame)
        try:
            plan = capture(Guards()).plan(cursor, state, kept)
        except TooIntricateError:
            plan = capture(Guards(pins=True)).plan(cursor, state, kept)
        plans[:] = [plan, *plans[: PLANS_PER_SIGNATURE - 1]]
        symbols = plan.bind(signature)
        assert symbols is not None
        return plan, symbols
