"""The attention operators that ONNX Runtime's optimiser and model builder write."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from wgonnx.errors import ModelError, UnsupportedError, require, require_fit
from wgonnx.kernels.attention import attention
from wgonnx.kernels.matmul import matmul
from wgonnx.ops.attention import RotaryEmbedding, cap_scores, join_heads, scale_scores, split_heads
from wgonnx.ops.normalisation import RMSNormalization
from wgonnx.ops.registry import Ints, Size, op
from wgonnx.tensor import (
    Dim,
    Operand,
    Tensor,
    arange,
    checked,
    concat,
    coordinates,
    dim,
    full,
    functions,
    stack,
    where,
)
from wgonnx.tensor.dtypes import FLOAT32, INT32
from wgonnx.tensor.leaves import Input
from wgonnx.tensor.queries import dims_of

MICROSOFT = "com.microsoft"


@op(name="RotaryEmbedding", domain=MICROSOFT)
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
    require(x.rank in (3, 4), f"the input must have rank 3 or 4, not shape {dim.show(x.shape)}")
    _refuse(scale=scale != 1)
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


@op(domain=MICROSOFT)
def GroupQueryAttention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Size,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
) -> tuple[Tensor, ...]:
    """Limits: no quantised cache, `sliding_window_cache`, `query_seqlens` or `qk_output`. After
    the prompt, a batch of one whose `seqlens_k` is computed by the model must not be padded.
    """
    _refuse(k_scale=k_scale is not None, v_scale=v_scale is not None, qk_output=qk_output)
    q, k, v = _grouped_heads(query, key, value, num_heads, kv_num_heads)
    if q_norm_weight is not None and k_norm_weight is not None:
        q = RMSNormalization(q, q_norm_weight, epsilon=qk_norm_epsilon)
        k = RMSNormalization(k, k_norm_weight, epsilon=qk_norm_epsilon)
    cache = _Cache(q, past_key, seqlens_k, total_sequence_length)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        turn = partial(
            rotary_embedding,
            position_ids=cache.positions if position_ids is None else position_ids,
            cos_cache=cos_cache,
            sin_cache=sin_cache,
            interleaved=rotary_interleaved,
            rotary_embedding_dim=2 * int(cos_cache.shape[-1]),
        )
        q, k = turn(q), turn(k)
    k, v = cache.extended(past_key, k), cache.extended(past_value, cache.checked(v))

    def adjust(raw: Tensor) -> Tensor:
        scores = cap_scores(scale_scores(raw, scale or None, q), softcap)
        if attention_bias is not None:
            bias = attention_bias.cast(FLOAT32).pad_to(-1, scores.shape[-1])
            scores += bias.expand(scores.shape)
        return where(cache.visible(scores, causal, local_window_size), scores, -math.inf)

    if head_sink is None and smooth_softmax == 1:
        head_sink = full([num_heads], 0, FLOAT32)
    if head_sink is None:
        # Padding far behind a prompt has no key in its window. A NaN would reach the next layer.
        y = attention(q, k, v, adjust, zero_if_masked=local_window_size > 0)
    else:
        y = _with_sink(q, k, v, adjust, head_sink)
    return join_heads(y), k, v


def _grouped_heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, groups: int
) -> tuple[Tensor, Tensor, Tensor]:
    require(query.rank == 3, f"the query must have rank 3, not shape {dim.show(query.shape)}")
    if key is not None and value is not None:
        require_fit(key.shape[:2] == query.shape[:2], "there must be a key for each query")
        return split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)
    q, k, v = split_heads(query, heads + 2 * groups).split(1, [heads, groups, groups])
    return q, k, v


class _Cache:
    """Where GroupQueryAttention puts new keys: right behind each sequence's own last one.

    Where no sequence is padded, that is a plain concatenation, which can grow in place.
    """

    def __init__(self, q: Tensor, past: Tensor | None, seqlens: Tensor, total: Dim) -> None:
        batch, _, count, _ = q.shape
        require_fit(seqlens.size == batch, f"seqlens_k needs a value for each of {batch} sequences")
        self._count, self._past = count, 0 if past is None else past.shape[2]
        self._capacity = dim.maximum(total, self._past)
        self._lengths = seqlens.cast(INT32).reshape([batch, 1, 1, 1]) + 1
        self._is_prompt = count == total
        self._joins = self._past + count == total
        if self._joins and not self._is_prompt:
            if seqlens.host is not None or isinstance(seqlens, Input):
                self._joins = all(last + 1 == total for last in dims_of(seqlens))
            else:
                self._joins = batch == 1  # Nothing else makes one sequence need padding.
        self._start: Operand = self._past if self._joins else 0
        if not (self._joins or self._is_prompt):
            self._start = self._lengths - count

    @property
    def positions(self) -> Tensor:
        """Of the new tokens, as [batch or 1, count]."""
        steps = arange(self._count).reshape([1, 1, 1, self._count]) + self._start
        return steps.reshape([steps.shape[0], self._count])

    def checked(self, x: Tensor) -> Tensor:
        """`x`, in a run that fails if seqlens_k does not fit the cache."""
        if self._joins and not self._is_prompt:
            fault = "seqlens_k says that a lone sequence is padded; leave the padding out"
            return checked(x, self._lengths.equal(self._past + self._count), fault)
        least = 1 if self._is_prompt else self._count
        most = self._capacity if self._is_prompt else self._past + self._count
        valid = (self._lengths >= least) & (self._lengths <= dim.minimum(most, self._capacity))
        return checked(x, valid, "seqlens_k does not fit the length of the cache")

    def extended(self, past: Tensor | None, new: Tensor) -> Tensor:
        if self._joins:
            return new if past is None else concat([past, new], 2)
        if self._is_prompt or past is None:
            return new.pad_to(2, self._capacity)
        shape = [*new.shape[:2], self._capacity, new.shape[3]]
        batch, head, place, feature = coordinates(shape)
        offset = place - self._start
        fresh = new.pick(batch, head, functions.clamp(offset, 0, self._count - 1), feature)
        old = past.pad_to(2, self._capacity)
        return where(offset < 0, old, where(offset < self._count, fresh, 0))

    def visible(self, scores: Tensor, causal: int, window: int) -> Tensor:
        _, _, query, key = coordinates(scores.shape)
        behind = query + self._start - key
        allowed = behind >= 0 if causal else key < self._lengths
        if causal and self._is_prompt:
            allowed &= key < self._lengths
        return allowed & (behind < window) if window > 0 else allowed


def _with_sink(
    q: Tensor, k: Tensor, v: Tensor, adjust: Callable[[Tensor], Tensor], sink: Tensor
) -> Tensor:
    """A sink is one more key, with a score for each head and a value of zero."""
    length = k.shape[2]
    score = sink.cast(FLOAT32).reshape([q.shape[1], 1, 1])

    def adjusted(raw: Tensor) -> Tensor:
        return where(arange(length + 1) < length, adjust(raw), score)

    return attention(q, k.pad_to(2, length + 1), v.pad_to(2, length + 1), adjusted)


@op(domain=MICROSOFT)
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
    require(query.rank == 3, f"the query must have rank 3, not shape {dim.show(query.shape)}")
    if value is None:
        require(key.rank == 5 and key.shape[3] == 2, "a key with no value must hold K and V")
        return [split_heads(query, heads), *(key.at(3, n).swap(1, 2) for n in range(2))]
    return [x if x.rank == 4 else split_heads(x, heads) for x in (query, key, value)]


def _unpadded(mask: Tensor, scores: Tensor) -> Tensor:
    """Which scores count. A mask has a flag for each key, or else ends and then maybe starts."""
    batch, _, rows, length = scores.shape
    require(mask.rank in (1, 2, 3), f"a mask of shape {dim.show(mask.shape)} is not supported")
    if mask.rank > 1:
        flags = mask.unsqueeze(1) if mask.rank == 2 else mask
        return (flags > 0).expand([batch, rows, length]).unsqueeze(1)
    require_fit(mask.size in (batch, 2 * batch, 3 * batch + 2), "the mask does not fit the batch")
    bounds, key = mask.cast(INT32).reshape([mask.size, 1, 1, 1]), arange(length)
    inside = key < bounds.slice(0, 0, batch)
    return inside & (key >= bounds.slice(0, batch, batch)) if mask.size == 2 * batch else inside


@op(name="Attention", domain=MICROSOFT)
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
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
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
    require_fit(fits, f"{x.shape[-1]} features are not Q, K and V of sizes {dim.show(sizes)}")
    return x.split(-1, sizes)


def _refuse(**features: object) -> None:
    for name, is_used in features.items():
        if is_used:
            raise UnsupportedError(f"wgonnx does not have this operator's {name}")
