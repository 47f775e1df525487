"""MultiHeadAttention, its form for one token, and RotaryEmbedding, in ONNX Runtime's own forms."""

from __future__ import annotations

import math

from wgonnx.errors import require, require_fit
from wgonnx.kernels.attention import attention
from wgonnx.kernels.matmul import matmul
from wgonnx.ops.attention import RotaryEmbedding, join_heads, scale_scores, split_heads
from wgonnx.ops.attributes import Size
from wgonnx.ops.checks import in_range, require_rank
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.refusals import refuse_features
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, arange, concat, coordinates, dtypes, where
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
    past_sequence_length: Size | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    outputs: int = 3,
) -> tuple[Tensor, ...]:
    """Host: `past_sequence_length`."""
    q, k, v = _unpacked_heads(query, key, value, num_heads)
    if bias is not None:
        parts = sections(bias.flatten(), [num_heads * x.shape[3] for x in (q, k, v)])
        q_bias, k_bias, v_bias = (part.reshape([num_heads, 1, -1]) for part in parts)
        q += q_bias
        if key is None or key.rank != 4:  # Keys that come head by head have their bias already.
            k, v = k + k_bias, v + v_bias
    require((past_key is None) == (past_value is None), "past_key and past_value come together")
    past: Dim = 0
    present = k, v
    if past_key is not None and past_value is not None:
        require_rank(past_key, "past_key", 4)
        past = past_key.shape[2] if past_sequence_length is None else past_sequence_length
        length = past + k.shape[2]
        present = (
            continued(past_key, k, past_sequence_length),
            continued(past_value, v, past_sequence_length),
        )
        k, v = (x.slice(2, 0, length) for x in present)
        if cache_indirection is not None:
            k, v = (_along_beams(x, cache_indirection, past) for x in (k, v))

    def adjust(raw: Tensor, hidden: float = -math.inf) -> Tensor:
        scores = scale_scores(raw, scale or None, q)
        if attention_bias is not None:
            scores += attention_bias.cast(FLOAT32).expand(scores.shape)
        if key_padding_mask is not None:
            scores = where(_unpadded(key_padding_mask, scores), scores, scores + mask_filter_value)
        if unidirectional and q.shape[2] > 1:
            _, _, row, column = coordinates(scores.shape)
            scores = where(column <= row + past, scores, hidden)
        return scores

    results = join_heads(attention(q, k, v, adjust)), *present
    if outputs < 4:
        return results
    lowest = dtypes.limits(q.dtype)[0]
    return *results, adjust(matmul(q, k.swap(2, 3)), lowest).cast(q.dtype)


@op(domain=DOMAIN)
def DecoderMaskedMultiHeadAttention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask_index: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Size | None = None,
    beam_width: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    output_qk: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    """Limits: `past_key` is laid out like `past_value`, as on ONNX Runtime's CPU provider. The
    shape of `cache_indirection` gives the number of beams.

    Host: `past_sequence_length`.
    """
    require_rank(query, "the query", 3)
    if key is None and value is None:
        query, key, value = sections(query, [query.shape[2] // 3] * 3)
    is_fixed = past_present_share_buffer and past_key is not None
    fault = "past_present_share_buffer needs past_sequence_length"
    require(not is_fixed or past_sequence_length is not None, fault)
    return MultiHeadAttention(
        query,
        key,
        value,
        bias,
        mask_index,
        attention_bias,
        past_key,
        past_value,
        past_sequence_length if is_fixed else None,
        cache_indirection,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        outputs=outputs,
    )


def continued(cache: Tensor, new: Tensor, filled: Dim | None) -> Tensor:
    """A cache [..., positions, size] that grows, or a fixed one of which so much is `filled`."""
    require(cache.rank == new.rank, f"the past has the shape {shape_text(cache.shape)}")
    if cache.shape[-1] == new.shape[-1]:  # Files may leave it open, but kernels need to know it.
        cache = cache.reshape([*cache.shape[:-1], new.shape[-1]])
    if filled is None:
        return concat([cache, new], -2)
    room, end = cache.shape[-2], filled + new.shape[-2]
    fault = f"past_sequence_length is {filled}, which leaves no room in a cache of {room} positions"
    require_fit(filled >= 0, f"past_sequence_length is {filled}")
    require_fit(end <= room, fault)
    return concat([cache.slice(-2, 0, filled), new, cache.slice(-2, end, room - end)], -2)


def _along_beams(x: Tensor, origins: Tensor, past: Dim) -> Tensor:
    """Each beam's own history: `origins` says which beam of its batch wrote each past position."""
    require_rank(origins, "cache_indirection", 3)
    batch, beams, room = origins.shape
    fits = batch * beams == x.shape[0] and room >= past
    require_fit(
        fits, f"cache_indirection of shape {shape_text(origins.shape)} does not fit the past"
    )
    if beams == 1 or past == 0:
        return x
    row, head, place, feature = coordinates(x.shape)
    writers = in_range(origins.slice(2, 0, past), beams) + arange(batch).append_axes(2) * beams
    writers = writers.reshape([x.shape[0], 1, past, 1]).pad_to(2, x.shape[2])
    return x.pick(where(place < past, writers, row), head, place, feature)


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


def sections(x: Tensor, sizes: list[Dim]) -> list[Tensor]:
    """The parts of the last axis that belong to Q, K and V."""
    fits = len(sizes) == 3 and sum(sizes) == x.shape[-1]
    require_fit(fits, f"{x.shape[-1]} features are not Q, K and V of sizes {shape_text(sizes)}")
    return x.split(-1, sizes)
