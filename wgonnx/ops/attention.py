"""Attention and rotary embedding, as the ONNX standard has them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from wgonnx.errors import require, require_fit
from wgonnx.kernels.attention import attention, for_each_head
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.rows import softmax
from wgonnx.model import MAX_ELEMENTS
from wgonnx.ops.checks import in_range, require_rank
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Operand,
    Tensor,
    arange,
    concat,
    coordinates,
    dtypes,
    full,
    functions,
    maths,
    where,
)
from wgonnx.text import shape_text


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, positions, heads * size] as [batch, heads, positions, size]."""
    require_rank(x, "a query, key or value with its heads side by side", 3)
    require(heads > 0, "three-dimensional inputs need the number of heads")
    require_fit(x.shape[-1] % heads == 0, f"{x.shape[-1]} features do not form {heads} heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).swap(1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, positions, size = x.shape
    return x.swap(1, 2).reshape([batch, positions, heads * size])


def scale_scores(scores: Tensor, scale: float | None, q: Tensor) -> Tensor:
    """Widened. The scale is one over the root of the head size unless it is given."""
    wide = scores.widened()
    if scale is None:
        return wide / functions.sqrt(full([], q.shape[-1], wide.dtype))
    return wide * scale


def cap_scores(scores: Tensor, softcap: float) -> Tensor:
    return maths.tanh(scores / softcap) * softcap if softcap > 0 else scores


@dataclass(frozen=True)
class _Masks:
    """Which keys a query may see. `offset` is the position of the first query among the keys."""

    given: Tensor | None
    offset: Operand
    lengths: Tensor | None
    left: int
    right: int

    def apply(self, scores: Tensor) -> Tensor:
        _, _, query, key = coordinates(scores.shape)
        allowed = [] if self.lengths is None else [key < self.lengths]
        if self.left >= 0:
            allowed.append(query + self.offset - key <= min(self.left, MAX_ELEMENTS))
        if self.right >= 0:
            allowed.append(key - query - self.offset <= min(self.right, MAX_ELEMENTS))
        if (given := self.given) is not None:
            is_bool = given.dtype == dtypes.BOOL
            given = given if is_bool else given.cast(scores.dtype)
            given = given.pad_to(-1, scores.shape[-1], False if is_bool else -math.inf)
            if is_bool:
                allowed.append(given.expand(scores.shape))
            else:
                scores = scores + given.expand(scores.shape)
        for condition in allowed:
            scores = where(condition, scores, -math.inf)
        return scores


@op
def Attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    """Limits: `softmax_precision` is ignored: the softmax is in float32, unless Q is float64."""
    flat = q.rank == 3
    require(q.rank == k.rank == v.rank in (3, 4), "Q, K and V must all have rank 3, or rank 4")
    require((past_key is None) == (past_value is None), "past_key and past_value come together")
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    if flat:
        q, k, v = split_heads(q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    offset: Dim | Tensor = 0
    lengths = None
    if past_key is not None and past_value is not None:
        k, v, offset = concat([past_key, k], 2), concat([past_value, v], 2), past_key.shape[2]
    elif nonpad_kv_seqlen is not None:
        lengths = nonpad_kv_seqlen.cast(dtypes.INT32).reshape([nonpad_kv_seqlen.size, 1, 1, 1])
        offset = lengths - q.shape[2]
    right = 0 if is_causal else right_window_size
    masks = _Masks(attn_mask, offset, lengths, left_window_size, right)

    def stages(raw: Tensor) -> list[Tensor]:
        """The scores when scaled, when capped and when masked."""
        scaled = scale_scores(raw, scale, q)
        capped = cap_scores(scaled, softcap)
        return [scaled, capped, masks.apply(capped)]

    y = attention(q, k, v, lambda raw: stages(raw)[-1], zero_if_masked=True).cast(q.dtype)
    results = (join_heads(y) if flat else y, k, v)
    if outputs < 4:
        return results
    shown = stages(matmul(q, for_each_head(k, q).swap(2, 3)))
    weights = softmax(shown[-1], [-1])
    shown.append(where(maths.is_nan(weights), 0, weights))
    return *results, shown[qk_matmul_output_mode].cast(q.dtype)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    """Turn pairs of the last axis by angles that broadcast against it. Any rest stays as it is."""
    *lead, size = x.shape
    half = cos.shape[-1]
    require_fit(2 * half <= size, f"{half} angles are too many for heads of size {size}")
    axis = -1 if interleaved else -2
    pairs = x.slice(-1, 0, 2 * half).reshape([*lead, *([half, 2] if interleaved else [2, half])])
    signs = arange(2).append_axes(0 if interleaved else 1).cast(x.dtype) * 2 - 1
    turned = pairs * cos.unsqueeze(axis) + pairs.flip(axis) * signs * sin.unsqueeze(axis)
    return concat([turned.reshape([*lead, 2 * half]), x.slice(-1, 2 * half, size - 2 * half)], -1)


@op
def RotaryEmbedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    require(x.rank in (3, 4), f"the input must have rank 3 or 4, not shape {shape_text(x.shape)}")
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    angles = []
    for table in (cos_cache, sin_cache):
        require(table.rank >= 2, f"a cache has the shape {shape_text(table.shape)}")
        require_fit(table.shape[-1] >= half, f"the caches need {half} angles for each position")
        if position_ids is not None:
            table = table.take(0, in_range(position_ids, table.shape[0]))
        angles.append(table.slice(-1, 0, half).unsqueeze(1))
    y = _rotated(heads, *angles, interleaved=bool(interleaved))
    return join_heads(y) if x.rank == 3 else y
