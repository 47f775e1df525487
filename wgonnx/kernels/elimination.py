"""Determinants and inverses, by Gaussian elimination."""

from __future__ import annotations

from wgonnx.kernels.reduce import reduce, step_work
from wgonnx.tensor import Out, Tensor, concat, coordinates, functions, launch


def determinant(x: Tensor) -> Tensor:
    """The determinant of each matrix in a stack of shape [count, size, size]."""
    return reduce(_diagonal(_eliminated(x, upwards=False)), functions.multiply, [1])


def inverse(x: Tensor) -> Tensor:
    """The inverse of each matrix in such a stack. A singular one gets infinities or NaN."""
    size = x.shape[1]
    row, column = coordinates([size, size])
    identity = row.equal(column).cast(x.dtype).expand(x.shape)
    both = _eliminated(concat([x, identity], 2), upwards=True)
    return both.slice(2, size, size) / _diagonal(both).unsqueeze(2)


def _eliminated(x: Tensor, *, upwards: bool) -> Tensor:
    """Take each pivot's row from those below it, and `upwards` from those above it too."""
    count, size, width = x.shape
    return launch(
        "indexing/eliminate.wgsl",
        items=count * size,
        steps=2 * size,
        work=x.size * step_work(x.dtype),
        takes_float64=True,
        lu=Out(x.shape, x.dtype, start=x),
        element=x.dtype,
        size=size,
        width=width,
        upwards=upwards,
    )


def _diagonal(x: Tensor) -> Tensor:
    matrix, place = coordinates(x.shape[:2])
    return x.pick(matrix, place, place)
