"""GroupQueryAttention, which keeps the cache of keys and values for most exported decoders."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from wgonnx.errors import ModelError, require, require_fit
from wgonnx.kernels.attention import attention
from wgonnx.model import MAX_ELEMENTS
from wgonnx.ops.attention import cap_scores, join_heads, scale_scores, split_heads
from wgonnx.ops.attributes import Size
from wgonnx.ops.checks import require_rank
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.microsoft.attention import rotary_embedding
from wgonnx.ops.normalisation import RMSNormalization
from wgonnx.ops.refusals import refuse_features
from wgonnx.ops.registry import op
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
    where,
)
from wgonnx.tensor.dtypes import FLOAT32, INT32
from wgonnx.tensor.leaves import Input
from wgonnx.tensor.queries import dims_of
from wgonnx.text import shape_text


@op(domain=DOMAIN)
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
    refuse_features(k_scale=k_scale is not None, v_scale=v_scale is not None, qk_output=qk_output)
    require(min(num_heads, kv_num_heads) > 0, "num_heads and kv_num_heads must be positive")
    require_rank(past_key, "past_key", 4)
    require_rank(past_value, "past_value", 4)
    require_rank(cos_cache, "cos_cache", 2)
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
    require(query.rank == 3, f"the query must have rank 3, not shape {shape_text(query.shape)}")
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
            if seqlens.elements is not None or isinstance(seqlens, Input):
                self._joins = all(last + 1 == total for last in dims_of(seqlens))
            else:
                self._joins = batch == 1  # Nothing else makes one sequence need padding.
        self._start: Operand = self._past if self._joins else 0
        if not (self._joins or self._is_prompt):
            self._start = self._lengths - count

    @property
    def positions(self) -> Tensor:
        """The positions of the new tokens, as [batch or 1, count]."""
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
        return allowed & (behind < min(window, MAX_ELEMENTS)) if window > 0 else allowed


def _with_sink(
    q: Tensor, k: Tensor, v: Tensor, adjust: Callable[[Tensor], Tensor], sink: Tensor
) -> Tensor:
    """A sink is one more key, with a score for each head and a value of zero."""
    length = k.shape[2]
    score = sink.cast(FLOAT32).reshape([q.shape[1], 1, 1])

    def adjusted(raw: Tensor) -> Tensor:
        return where(arange(length + 1) < length, adjust(raw), score)

    return attention(q, k.pad_to(2, length + 1), v.pad_to(2, length + 1), adjusted)
