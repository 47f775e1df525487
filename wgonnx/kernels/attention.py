"""Attention that never stores its scores, so that its memory grows linearly with the sequence.

Whatever a model does to its scores before the softmax (scales, masks, biases, caps) is
elementwise, and is fused into the kernel as a function of one score.
"""

from __future__ import annotations

from collections.abc import Callable

from wgonnx.errors import require, require_fit
from wgonnx.kernels.attention_variants import Tiled, pieces_of, variants
from wgonnx.kernels.layout import unrepeated
from wgonnx.kernels.masks import MIN_KEYS, reach_of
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
from wgonnx.tensor.dtypes import FLOAT32, DType
from wgonnx.tensor.joins import require_same_type
from wgonnx.tensor.leaves import Hole
from wgonnx.text import shape_text

MAX_HEAD_SIZE = 256
"""The kernels hold a row's sum in registers. Larger heads are computed step by step."""
MAX_GROUP = 128
"""The most query heads that read their key head together."""


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    adjust: Callable[[Tensor], Tensor] = lambda scores: scores,
    *,
    zero_if_masked: bool = False,
    widens: bool = False,
) -> Tensor:
    """`softmax(adjust(q @ k.T)) @ v` for [..., heads, positions, size] tensors.

    `k` and `v` may have fewer heads than `q`, each serving a group of neighbouring ones. `adjust`
    must be elementwise. A row whose scores are all minus infinity gives NaN, or else zero.
    If it `widens`, `k` and `v` are cast to the type of `q` as they are read, and need no copy.
    """
    require_same_type([q] if widens else [q, k])
    dtype = q.dtype if widens else v.dtype
    are_floats = dtypes.is_float(q.dtype) and dtypes.is_float(dtype)
    require(are_floats and min(q.rank, k.rank, v.rank) >= 2, "it takes float matrices")
    k, v = for_each_head(k, q), for_each_head(v, q)
    shapes = f"{shape_text(q.shape)}, keys {shape_text(k.shape)} and values {shape_text(v.shape)}"
    fits = q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2]
    require_fit(fits, f"queries {shapes} do not fit")
    stacks = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    shape = (*stacks, q.shape[-2], k.shape[-2])
    if not can_fuse(q, v):
        k, v = k.cast(q.dtype), v.cast(dtype)
        weights = softmax(adjust(matmul(q, k.swap(-1, -2))), [-1]).cast(v.dtype)
        return matmul(where(maths.is_nan(weights), 0, weights) if zero_if_masked else weights, v)
    scores = adjust(Hole(shape, q.dtype))
    require_fit(scores.shape == shape, f"the mask does not fit scores of shape {shape_text(shape)}")
    q, k, v = (x.expand([*stacks, *x.shape[-2:]]) for x in (q, k, v))
    return fused(
        [*shape[:-1], v.shape[-1]],
        dtype,
        q,
        k,
        v,
        scores,
        result=dtype,
        zero_if_masked=zero_if_masked,
    )


def can_fuse(q: Tensor, v: Tensor) -> bool:
    if dtypes.FLOAT64 in (q.dtype, v.dtype):
        return False
    return all(isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= MAX_HEAD_SIZE for x in (q, v))


