"""Matrix products. Convolutions come here too, as views of their inputs."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.gemm import MAX_K, gemm, in_panels, in_stacks
from wgonnx.kernels.integer_dots import byte_product
from wgonnx.kernels.layout import in_pieces, in_quads, packed
from wgonnx.kernels.product64 import product64
from wgonnx.kernels.reduce import total
from wgonnx.tensor import Primitive, Target, Tensor, broadcast_shapes, dtypes, views
from wgonnx.tensor.joins import require_same_type
from wgonnx.text import shape_text


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul."""
    require_same_type([a, b])
    require(a.rank and b.rank, "cannot multiply scalars as matrices")
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2 if b.rank > 1 else -1)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    fault = f"cannot multiply {shape_text(a.shape)} by {shape_text(b.shape)}"
    require_fit(a.shape[-1] == b.shape[-2], f"{fault}: the inner sizes differ")
    if not dtypes.is_float(a.dtype) and dtypes.bits(a.dtype) != 32:
        return total(a.unsqueeze(-1) * b.unsqueeze(-3), [-2])
    stacks = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return product([*stacks, a.shape[-2], b.shape[-1]], a.dtype, a, b)


@Primitive
def product(target: Target, a: Tensor, b: Tensor) -> Tensor:
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k > MAX_K:
        a, b = in_pieces(a, -1, MAX_K), in_pieces(b, -2, MAX_K)
        return total(matmul(a.swap(-2, -3), b), [-3])
    if a.dtype == dtypes.FLOAT64:
        return product64(target, a, b)
    if (y := byte_product(target, a, b)) is not None:
        return y
    stacks, a, panels = in_stacks(a, panels_of(target, b))
    return gemm(target, in_quads(a), panels, n, b.constant).reshape([*stacks, m, n])


def panels_of(target: Target, b: Tensor) -> Tensor:
    """The right operand as kernels read it. Weights are stored that way."""
    if not b.constant:
        return in_panels(b)
    if target.precision == "float16" and b.dtype == dtypes.FLOAT32 and views.is_arrangement(b):
        return views.Halved(in_panels(b)).stored().cast(b.dtype)
    return packed(b, in_panels)
