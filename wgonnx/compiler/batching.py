"""Makes all the trips of a simple loop at once, if none of them depends on another.

skl2onnx, for one, finds the distance to each training row in a trip of its own. Here the trip
number becomes a vector, and whatever follows from it gains a first axis for the trips.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from wgonnx.compiler.trace import Tracer, Weights
from wgonnx.errors import WgonnxError
from wgonnx.model import Graph, Node
from wgonnx.ops import registry
from wgonnx.tensor import Dim, Tensor, Value, arange, constant, dtypes

MAX_BATCHED_ELEMENTS = 1 << 26
"""This bounds the memory that a loop takes when its trips no longer share their buffers."""

_ELEMENTWISE = {"Abs", "Add", "Constant", "Div", "Identity", "Mul", "Neg", "Pow", "Sqrt", "Sub"}
_REDUCTIONS = {"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceSumSquare"}
_OPERATORS = {"Gather", *_ELEMENTWISE, *_REDUCTIONS}


class _UnbatchableError(Exception):
    """The loop must make its trips one by one after all."""


def all_trips(
    body: Graph, trips: Dim, carried: Sequence[Value], scope: Mapping[str, Value], weights: Weights
) -> list[Value] | None:
    """The loop's results, or None if it is not that simple."""
    simple = all(not node.domain and node.op in _OPERATORS for node in body.nodes)
    if not simple or not _passes_through(body) or not 1 < trips <= MAX_BATCHED_ELEMENTS:
        return None
    names = [info.name for info in body.inputs]
    values = [arange(trips).cast(dtypes.INT64), constant(True), *carried]
    batcher = _Batcher({**scope, **dict(zip(names, values, strict=True))}, weights, names[0])
    try:
        rows = batcher.run(((body, 0),))[1 + len(carried) :]
    except (_UnbatchableError, WgonnxError):  # A fault is better told in the terms of one trip.
        return None
    if not batcher.batched.issuperset(info.name for info in body.outputs[1 + len(carried) :]):
        return None
    return [*carried, *rows]


def _passes_through(body: Graph) -> bool:
    """Whether the condition and the carried values leave the body as they came."""
    origins: dict[str, str] = {}
    for node in body.nodes:
        if node.op == "Identity" and len(node.inputs) == len(node.outputs) == 1:
            origins[node.outputs[0]] = origins.get(node.inputs[0], node.inputs[0])
    pairs = zip(body.inputs[1:], body.outputs, strict=False)
    return all(origins.get(after.name, after.name) == before.name for before, after in pairs)


class _Batcher(Tracer):
    def __init__(self, scope: dict[str, Value], weights: Weights, trip: str) -> None:
        super().__init__(scope, weights)
        self.batched = {trip}
        """The values that have an axis for the trips."""

    def call(self, node: Node) -> list[Value] | Graph:
        batched = [name in self.batched for name in node.inputs]
        xs = [x for name in node.inputs if isinstance(x := self[name], Tensor)]
        if len(xs) != len(batched):
            raise _UnbatchableError
        if node.op in _REDUCTIONS:
            node, xs = _from_the_end(node, xs, batched), xs[:1]
        elif node.op == "Gather":
            if batched != [False, True] or node.attributes.get("axis", 0) != 0:
                raise _UnbatchableError
        elif any(batched):
            xs = _aligned(xs, batched)
        with self.blaming(node):
            results = registry.call(node, xs)
        if any(batched):
            assert isinstance(results, list)
            if any(isinstance(y, Tensor) and y.size > MAX_BATCHED_ELEMENTS for y in results):
                raise _UnbatchableError
            self.batched.update(node.outputs)
        return results


def _aligned(xs: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
    """Operands that broadcast as they would in one trip, behind the axis of the trips."""
    pairs = list(zip(xs, batched, strict=True))
    rank = max(x.rank + (not is_batched) for x, is_batched in pairs)
    return [
        x.reshape([x.shape[0], *[1] * (rank - x.rank), *x.shape[1:]]) if is_batched else x
        for x, is_batched in pairs
    ]


def _from_the_end(node: Node, xs: Sequence[Tensor], batched: Sequence[bool]) -> Node:
    """The reduction with negative axes, which mean the same with a new axis in front."""
    axes = node.attributes.get("axes", ())
    if len(xs) == 2 and xs[1].constant and xs[1].host is not None:
        axes = xs[1].host.ravel().tolist()
    rank = xs[0].rank - batched[0] if xs else 0
    if not len(axes) or not all(-rank <= axis < rank for axis in axes):
        raise _UnbatchableError
    attributes = {**node.attributes, "axes": tuple(axis % rank - rank for axis in axes)}
    return replace(node, inputs=node.inputs[:1], attributes=attributes)