def for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, repeated so that each head of `q` has its own. This is only a view."""
    if min(x.rank, q.rank) < 3 or q.shape[-3] == 1 or x.shape[-3] in (1, q.shape[-3]):
        return x
    groups, heads = x.shape[-3], q.shape[-3]
    fits = groups > 0 and heads % groups == 0
    require_fit(fits, f"{heads} query heads do not form {groups} groups")
    return x.repeat(-3, heads // groups)


@Primitive
def fused(
    target: Target,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scores: Tensor,
    *,
    result: DType,
    zero_if_masked: bool,
) -> Tensor:
    shape = (*q.shape[:-1], v.shape[-1])
    if k.shape[-2] == 0:
        return full(shape, 0, result)
    stacks, heads = dim.product(q.shape[:-3]), dim.product(q.shape[-3:-2])
    q, k, v, scores = (x.reshape([stacks, heads, *x.shape[-2:]]) for x in (q, k, v, scores))
    queries, length = scores.shape[-2:]
    group = _group_size(k, v)
    key_heads, rows = heads // group, queries * group
    key_quads, value_quads = (int(dim.ceil_div(x.shape[-1], 4)) for x in (k, v))
    choices = variants(target, stacks * key_heads, rows, length, key_quads, value_quads)
    variant = target.choose("attention", [*scores.shape, 4 * key_quads], choices)
    blocks = dim.ceil_div(rows, variant.rows)
    piece_length, most = pieces_of(target, variant, stacks * key_heads * blocks, length)
    pieces = 1 if most is None else dim.ceil_div(length, piece_length)
    key_quads = dim.ceil_div(key_quads, variant.granule) * variant.granule
    reach = reach_of(scores)
    reread = [
        name for name, x, read_as in (("k", k, q.dtype), ("v", v, result)) if x.dtype == read_as
    ]
    # Models join the heads next, so they are written side by side.
    y = Out([stacks, queries, heads, v.shape[-1]], result)
    sums = launch(
        variant.template,
        workgroups=stacks * key_heads * blocks * pieces,
        lanes=variant.lanes,
        reread=[*reread, "q"] if isinstance(variant, Tiled) else reread,
        unbaked=["one"] if isinstance(variant, Tiled) and variant.rolled else [],
        work=scores.size * 4 * (key_quads + value_quads),
        in_range=True,
        q=q.pad_to(-1, 4 * key_quads),
        k=k.slice(1, 0, key_heads, group).pad_to(-1, 4 * key_quads).cast(q.dtype),
        v=v.slice(1, 0, key_heads, group).cast(result),
        scores=scores,
        reach=reach,
        y=y if most is None else Out([*y.shape[:3], most, 4 * value_quads + 4], FLOAT32),
        variant=variant,
        element=FLOAT32,
        arithmetic="plain",
        one=1,  # As a uniform, it keeps loops rolled.
        group=group,
        key_heads=key_heads,
        rows=rows,
        blocks=blocks,
        length=length,
        pieces=pieces,
        piece_length=piece_length,
        key_quads=key_quads,
        value_quads=value_quads,
        skips_from=None if reach is None else MIN_KEYS,
        merged_later=most is not None,
        zero_if_masked=zero_if_masked,
    )
    if most is not None:
        sums = _merged(sums, pieces, y, zero_if_masked=zero_if_masked)
    return sums.swap(1, 2).reshape(shape)


def _group_size(k: Tensor, v: Tensor) -> int:
    """How many neighbouring heads are seen to have the same keys and values."""
    heads = k.shape[1]

    def repeats(x: Tensor, size: int) -> bool:
        grouped = x.reshape([x.shape[0], heads // size, size, *x.shape[2:]])
        return dim.same(unrepeated(grouped).shape[2], 1)

    sizes = range(min(heads, MAX_GROUP), 1, -1) if isinstance(heads, int) else ()
    return next((n for n in sizes if heads % n == 0 and repeats(k, n) and repeats(v, n)), 1)


def _merged(parts: Tensor, pieces: Dim, y: Out, *, zero_if_masked: bool) -> Tensor:
    rows, quads = dim.product(y.shape[:-1]), int(parts.shape[-1]) // 4 - 1
    across = 1 << (quads - 1).bit_length()
    return launch(
        "attention/merge.wgsl",
        workgroups=rows,
        lanes=min(16 * across, 256),
        in_range=True,
        x=parts.reshape([rows, *parts.shape[-2:]]),
        y=Out([rows, y.shape[-1]], y.dtype),
        pieces=pieces,
        value_quads=quads,
        across=across,
        zero_if_masked=zero_if_masked,
    ).reshape(y.shape)
