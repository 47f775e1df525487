"""The normalisations that ONNX Runtime's transformer optimiser writes."""

from __future__ import annotations

from wgonnx.errors import require
from wgonnx.kernels.reduce import mean, total
from wgonnx.ops.gathers import Gather
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.normalisation import LayerNormalization, RMSNormalization
from wgonnx.ops.quantisation import DequantizeLinear
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, arange, full, functions
from wgonnx.tensor.dtypes import FLOAT32, INT32


@op
@op(domain=DOMAIN)
def SimplifiedLayerNormalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    wide = x.cast(FLOAT32)
    squares = mean(wide * wide, range(x.axis(axis), x.rank), keep=True)
    y = RMSNormalization(x, scale, axis=axis, epsilon=epsilon)
    return y, 1 / functions.sqrt(squares + epsilon)


@op(domain=DOMAIN)
def SkipSimplifiedLayerNormalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    summed = _with_skip(x, skip, bias)
    y, gain = SimplifiedLayerNormalization(summed, gamma, epsilon=epsilon)
    return y, full(gain.shape, 0, FLOAT32), gain, summed


@op(domain=DOMAIN)
def SkipLayerNormalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    summed = _with_skip(x, skip, bias)
    return *LayerNormalization(summed, gamma, beta, epsilon=epsilon, outputs=3), summed


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    summed = x + skip.expand(x.shape)
    return summed if bias is None else summed + bias.expand(x.shape)


@op(domain=DOMAIN)
def EmbedLayerNormalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    require(input_ids.rank == 2, "input_ids must have the shape [batch, sequence]")
    positions = arange(input_ids.shape[1]) if position_ids is None else position_ids
    summed = Gather(word_embedding, input_ids) + Gather(position_embedding, positions)
    if segment_ids is not None and segment_embedding is not None:
        summed += Gather(segment_embedding, segment_ids)
    (y,) = LayerNormalization(summed, gamma, beta, epsilon=epsilon, outputs=1)
    if mask is None:
        return y, full(input_ids.shape[:1], 0, INT32), summed
    return y, total(mask.equal(1).cast(INT32), [1]), summed


@op(domain=DOMAIN)
def QEmbedLayerNormalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero_point: Tensor,
    position_zero_point: Tensor,
    segment_zero_point: Tensor | None,
    gamma_zero_point: Tensor,
    beta_zero_point: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    given = {x is None for x in (segment_ids, segments, segment_scale, segment_zero_point)}
    require(len(given) == 1, "give the segments' ids, table, scale and zero point, or none of them")
    if segments is not None and segment_scale is not None:
        segments = DequantizeLinear(segments, segment_scale, segment_zero_point)
    return EmbedLayerNormalization(
        input_ids,
        segment_ids,
        DequantizeLinear(words, word_scale, word_zero_point),
        DequantizeLinear(positions, position_scale, position_zero_point),
        segments,
        DequantizeLinear(gamma, gamma_scale, gamma_zero_point),
        DequantizeLinear(beta, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )[:2]
