"""Matrix products."""

from __future__ import annotations

from wgonnx.errors import require
from wgonnx.kernels.matmul import matmul
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes


@op
def MatMul(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@op
def Gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    require(b.rank == 2, "B must be a matrix")
    a = a.swap(-2, -1) if transA and a.rank > 1 else a
    y = _scaled(matmul(a, b.swap(0, 1) if transB else b), alpha)
    return y if c is None or beta == 0 else y + _scaled(c, beta).expand(y.shape)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if dtypes.is_float(x.dtype) or factor.is_integer():
        return x * factor
    return (x.cast(dtypes.FLOAT32) * factor).cast(x.dtype)
