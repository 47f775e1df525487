"""The sequences of loops: how a trace reaches into a `Bundle`, whose items it does not see.

Each access ends a plan, but none waits for the GPU, since only references to buffers move.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from wgonnx.runtime.plan import Action, Runner
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.stack import Stack, alike
from wgonnx.runtime.values import Bundle, Datum, Fixed, OnDevice, OnHost, varying
from wgonnx.tensor import Dim, Tensor, Value, dtypes, sizes
from wgonnx.tensor.sequences import HeldSequence


class TracedBundle(HeldSequence):
    """`ask` ends the plan with an action, and returns that action's results in the next one."""

    def __init__(
        self, shape: Iterable[Dim], number: int, ask: Callable[[Action, list[Value]], list[Any]]
    ) -> None:
        super().__init__(shape, dtypes.SEQUENCE, number)
        self._ask = ask

    def item(self, position: Dim) -> Tensor:
        item: Tensor = self._ask(_item, [self, sizes(position)])[0]
        return item

    def replaced(self, start: Dim, stop: Dim, items: list[Tensor]) -> HeldSequence:
        sequence: HeldSequence = self._ask(_replaced, [self, sizes([start, stop]), *items])[0]
        return sequence

    def gathered(self) -> Tensor | list[Tensor]:
        items: Tensor | list[Tensor] = self._ask(partial(_gathered, []), [self])[0]
        return items


def bundled(datum: Datum) -> Datum:
    """A list of tensors as a bundle. Anything else stays as it is."""
    if not isinstance(datum, list):
        return datum
    items = [varying(item) if isinstance(item, Fixed) else item for item in datum]
    tensors = tuple(item for item in items if isinstance(item, OnHost | OnDevice))
    return Bundle(tensors) if len(tensors) == len(items) else datum


def _item(runner: Runner, arguments: list[Any], _: object) -> list[Datum]:
    bundle, position = arguments
    return [bundle.items[varying(position).array.item()]]


def _replaced(runner: Runner, arguments: list[Any], _: object) -> list[Datum]:
    bundle, span, *items = arguments
    start, stop = varying(span).array.tolist()
    return [Bundle(bundle.items[:start] + tuple(map(varying, items)) + bundle.items[stop:])]


def _gathered(rings: list[Ring], runner: Runner, arguments: list[Any], _: object) -> list[Datum]:
    """`rings` is where the plan keeps the buffers of this action between runs."""
    items = arguments[0].items
    halved = any(isinstance(item, OnDevice) and item.lease.halved for item in items)
    if halved or not items or not all(alike(items[0], item) for item in items):
        return [list(items)]
    if not rings:
        rings.append(Ring(runner.machine))
    stack = Stack(runner.machine, rings[0], "items")
    for item in items:
        stack.append(item)
    return [stack.result()]
