"""Attention, MultiHeadAttention and RotaryEmbedding, in ONNX Runtime's own forms."""

from __future__ import annotations

import math

from wgonnx.errors import require, require_fit
from wgonnx.kernels.attention import attention
from wgonnx.kernels.matmul import matmul
from wgonnx.ops.attention import RotaryEmbedding, join_heads, scale_scores, split_heads
from wgonnx.ops.attributes import Ints
from wgonnx.ops.checks import require_rank
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.refusals import refuse_features
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, arange, concat, coordinates, stack, where
from wgonnx.tensor.dtypes import FLOAT32, INT32
from wgonnx.text import shape_text


@op(name="RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """Limits: `scale` must be 1."""
    require(x.rank in (3, 4), f"the input must have rank 3 or 4, not shape {shape_text(x.shape)}")
    refuse_features(scale=scale != 1)
    require_rank(cos_cache, "cos_cache", 2)
    require_fit(cos_cache.shape[-1] > 0, "cos_cache has no angles")
    if position_ids.rank < 2:
        position_ids = position_ids.reshape([1, 1]) + arange(x.shape[-2]).cast(position_ids.dtype)
    if x.rank == 3 and not num_heads:
        num_heads = int(x.shape[2] // (2 * cos_cache.shape[-1]))
    return RotaryEmbedding(
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


@op(domain=DOMAIN)
def MultiHeadAttention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, ...]:
    """Limits: no `past_sequence_length`, `cache_indirection` or `qk`."""
    q, k, v = _unpacked_heads(query, key, value, num_heads)
    if bias is not None:
        parts = _sections(bias.flatten(), [num_heads * x.shape[3] for x in (q, k, v)])
        q_bias, k_bias, v_bias = (part.reshape([num_heads, 1, -1]) for part in parts)
        q += q_bias
        if key is None or key.rank != 4:  # Keys that come head by head have their bias already.
            k, v = k + k_bias, v + v_bias
    past: Dim = 0
    if past_key is not None and past_value is not None:
        k, v, past = concat([past_key, k], 2), concat([past_value, v], 2), past_key.shape[2]

    def adjust(raw: Tensor) -> Tensor:
        scores = scale_scores(raw, scale or None, q)
        if attention_bias is not None:
            scores += attention_bias.cast(FLOAT32).expand(scores.shape)
        if key_padding_mask is not None:
            scores = where(_unpadded(key_padding_mask, scores), scores, scores + mask_filter_value)
        if unidirectional and q.shape[2] > 1:
            _, _, row, column = coordinates(scores.shape)
            scores = where(column <= row + past, scores, -math.inf)
        return scores

    return join_heads(attention(q, k, v, adjust)), k, v


def _unpacked_heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int
) -> list[Tensor]:
    """Q, K and V as [batch, heads, positions, size], from any of the forms that they come in."""
    if key is None:
        require(query.rank == 5 and query.shape[3] == 3, "a query alone must hold Q, K and V")
        return [query.at(3, n).swap(1, 2) for n in range(3)]
    require(query.rank == 3, f"the query must have rank 3, not shape {shape_text(query.shape)}")
    if value is None:
        require(key.rank == 5 and key.shape[3] == 2, "a key with no value must hold K and V")
        return [split_heads(query, heads), *(key.at(3, n).swap(1, 2) for n in range(2))]
    return [x if x.rank == 4 else split_heads(x, heads) for x in (query, key, value)]


def _unpadded(mask: Tensor, scores: Tensor) -> Tensor:
    """Which scores count. A mask has a flag for each key, or else ends and then maybe starts."""
    batch, _, rows, length = scores.shape
    require(mask.rank in (1, 2, 3), f"a mask of shape {shape_text(mask.shape)} is not supported")
    if mask.rank > 1:
        flags = mask.unsqueeze(1) if mask.rank == 2 else mask
        return (flags > 0).expand([batch, rows, length]).unsqueeze(1)
    require_fit(mask.size in (batch, 2 * batch, 3 * batch + 2), "the mask does not fit the batch")
    bounds, key = mask.cast(INT32).reshape([mask.size, 1, 1, 1]), arange(length)
    inside = key < bounds.slice(0, 0, batch)
    return inside & (key >= bounds.slice(0, batch, batch)) if mask.size == 2 * batch else inside


@op(name="Attention", domain=DOMAIN)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    """Limits: no `do_rotary`, `past_present_share_buffer` or 4-D mask."""
    refuse_features(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    query, key, value = _sections(projected, [*qkv_hidden_sizes] or [weights.shape[-1] // 3] * 3)
    y, k, v = MultiHeadAttention(
        query,
        key,
        value,
        key_padding_mask=mask_index,
        attention_bias=attention_bias,
        past_key=None if past is None else past.at(0, 0),
        past_value=None if past is None else past.at(0, 1),
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
    )
    if outputs == 1:
        return (y,)
    if past is None:
        return y, stack([k, v], 0)
    # Spelt as a continuation of `past`, so that a kept one grows in place.
    new = stack([split_heads(part, num_heads) for part in (key, value)], 0)
    return y, concat([past, new], 3)


def _sections(x: Tensor, sizes: list[Dim]) -> list[Tensor]:
    """The parts of the last axis that belong to Q, K and V."""
    fits = len(sizes) == 3 and sum(sizes) == x.shape[-1]
    require_fit(fits, f"{x.shape[-1]} features are not Q, K and V of sizes {shape_text(sizes)}")
    return x.split(-1, sizes)
