"""Spelt-out attention: `softmax(f(q @ k)) @ v`, for any elementwise `f`.

Exporters differ in where they scale, how they mask, and whether they fold the heads into the
batch. None of that matters here: all the work between the first product and the softmax is
carried over into the kernel.
"""

from __future__ import annotations

from wgonnx.kernels.attention import attention, can_fuse
from wgonnx.kernels.matmul import product
from wgonnx.kernels.rows import softmax_rows
from wgonnx.patterns.algebra import is_call, is_map, number
from wgonnx.tensor import Tensor, dtypes, functions, maths, views
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.elementwise import Map

MAX_SCORE_STEPS = 8
"""How far back from the softmax to look for the product."""
MAX_SCALE_STEPS = 16
"""How far back from the product to look for constant factors."""


def spelt_out_attention(y: Tensor) -> Tensor | None:
    if not is_call(y, product):
        return None
    weights, v = y.sources
    probabilities, zero_if_masked = _behind_clean_up(weights)
    if not is_call(probabilities, softmax_rows) or probabilities.options["logarithm"]:
        return None
    scores = probabilities.sources[0]
    if scores.dtype == dtypes.FLOAT64:
        return None
    first = _first_product(scores, MAX_SCORE_STEPS)
    if first is None or probabilities.options["axes"] != (scores.rank - 1,):
        return None
    q, k = first.sources
    stacks = first.shape[:-2]
    # Large constant operands make this two dense layers, which GEMM does better.
    if not can_fuse(q, v) or weights.shape[:-2] != y.shape[:-2] or (k.constant and v.constant):
        return None
    v = v.expand([*y.shape[:-2], *v.shape[-2:]]).reshape([*stacks, *v.shape[-2:]])
    (q, q_scales), (k, k_scales) = _unscaled(q), _unscaled(k)

    def adjust(raw: Tensor) -> Tensor:
        for scale in q_scales + k_scales:
            raw = raw * scale
        return _replacing(scores, first, raw, {}, MAX_SCORE_STEPS).reshape(raw.shape)

    result = attention(q, k.swap(-1, -2), v, adjust, zero_if_masked=zero_if_masked)
    return result.reshape(y.shape)


def _keeps_matrices(x: Tensor) -> bool:
    """Whether `x` only regroups the leading axes of its source, or renames its sizes."""
    if isinstance(x, views.Strided) and x.shape == x.source.shape:
        walks = enumerate(zip(x.shape, x.walks, strict=True))
        return all(walk == (axis, 1) or size == 1 for axis, (size, walk) in walks)
    return (
        isinstance(x, views.Reshape) and x.source.rank > 1 and x.shape[-2:] == x.source.shape[-2:]
    )


def _behind_clean_up(x: Tensor) -> tuple[Tensor, bool]:
    """Looks behind casts, and PyTorch's `where(isnan(p), 0, p)` for rows that are all masked."""
    zeroed = False
    while True:
        if is_map(x, functions.where):
            test, zero, kept = x.sources
            if not is_map(test, maths.is_nan) or test.sources[0] is not kept or number(zero) != 0:
                return x, zeroed
            x, zeroed = kept, True
        elif _keeps_matrices(x) or _is_float_cast(x):
            x = x.sources[0]
        else:
            return x, zeroed


def _is_float_cast(x: Tensor) -> bool:
    return is_cast(x) and x.dtype in (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16)


def _first_product(x: Tensor, steps: int) -> Tensor | None:
    if is_call(x, product):
        return x if dtypes.is_float(x.dtype) else None
    if steps and (isinstance(x, Map) or _keeps_matrices(x)):
        for source in x.sources:
            if (found := _first_product(source, steps - 1)) is not None:
                return found
    return None


def _replacing(
    x: Tensor, old: Tensor, new: Tensor, done: dict[Tensor, Tensor], steps: int
) -> Tensor:
    if x is old:
        return new
    if x not in done:
        done[x] = x
        if steps and (isinstance(x, Map) or _keeps_matrices(x)):
            sources = tuple(_replacing(source, old, new, done, steps - 1) for source in x.sources)
            done[x] = x if sources == x.sources else x.rebuilt(sources)
    return done[x]


def _unscaled(x: Tensor, steps: int = MAX_SCALE_STEPS) -> tuple[Tensor, list[float]]:
    """`x` without its constant factors, which are cheaper to apply to the scores."""
    if not steps:
        return x, []
    if isinstance(x, views.Reshape | views.Strided):
        source, scales = _unscaled(x.source, steps - 1)
        return (x.rebuilt([source]) if scales else x), scales
    if is_map(x, functions.multiply):
        for kept, factor in (x.sources, x.sources[::-1]):
            if scale := number(factor):
                source, scales = _unscaled(kept, steps - 1)
                return source, [*scales, scale]
    if is_map(x, functions.divide) and (divisor := number(x.sources[1])):
        source, scales = _unscaled(x.sources[0], steps - 1)
        return source, [*scales, 1 / divisor]
    return x, []
