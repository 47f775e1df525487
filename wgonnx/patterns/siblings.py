"""Dense layers that read one input, such as Q, K and V, become one wider product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from wgonnx.kernels.matmul import matmul, product
from wgonnx.kernels.quantised import blocked_product
from wgonnx.patterns.algebra import is_map, unbroadcast
from wgonnx.tensor import Primitive, Tensor, concat, dim, full, functions
from wgonnx.tensor.core import ORIGIN, Rewriter, postorder
from wgonnx.tensor.primitives import Call
from wgonnx.tensor.views import is_arrangement


@dataclass(frozen=True)
class Merger:
    """How calls of one primitive on the same first source are joined along their last axis."""

    kind: Callable[[Call], Hashable | None]
    """Equal for calls that can be joined; None for one that cannot."""
    join: Callable[[Sequence[Call]], Tensor]


def _dense_kind(call: Call) -> Hashable | None:
    weights = call.sources[1]
    stored = weights.rank == 2 and weights.constant and is_arrangement(weights)
    return weights.dtype if stored and dim.multiple_of(weights.shape[1], 4) else None


def _join_dense(calls: Sequence[Call]) -> Tensor:
    return matmul(calls[0].sources[0], concat([call.sources[1] for call in calls], 1))


def _blocked_kind(call: Call) -> Hashable | None:
    parts = tuple((x.dtype, x.shape[1]) for x in call.sources[1:])
    return (call.details, parts) if dim.multiple_of(call.shape[-1], 4) else None


def _join_blocked(calls: Sequence[Call]) -> Tensor:
    first = calls[0]
    parts = [concat(xs, 0) for xs in zip(*(call.sources[1:] for call in calls), strict=True)]
    shape = [*first.shape[:-1], parts[0].shape[0]]
    return blocked_product(shape, first.dtype, first.sources[0], *parts, **first.options)


MERGERS: dict[Primitive, Merger] = {
    product: Merger(_dense_kind, _join_dense),
    blocked_product: Merger(_blocked_kind, _join_blocked),
}


def merge_siblings(outputs: Sequence[Tensor]) -> list[Tensor]:
    readers: dict[Tensor, list[Tensor | None]] = defaultdict(list, {x: [None] for x in outputs})
    families: dict[Hashable, list[Call]] = defaultdict(list)
    for x in postorder(outputs):
        for source in x.sources:
            readers[source].append(x)
        merger = MERGERS.get(x.primitive) if isinstance(x, Call) else None
        if isinstance(x, Call) and merger and (kind := merger.kind(x)) is not None:
            families[x.primitive, x.sources[0], kind].append(x)
    replacements: dict[Tensor, Tensor] = {}
    for calls in families.values():
        if len(calls) > 1:
            replacements.update(_merged(calls, readers))
    return Rewriter(lambda x: x, replacements)(outputs) if replacements else list(outputs)


def _merged(calls: list[Call], readers: dict[Tensor, list[Tensor | None]]) -> dict[Tensor, Tensor]:
    """A slice of the joint product for each call or, where it has a bias, for the sum."""
    ends, biases = zip(*(_with_bias(call, readers[call]) for call in calls), strict=True)
    token = ORIGIN.set(tuple(dict.fromkeys(name for x in (*calls, *ends) for name in x.origin)))
    try:
        joint = MERGERS[calls[0].primitive].join(calls)
        if list(ends) != calls:
            joint = joint + concat(biases, 0)
    finally:
        ORIGIN.reset(token)
    return dict(zip(ends, joint.split(-1, [end.shape[-1] for end in ends]), strict=True))


def _with_bias(call: Call, readers: list[Tensor | None]) -> tuple[Tensor, Tensor]:
    width, reader = call.shape[-1], readers[0]
    if len(readers) == 1 and reader is not None and is_map(reader, functions.add):
        first, second = reader.sources
        bias = unbroadcast(second if first is call else first)
        if bias.constant and bias.rank and bias.size == bias.shape[-1] == width:
            return reader, bias.flatten()
    return call, full([width], 0, call.dtype)
