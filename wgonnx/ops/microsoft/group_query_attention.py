"""GroupQueryAttention, which keeps the cache of keys and values for most exported decoders."""

from __future__ import annotations

import math
from functools import partial

from wgonnx.errors import ModelError, require, require_fit
from wgonnx.kernels.attention import attention, for_each_head
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.rows import softmax
from wgonnx.model import MAX_ELEMENTS
from wgonnx.ops.attention import cap_scores, join_heads, scale_scores, split_heads
from wgonnx.ops.attributes import Size
from wgonnx.ops.checks import require_floats, require_rank, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.microsoft.attention import rotary_embedding
from wgonnx.ops.microsoft.cache_coding import coding_of
from wgonnx.ops.microsoft.cache_layout import Layout, RaggedLayout, Step, layout_of
from wgonnx.ops.normalisation import RMSNormalization
from wgonnx.ops.refusals import refuse_features
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Tensor,
    arange,
    coordinates,
    full,
    functions,
    maths,
    where,
)
from wgonnx.tensor.dtypes import FLOAT32
from wgonnx.tensor.joins import require_same_type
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
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_output: int = 0,
) -> tuple[Tensor, ...]:
    """Limits: no `qk_output` with `sliding_window_cache`.

    Host: `total_sequence_length`.
    """
    require(min(num_heads, kv_num_heads) > 0, "num_heads and kv_num_heads must be positive")
    require(num_heads % kv_num_heads == 0, f"{num_heads} heads do not form {kv_num_heads} groups")
    require(qk_output in (0, 1, 2), f"qk_output must be 0, 1 or 2, not {qk_output}")
    refuse_features(qk_output=qk_output and sliding_window_cache)
    require((past_key is None) == (past_value is None), "past_key and past_value come together")
    require_rank(past_key, "past_key", 4)
    require_rank(past_value, "past_value", 4)
    require_rank(cos_cache, "cos_cache", 2)
    q, k, v = _grouped_heads(query, key, value, num_heads, kv_num_heads)
    batch, _, count, _ = q.shape
    total, past = total_sequence_length, 0 if past_key is None else past_key.shape[2]
    window = _window(local_window_size, past) if sliding_window_cache else 0
    is_prompt = query_seqlens is None and count == total
    step = Step(count, k.shape[2] == count, past, total, window, is_prompt)
    require_fit(step.appends or k.shape[2] == 0, "there must be a key for each query, or none")
    require_fit(step.appends or not window, "sliding_window_cache needs a key for each query")
    require_fit(count <= total, f"total_sequence_length is {total}, less than the {count} queries")
    layout = layout_of(step, batch, seqlens_k, query_seqlens)

    require((q_norm_weight is None) == (k_norm_weight is None), "Q and K are normalised together")
    if q_norm_weight is not None and k_norm_weight is not None:
        q = RMSNormalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = RMSNormalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        turn = partial(
            rotary_embedding,
            position_ids=_positions(step, layout, position_ids, query_seqlens is not None),
            cos_cache=cos_cache,
            sin_cache=sin_cache,
            interleaved=rotary_interleaved,
            rotary_embedding_dim=2 * int(cos_cache.shape[-1]),
        )
        q, k = turn(q), turn(k) if step.appends else k

    k_coding = coding_of("k", k_quant_type, kv_cache_bit_width, k_scale, k, past_key)
    v_coding = coding_of("v", v_quant_type, kv_cache_bit_width, v_scale, v, past_value)
    k, present_key = _extended(layout, past_key, k_coding.encoded(k), past, "past_key")
    v, present_value = _extended(layout, past_value, v_coding.encoded(v), past, "past_value")
    if k_coding.scale is not None or v_coding.scale is not None:
        q = k_coding.scaled(q.cast(FLOAT32))
    k, v = k_coding.codes(k), v_coding.codes(v)

    def adjust(raw: Tensor, hidden: float = -math.inf) -> Tensor:
        scores = cap_scores(scale_scores(raw, scale or None, q), softcap)
        if attention_bias is not None:
            scores += _bias_for(scores, attention_bias, layout.first)
        return where(_visible(scores, step, layout, causal, local_window_size), scores, hidden)

    if head_sink is None and smooth_softmax == 1:
        head_sink = full([num_heads], 0, FLOAT32)
    if head_sink is None:
        # Padding far behind a prompt has no key in its window. A NaN would reach the next layer.
        y = attention(q, k, v, adjust, zero_if_masked=local_window_size > 0, widens=True)
    else:
        keys, values = (x.pad_to(2, x.shape[2] + 1) for x in (k, v))
        y = attention(q, keys, values, lambda raw: _with_sink(adjust(raw), head_sink), widens=True)
    results = join_heads(v_coding.scaled(y).cast(query.dtype)), present_key, present_value
    if not qk_output:
        return results
    raw = matmul(q, for_each_head(k, q).swap(2, 3).cast(q.dtype))
    shown = adjust(raw, 0) if qk_output == 1 else _weights(adjust(raw), head_sink)
    return *results, shown.pad_to(3, total).cast(query.dtype)


