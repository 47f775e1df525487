"""Makes all the trips of a simple loop at once, if none of them depends on another.

skl2onnx, for one, finds the distance to each training row in a trip of its own. The body is traced
once, by its own ops, on a counter with no value. Then each tensor that follows from the counter
gains a first axis for the trips.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from wgonnx.compiler.dry import one_trip
from wgonnx.compiler.trace import Environment
from wgonnx.errors import Detour, MisfitError
from wgonnx.kernels.reduce import reduce, reduction
from wgonnx.tensor import Dim, Tensor, Value, arange, dtypes, switches, views
from wgonnx.tensor.core import OnBehalfOf, postorder
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.joins import Pick
from wgonnx.tensor.leaves import unknown
from wgonnx.tensor.primitives import Call
from wgonnx.tensor.queries import Loop, only_element
from wgonnx.tensor.sequences import is_sequence

MAX_BATCHED_ELEMENTS = 1 << 26
"""This bounds the memory that a loop takes when its trips no longer share their buffers."""


class _Unbatchable(Detour):
    """The loop must make its trips one by one after all."""


class _NoAnswers:
    """A `Resolver` that gives up, since any answer might differ from trip to trip."""

    def __getattr__(self, question: str) -> NoReturn:
        raise _Unbatchable


def all_trips(loop: Loop, scope: dict[str, Value], environment: Environment) -> list[Value] | None:
    """The loop's results, or None if it is not that simple."""
    if not switches.is_on("batching") or not loop.starts or (trips := loop.limit) is None:
        return None
    if not _carries_unchanged(loop) or not 1 < trips <= MAX_BATCHED_ELEMENTS:
        return None
    counter = unknown([], dtypes.INT64)
    with suppress(_Unbatchable, MisfitError):  # A fault is better told in the terms of one trip.
        going, *results = one_trip(loop, counter, dict(scope), environment, _NoAnswers()) or [None]
        rows = results[len(loop.carried) :]
        tensors = [x for x in rows if isinstance(x, Tensor) and not is_sequence(x)]
        if only_element(going) is True and len(tensors) == len(rows):
            return [*loop.carried, *_stacked(tensors, counter, trips)]
    return None


def _carries_unchanged(loop: Loop) -> bool:
    """Judged from the nodes, which spares most loops a trace and its guards."""
    origins: dict[str, str] = {}
    for node in loop.body.nodes:
        if node.op == "Identity" and len(node.inputs) == len(node.outputs) == 1:
            origins[node.outputs[0]] = origins.get(node.inputs[0], node.inputs[0])
    pairs = zip(loop.body.inputs[2:], loop.body.outputs[1:], strict=False)
    return all(origins.get(after.name, after.name) == before.name for before, after in pairs)


def _stacked(rows: Sequence[Tensor], counter: Tensor, trips: Dim) -> list[Tensor]:
    batched = {counter: arange(trips).cast(counter.dtype)}

    def stack_of(x: Tensor) -> Tensor:
        if not dtypes.is_number(x.dtype) or trips * x.size > MAX_BATCHED_ELEMENTS:
            raise _Unbatchable
        return batched[x] if x in batched else x.expand([trips, *x.shape])

    for x in postorder(rows):
        if batched.keys().isdisjoint(x.sources):
            continue
        first, *others = x.sources
        with OnBehalfOf(x.origin):
            if isinstance(x, Map):
                batched[x] = x.rebuilt(list(map(stack_of, x.sources)))
            elif isinstance(x, views.Reshape):
                batched[x] = stack_of(first).reshape([trips, *x.shape])
            elif isinstance(x, views.Strided):
                walks = [(0, 1), *((axis + 1, step) for axis, step in x.walks)]
                batched[x] = views.strided(batched[first], [trips, *x.shape], walks, (0, *x.starts))
            elif isinstance(x, Pick) and first not in batched:
                batched[x] = first.pick(*map(stack_of, others))
            elif isinstance(x, Call) and x.primitive is reduction:
                axes = [axis + 1 for axis in x.options["axes"]]
                batched[x] = reduce(stack_of(first), x.options["function"], axes, keep=True)
            else:
                raise _Unbatchable
    return list(map(stack_of, rows))
