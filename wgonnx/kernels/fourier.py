"""The fast Fourier transform, for any length. A complex number is a last axis of two.

Twiddle factors depend on the length alone. They are tables made in float64, since a shader's
`sin` and `cos` may be wrong from the fourth digit on.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.kernels.matmul import matmul
from wgonnx.model.limits import check_table
from wgonnx.tensor import Out, Primitive, Target, Tensor, constant, dim, launch
from wgonnx.tensor.dtypes import FLOAT32, FLOAT64

MAX_RADIX = 13
"""A pass unrolls a transform of up to so many points. Larger primes take Bluestein's detour."""


def fft(x: Tensor) -> Tensor:
    """Transform float32 or float64 of shape [..., length, 2] along its length."""
    check_table(dim.hint(x.shape[-2]))
    rows = x.reshape([dim.product(x.shape[:-2]), *x.shape[-2:]])
    return _transform(rows.shape, x.dtype, rows).reshape(x.shape)


def inverse_fft(x: Tensor) -> Tensor:
    """Exchanging the real and imaginary parts turns time around."""
    return fft(x.flip(-1)).flip(-1) / x.shape[-2]


def direct_transform(frames: Tensor, window: Tensor, bins: int) -> Tensor:
    """The first bins of real [..., length] frames, as one product with the windowed basis.

    For short frames this is less work than an FFT. Its rounding also leaves no bin at exactly
    0 + 0i, which exported vocoders would turn into NaN: they take `atan(imaginary / real)`.
    """
    length = int(frames.shape[-1])
    angles = np.outer(np.arange(length), np.arange(bins)) % length * (-2 * np.pi / length)
    basis = constant(_pairs(np.exp(1j * angles)).reshape(length, 2 * bins), frames.dtype)
    return matmul(frames, basis * window.unsqueeze(1)).reshape([*frames.shape[:-1], bins, 2])


@Primitive
def _transform(_: Target, x: Tensor) -> Tensor:
    rows, length = x.shape[0], int(x.shape[1])
    x = x.reshape([rows, length, 2])
    radices = _radices(length)
    if radices is None:
        return _bluestein(x, length)
    if x.dtype == FLOAT64:
        return _by_products(x, radices)
    roots = constant(_pairs(_roots(np.arange(length), length)), FLOAT32)
    done = 1
    for radix in radices:
        x = launch(
            "fourier.wgsl",
            items=rows * (length // radix),
            work=x.size * radix,
            x=x,
            roots=roots,
            y=Out(x.shape, x.dtype),
            turns=[(root.real, root.imag) for root in _roots(np.arange(radix), radix)],
            length=length,
            radix=radix,
            done=done,
        )
        done *= radix
    return x


def _by_products(x: Tensor, radices: list[int]) -> Tensor:
    """The same passes for float64. Each butterfly, with its twiddle factors, is a real matrix."""
    rows, length, _ = x.shape
    done = 1
    for radix in radices:
        merged, blocks = done * radix, length // (done * radix)
        place, arm, output = np.ogrid[:done, :radix, :radix]
        turns = _roots(arm * (place + output * done), merged)
        matrices = np.stack([_pairs(turns), _pairs(turns * 1j)], 2)
        arms = x.reshape([rows, radix, blocks, done, 2]).permute([3, 0, 2, 1, 4])
        y = matmul(
            arms.reshape([done, rows * blocks, 2 * radix]),
            constant(matrices.reshape(done, 2 * radix, 2 * radix)),
        )
        x, done = y.reshape([done, rows * blocks, radix, 2]).move(0, 2), merged
    return x.reshape([rows, length, 2])


def _radices(length: int) -> list[int] | None:
    """Small factors that make up `length`, if there are any."""
    radices = []
    for radix in range(MAX_RADIX, 1, -1):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices if length == 1 else None


def _bluestein(x: Tensor, length: int) -> Tensor:
    """Write the transform as a convolution with a chirp, and do that at a convenient length."""
    padded = 1 << (2 * length - 2).bit_length()
    check_table(padded)
    steps = np.arange(length, dtype=np.int64)
    chirp = _roots(steps * steps, 2 * length)
    response = np.zeros(padded, complex)
    response[steps] = response[-steps] = chirp.conj()
    spectrum = fft(_times(x, chirp).pad_to(1, padded))
    convolved = inverse_fft(_times(spectrum, np.fft.fft(response)))
    return _times(convolved.slice(1, 0, length), chirp)


def _times(x: Tensor, factors: NDArray[Any]) -> Tensor:
    table = constant(_pairs(factors), x.dtype)
    turned = x.flip(-1) * constant([-1, 1], x.dtype)
    return x * table.slice(1, 0, 1) + turned * table.slice(1, 1, 1)


def _roots(steps: NDArray[Any], period: int) -> NDArray[Any]:
    """exp(-2 pi i steps / period), with the zeros of quarter turns exact."""
    roots = np.exp(-2j * np.pi * (steps % period) / period)
    roots = np.where(4 * steps % period, roots, roots.round())
    return np.asarray(roots + 0)  # The sum turns -0.0 into 0.0.


def _pairs(numbers: NDArray[Any]) -> NDArray[Any]:
    return np.stack([numbers.real, numbers.imag], -1)