def _grouped_heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, groups: int
) -> tuple[Tensor, Tensor, Tensor]:
    require(query.rank == 3, f"the query must have rank 3, not shape {shape_text(query.shape)}")
    require((key is None) == (value is None), "key and value come together")
    require_floats(query)
    if key is None or value is None:
        q, k, v = split_heads(query, heads + 2 * groups).split(1, [heads, groups, groups])
        return q, k, v
    q, k, v = split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)
    require_same_type([q, k, v])
    fits = q.shape[0] == k.shape[0] and k.shape[:3] == v.shape[:3]
    require_fit(fits, "the queries, keys and values are not of the same sequences")
    return q, k, v


def _window(size: int, capacity: Dim) -> int:
    require(size > 0, "sliding_window_cache needs a local_window_size")
    fault = f"with sliding_window_cache, the past must have room for the window of {size} positions"
    require_fit(capacity >= size, f"{fault} from the start, but it has {capacity}")
    return size


def _positions(step: Step, layout: Layout, given: Tensor | None, is_chunk: bool) -> Tensor:
    """Those of the new tokens, as [batch or 1, count]."""
    steps = arange(step.count).unsqueeze(0)
    if given is None:
        positions = steps.append_axes(2) + layout.start
        if is_chunk:  # Its padding may reach past the angles.
            positions = functions.minimum(positions, layout.length - 1)
        return positions.reshape([positions.shape[0], step.count])
    if not step.is_prompt:
        return given
    require_fit(given.size > 0, "position_ids is empty")
    return given.flatten().slice(0, 0, 1) + steps.cast(given.dtype)


def _extended(
    layout: Layout, past: Tensor | None, new: Tensor, length: Dim, name: str
) -> tuple[Tensor, Tensor]:
    shape = [*new.shape[:2], length, new.shape[3]]
    if past is None:
        past = full(shape, 0, new.dtype)
    # An empty past often comes with a batch of one, whatever the queries have.
    if length != 0:
        require_shape(past, name, shape)
    require_same_type([past, new])
    # Files may leave the past's head size open, but the kernels need to know it.
    return layout.extended(past.reshape(shape), new)


def _visible(scores: Tensor, step: Step, layout: Layout, causal: int, window: int) -> Tensor:
    _, _, query, key = coordinates(scores.shape)
    behind = query + (layout.start - layout.first) - key
    allowed = behind >= 0 if causal else key + layout.first < layout.length
    if causal and step.is_prompt and isinstance(layout, RaggedLayout):
        allowed &= key < layout.length
    return allowed & (behind < min(window, MAX_ELEMENTS)) if window > 0 else allowed


def _bias_for(scores: Tensor, bias: Tensor, first: Tensor | Dim) -> Tensor:
    """The bias has a column for each position, and the scores one for each key from `first`."""
    require_rank(bias, "attention_bias", 4)
    bias = bias.cast(FLOAT32)
    if not isinstance(first, Tensor):
        return bias.pad([(0, 0)] * 3 + [(-first, first + scores.shape[3] - bias.shape[3])]).expand(
            scores.shape
        )
    *others, column = coordinates(scores.shape)
    bias = bias.expand([*scores.shape[:3], bias.shape[3]])
    return bias.pick(*others, functions.minimum(column + first, bias.shape[3] - 1))


def _with_sink(scores: Tensor, sink: Tensor) -> Tensor:
    """A sink is one more key, the last, with a score for each head and a value of zero."""
    _, heads, _, length = scores.shape
    require_fit(sink.size == heads, f"head_sink needs a value for each of {heads} heads")
    return where(arange(length) < length - 1, scores, sink.cast(FLOAT32).reshape([heads, 1, 1]))


def _weights(scores: Tensor, sink: Tensor | None) -> Tensor:
    length = scores.shape[3]
    if sink is not None:
        scores = _with_sink(scores.pad_to(3, length + 1), sink)
    weights = softmax(scores, [3]).slice(3, 0, length)
    return where(maths.is_nan(weights), 0, weights)
