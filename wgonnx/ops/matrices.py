"""Matrix products and determinants."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.elimination import determinant
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.reduce import total
from wgonnx.ops.checks import require_floats, require_shape
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, checked, coordinates, dim, dtypes, where

TILING_GAIN = 8
"""About how many multiply-adds a tiled matrix product does in the time of one plain one."""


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


@op
def Det(x: Tensor) -> Tensor:
    return determinant(square_matrices(x)).reshape(x.shape[:-2])


def square_matrices(x: Tensor) -> Tensor:
    """As one stack, of the shape [count, size, size]."""
    require_floats(x)
    require(x.rank >= 2, f"it takes a tensor of at least 2 axes, not {x.rank}")
    *stacks, rows, columns = x.shape
    require_fit(rows == columns, f"a matrix of {rows} by {columns} is not square")
    return x.reshape([dim.product(stacks), rows, rows])


@op
def GroupedMatMul(
    x: Tensor,
    weights: Tensor,
    group_indices: Tensor,
    bias: Tensor | None = None,
    *,
    transB: int = 0,
) -> Tensor:
    ranks = (x.rank, weights.rank, group_indices.rank)
    require(ranks == (2, 3, 2), "the input, weights and indices must have 2, 3 and 2 axes")
    weights = weights.swap(1, 2) if transB else weights
    (groups, depth, width), (tokens, picks) = weights.shape, group_indices.shape
    require_shape(x, "the input", [tokens, depth])
    valid = (group_indices >= 0) & (group_indices < groups)
    fault = f"a group index is out of range: there are {groups} groups, counted from 0"
    chosen = checked(where(valid, group_indices, 0), valid, fault).cast(dtypes.INT32)
    if dim.hint(tokens) >= TILING_GAIN and dim.hint(groups) <= TILING_GAIN * dim.hint(picks):
        # With few groups it is faster to multiply by all, and drop what was not asked for.
        token, _, column = coordinates([tokens, picks, width])
        y = matmul(x, weights).pick(chosen.unsqueeze(2), token, column)
    else:
        y = total(x.reshape([tokens, 1, depth, 1]) * weights.take(0, chosen), [2])
    if bias is None:
        return y
    require_shape(bias, "the bias", [groups, width])
    return y + bias.take(0, chosen)
