"""Does the host's work between two plans, as `compiler/pauses.py` describes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wgonnx.compiler.pauses import Download, EditSequence, HostCall, Pause, RunLoop
from wgonnx.errors import MisfitError, WgonnxError, catching_bugs
from wgonnx.model import Graph, Node
from wgonnx.runtime.loop import LoopDriver
from wgonnx.runtime.ring import Ring
from wgonnx.runtime.stack import Stack, alike
from wgonnx.runtime.transfers import Transfers
from wgonnx.runtime.values import Bundle, Datum, OnDevice, OnHost, varying


def perform(
    pause: Pause,
    operands: list[Any],
    alive: Mapping[str, Datum],
    transfers: Transfers,
    rings: Mapping[str | int, Ring],
    run: Callable[[Graph, Mapping[str, Datum]], list[Datum]],
) -> list[Datum]:
    """The answer to the question at which a plan has paused."""
    match pause.action, operands:
        case Download(), [first, *others]:
            (array,) = transfers.download([first])
            return [OnHost(array, (None,) * array.ndim), *others]
        case HostCall() as call, _:
            return _call(pause.node, call, transfers.download(operands))
        case RunLoop() as loop, _:
            return LoopDriver(pause.node, run, transfers, rings).drive(loop, operands, alive)
        case EditSequence("item"), [bundle, position]:
            return [bundle.items[varying(position).array.item()]]
        case EditSequence("replaced"), [bundle, span, *new]:
            start, stop = varying(span).array.tolist()
            return [Bundle((*bundle.items[:start], *map(varying, new), *bundle.items[stop:]))]
        case EditSequence("gathered"), [bundle]:
            return [_gathered(bundle.items, Stack(transfers, rings[0], "items"))]
    raise AssertionError(pause)


def _call(node: Node, call: HostCall, arrays: list[Any]) -> list[Datum]:
    try:
        with catching_bugs():
            pairs = zip(call.function(*arrays), call.types, strict=True)
            return [OnHost(np.asarray(array, dtype), labels) for array, (dtype, labels) in pairs]
    except MisfitError as error:
        raise MisfitError(f"{node}: {error}", [node], read_values=True) from None
    except WgonnxError as error:
        raise type(error)(f"{node}: {error}") from error.__cause__


def _gathered(items: Sequence[OnHost | OnDevice], stack: Stack) -> Datum:
    if not items or any(x.form == "halved buffers" or not alike(items[0], x) for x in items):
        return list(items)
    for item in items:
        stack.append(item)
    return stack.result()
