"""Attention whose memory is one matrix for each head, updated from token to token."""

from __future__ import annotations

import math

from wgonnx.errors import require, require_fit
from wgonnx.kernels.linear_attention import linear_attention
from wgonnx.ops.checks import require_floats, require_shape
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, full, functions
from wgonnx.tensor.dtypes import FLOAT32
from wgonnx.text import shape_text

_RULES = ("linear", "gated", "delta", "gated_delta")


@op
def LinearAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    outputs: int = 2,
) -> tuple[Tensor, ...]:
    """`chunk_size` is a hint that changes no result."""
    require_floats(query, key, value, past_state, decay, beta)
    require(update_rule in _RULES, f"unknown update_rule {update_rule!r}")
    for name, gate, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        needed = word in update_rule
        verb = "needs" if needed else "takes no"
        require(needed == (gate is not None), f"the rule {update_rule!r} {verb} {name}")
    require(
        q_num_heads > 0 and kv_num_heads > 0 and v_num_heads >= 0, "head counts must be positive"
    )
    heads = v_num_heads or kv_num_heads
    require(
        max(q_num_heads, heads) % kv_num_heads == 0
        and (q_num_heads == kv_num_heads or (q_num_heads > heads and not v_num_heads)),
        f"{q_num_heads} query heads, {kv_num_heads} key heads and {heads} value heads do not match",
    )
    require(query.rank == 3, f"the query needs 3 axes, but has {query.rank}")
    rows, tokens, _ = query.shape

    def split(x: Tensor, name: str, count: int, *widths: Dim) -> Tensor:
        """[row, token, head, width], where the width is one of these, if any are given."""
        fits = x.rank == 3 and x.shape[:2] == (rows, tokens) and x.shape[2] % count == 0
        require_fit(
            fits and (not widths or x.shape[2] // count in widths),
            f"{name} of shape {shape_text(x.shape)} does not fit the query and {count} heads",
        )
        return x.reshape([rows, tokens, count, x.shape[2] // count])

    query, value = split(query, "query", q_num_heads), split(value, "value", heads)
    depth, width, readers = query.shape[-1], value.shape[-1], q_num_heads // kv_num_heads
    key = split(key, "key", kv_num_heads, depth).repeat(2, heads // kv_num_heads)
    query = query.repeat(2, heads * readers // q_num_heads)
    query = query.reshape([rows, tokens, heads, readers, depth])
    shape = (rows, heads, depth, width)
    past = full(shape, 0, query.dtype) if past_state is None else past_state
    require_shape(past, "past_state", shape)
    fade = full([], 1, FLOAT32)
    if decay is not None:
        fade = functions.exp(split(decay, "decay", heads, 1, depth).cast(FLOAT32))
    if beta is not None:
        rates = 1 if beta.shape[-1:] == (1,) else heads
        beta = split(beta, "beta", rates, 1).squeeze(3).expand([rows, tokens, heads])

    joined = [rows, tokens, heads * readers * width]
    if tokens == 0:
        return full(joined, 0, query.dtype), past, full([rows, tokens, *shape[1:]], 0, past.dtype)
    y, states = linear_attention(
        query,
        key,
        value,
        past,
        fade.expand(key.shape),
        beta,
        scale=scale or 1 / math.sqrt(int(depth)),
        every_state=outputs > 2,
    )
    return y.reshape(joined), states.at(1, states.shape[1] - 1), states
