"""Winograd's 3x3 convolution: fewer multiplications, for two more dispatches and larger weights.

The input's tiles and the weights are transformed, multiplied place by place in a stack of matrix
products, and transformed back (Lavin and Gray, "Fast Algorithms for Convolutional Neural
Networks"). It rounds more than the direct form, so only the tuner chooses it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from wgonnx.kernels.matmul import matmul
from wgonnx.tensor import Dim, Out, Tensor, dim, launch

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# By the side of an output tile: the transforms of the input, of the weights and of the output.
_TRANSFORMS: dict[int, tuple[Matrix, Matrix, Matrix]] = {
    2: (
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
    ),
    4: (
        (
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        (
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
}


@dataclass(frozen=True)
class Winograd:
    side: int

    def convolve(self, x: Tensor, w: Tensor) -> Tensor:
        """Padded [batch, rows, columns, channels] by [features, 3, 3, channels]; channels last."""
        to_inputs, to_weights, to_outputs = _TRANSFORMS[self.side]
        span = self.side + 2
        batch, height, width, channels = x.shape[0], x.shape[1] - 2, x.shape[2] - 2, x.shape[3]
        features = w.shape[0]
        down, across = (dim.ceil_div(size, self.side) for size in (height, width))
        for axis, count in ((2, across), (1, down)):
            x = x.pad_to(axis, count * self.side + 2).windows(axis, count, span, self.side)
        tiles = _transformed(x, to_inputs, down * span, across * span)
        tiles = tiles.reshape([batch, down, span, across, span, channels])
        a = tiles.permute([2, 4, 0, 1, 3, 5]).reshape([span, span, batch * down * across, channels])
        b = _transformed(w.reshape([features, 1, 3, 1, 3, channels]), to_weights, span, span)
        y = matmul(a, b.move(0, -1)).reshape([span, span, batch, down, across, features])
        return _transformed(y.permute([2, 3, 0, 4, 1, 5]), to_outputs, height, width)


def _transformed(x: Tensor, matrix: Matrix, height: Dim, width: Dim) -> Tensor:
    """From [image, tile, row, tile, column, channel] to [image, height, width, channel]."""
    images, down, _, across, _, channels = x.shape
    quads = dim.ceil_div(channels, 4)
    return launch(
        "winograd.wgsl",
        items=images * down * across * quads,
        reread=["x"],
        unbaked=["quads", "tiles_down", "tiles_across", "height", "width"],
        x=x,
        y=Out([images, height, width, channels], x.dtype),
        matrix=tuple(tuple(map(float, row)) for row in matrix),
        quads=quads,
        tiles_down=down,
        tiles_across=across,
        height=height,
        width=width,
    )
