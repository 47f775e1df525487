"""Attention and QAttention, which make their own queries, keys and values from one input."""

from __future__ import annotations

from typing import Any

from wgonnx.errors import require, require_fit
from wgonnx.kernels.matmul import matmul
from wgonnx.ops.attention import RotaryEmbedding, split_heads
from wgonnx.ops.attributes import Ints, Size
from wgonnx.ops.checks import require_floats, require_rank
from wgonnx.ops.integer_products import single
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.microsoft.attention import MultiHeadAttention, continued, sections
from wgonnx.ops.microsoft.quantised import MatMulIntegerToFloat
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Dim, Tensor, arange, constant, maths, stack
from wgonnx.tensor.dtypes import FLOAT32
from wgonnx.text import shape_text

ROTARY_BASE = 10000.0


def _attended(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    filled: Dim | None,
    outputs: int,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Tensor, ...]:
    require_rank(projected, "the input", 3)
    require_rank(past, "past", 5)
    query, key, value = sections(projected, [*qkv_hidden_sizes] or [projected.shape[2] // 3] * 3)
    count, start = query.shape[1], 0 if past is None else past.shape[3]
    if past is not None:
        require_fit(past.shape[0] == 2, f"past of shape {shape_text(past.shape)} is not K and V")
    if past is not None and past_present_share_buffer:
        require(filled is not None, "past_present_share_buffer needs past_sequence_length")
        start = filled or 0
    else:
        filled = None
    if do_rotary:
        query, key = (_turned(x, num_heads, start, rotary_embedding_dim) for x in (query, key))
    if mask is not None and mask.rank == 4:  # A square, for the longest sequence that there can be.
        fits = mask.shape[1] == 1 and all(size >= start + count for size in mask.shape[2:])
        require_fit(fits, f"a mask of shape {shape_text(mask.shape)} is too small")
        mask = mask.squeeze(1).slice(1, start, count).slice(2, 0, start + count)
    y, k, v = MultiHeadAttention(
        query,
        key,
        value,
        key_padding_mask=mask,
        attention_bias=attention_bias,
        past_key=None if past is None else past.at(0, 0),
        past_value=None if past is None else past.at(0, 1),
        past_sequence_length=filled,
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
    return y, continued(past, stack([split_heads(x, num_heads) for x in (key, value)], 0), filled)


def _turned(x: Tensor, heads: int, start: Dim, width: int) -> Tensor:
    """The rotary embedding of GPT-NeoX."""
    half = int(width or split_heads(x, heads).shape[3]) // 2
    require(half > 0, "do_rotary needs at least two features to turn")
    speeds = constant([ROTARY_BASE ** (-n / half) for n in range(half)], FLOAT32)
    angles = (arange(x.shape[1]) + start).cast(FLOAT32).reshape([1, x.shape[1], 1]) * speeds
    cos, sin = (wave(angles).cast(x.dtype) for wave in (maths.cos, maths.sin))
    return RotaryEmbedding(x, cos, sin, num_heads=heads, rotary_embedding_dim=2 * half)


@op(domain=DOMAIN, attributes=attributes_of(_attended))
def Attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Size | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """Host: `past_sequence_length`."""
    projected = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    return _attended(
        projected,
        mask_index,
        past,
        attention_bias,
        past_sequence_length,
        outputs,
        **attributes,
    )


@op(domain=DOMAIN, attributes=attributes_of(_attended))
def QAttention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    outputs: int,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    require_floats(bias, input_scale, weight_scale)
    require_rank(weights, "the weight", 2)
    zero = None if input_zero_point is None else single(input_zero_point)
    projected = MatMulIntegerToFloat(
        x, weights, single(input_scale), weight_scale, zero, weight_zero_point, bias
    )
    return _attended(projected, mask_index, past, None, None, outputs, **attributes)
