"""Attention in one kernel, whose memory grows linearly with the sequence.

Whatever a model does to its scores before the softmax (scales, masks, biases, caps) is
elementwise, and is fused into the kernel as a function of one score.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from wgonnx.errors import require, require_fit
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.rows import softmax
from wgonnx.tensor import (
    Dim,
    Out,
    Primitive,
    Target,
    Tensor,
    broadcast_shapes,
    dim,
    dtypes,
    full,
    launch,
    maths,
    where,
)
from wgonnx.tensor.joins import require_same_type
from wgonnx.tensor.leaves import Hole

MAX_HEAD_SIZE = 256
"""The kernel holds a query and its sum in registers. Larger heads are computed step by step."""
MAX_KEYS_PER_LANE = 8192
"""Old lavapipe's budget of loop passes allows no more, and nor does speed if queries are few."""
MANY_QUERIES = 256
"""So many fill a GPU with a lane for each, however long the keys. Not measured on a real one."""
STAGING_BYTES = 12 << 10
"""Workgroup memory for keys and values, out of the 16 KiB that WebGPU guarantees."""


@dataclass(frozen=True)
class Variant:
    lanes: int
    queries: int = 1
    """For each lane."""
    staged: int = 0
    """How many keys and values at a time pass through workgroup memory."""
    split_keys: bool = False


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    adjust: Callable[[Tensor], Tensor] = lambda scores: scores,
    *,
    zero_if_masked: bool = False,
) -> Tensor:
    """`softmax(adjust(q @ k.T)) @ v` for [..., heads, positions, size] tensors.

    `k` and `v` may have fewer heads than `q`, each serving a group of neighbouring ones. `adjust`
    must be elementwise. A row whose scores are all minus infinity gives NaN, or else zero.
    """
    require_same_type([q, k])
    are_floats = dtypes.is_float(q.dtype) and dtypes.is_float(v.dtype)
    require(are_floats and min(q.rank, k.rank, v.rank) >= 2, "it takes float matrices")
    k, v = for_each_head(k, q), for_each_head(v, q)
    shapes = f"{dim.show(q.shape)}, keys {dim.show(k.shape)} and values {dim.show(v.shape)}"
    fits = q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2]
    require_fit(fits, f"queries {shapes} do not fit")
    stacks = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    shape = (*stacks, q.shape[-2], k.shape[-2])
    if not can_fuse(q, v):
        weights = softmax(adjust(matmul(q, k.swap(-1, -2))), [-1]).cast(v.dtype)
        return matmul(where(maths.is_nan(weights), 0, weights) if zero_if_masked else weights, v)
    scores = adjust(Hole(shape, q.dtype))
    require_fit(scores.shape == shape, f"the mask does not fit scores of shape {dim.show(shape)}")
    q, k, v = (x.expand([*stacks, *x.shape[-2:]]) for x in (q, k, v))
    return fused(
        [*shape[:-1], v.shape[-1]], v.dtype, q, k, v, scores, zero_if_masked=zero_if_masked
    )


def can_fuse(q: Tensor, v: Tensor) -> bool:
    return all(isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= MAX_HEAD_SIZE for x in (q, v))


def for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, repeated so that each head of `q` has its own. This is only a view."""
    if min(x.rank, q.rank) < 3 or q.shape[-3] == 1 or x.shape[-3] in (1, q.shape[-3]):
        return x
    groups, heads = x.shape[-3], q.shape[-3]
    require_fit(heads % groups == 0, f"{heads} query heads do not form {groups} groups")
    return x.repeat(-3, heads // groups)


@Primitive
def fused(
    target: Target, q: Tensor, k: Tensor, v: Tensor, scores: Tensor, *, zero_if_masked: bool
) -> Tensor:
    shape = (*q.shape[:-1], v.shape[-1])
    if k.shape[-2] == 0:
        return full(shape, 0, v.dtype)
    stacks, heads = dim.product(q.shape[:-3]), dim.product(q.shape[-3:-2])
    q, k, v, scores = (x.reshape([stacks, heads, *x.shape[-2:]]) for x in (q, k, v, scores))
    rows, length = scores.shape[-2:]
    key_quads, value_quads = (int(dim.ceil_div(x.shape[-1], 4)) for x in (k, v))
    choices = _variants(target, rows, length, key_quads + value_quads)
    variant = target.choose("attention", [*scores.shape, 4 * key_quads], choices)
    blocks = rows if variant.split_keys else dim.ceil_div(rows, variant.lanes * variant.queries)
    y = launch(
        "attention.wgsl",
        workgroups=stacks * heads * blocks,
        lanes=variant.lanes,
        reread=["k", "v"],
        work=scores.size * 4 * (key_quads + value_quads),
        q=q,
        k=k,
        v=v,
        scores=scores,
        # Models join the heads next, so they are written side by side.
        y=Out([stacks, rows, heads, v.shape[-1]], v.dtype),
        variant=variant,
        heads=heads,
        rows=rows,
        blocks=blocks,
        length=length,
        key_quads=key_quads,
        value_quads=value_quads,
        zero_if_masked=zero_if_masked,
    )
    return y.swap(1, 2).reshape(shape)


def _variants(target: Target, rows: Dim, length: Dim, quads: int) -> list[Variant]:
    staged = min(32, STAGING_BYTES // (16 * quads))
    by_keys = [Variant(lanes, split_keys=True) for lanes in (64, 8, 128)]
    by_queries = [Variant(64, staged=staged), Variant(32, staged=staged), Variant(64)]
    by_queries += [Variant(8), Variant(8, queries=2)]
    if length > MAX_KEYS_PER_LANE and (target.caps_loops or rows < MANY_QUERIES):
        return [variant for variant in by_keys if variant.lanes >= 64]
    on_cpu = target.family == "cpu"
    if isinstance(rows, int) and rows <= 4:
        best = Variant(8 if on_cpu else 64, split_keys=True)
    else:
        best = Variant(8, queries=2) if on_cpu else Variant(64, staged=staged)
    return list(dict.fromkeys([best, *by_queries, *by_keys]))
