"""Determinants, by Gaussian elimination."""

from __future__ import annotations

from wgonnx.kernels.reduce import reduce
from wgonnx.tensor import Out, Tensor, coordinates, functions, launch


def determinant(x: Tensor) -> Tensor:
    """The determinant of each matrix in a stack of shape [count, size, size]."""
    count, size, _ = x.shape
    triangular = launch(
        "indexing/determinant.wgsl",
        items=count * size,
        steps=2 * size,
        work=x.size,
        lu=Out(x.shape, x.dtype, start=x),
        size=size,
    )
    matrix, place = coordinates([count, size])
    return reduce(triangular.pick(matrix, place, place), functions.multiply, [1])
