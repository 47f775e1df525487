"""Fourier transforms and mel filters. The window functions run through ONNX's own bodies."""

from __future__ import annotations

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.kernels.fourier import direct_transform, fft, inverse_fft
from wgonnx.model.limits import check_table
from wgonnx.ops.attributes import Float, Int, Size
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Tensor,
    arange,
    concat,
    constant,
    coordinates,
    dtypes,
    full,
    functions,
    where,
)
from wgonnx.tensor.dtypes import FLOAT16, DType
from wgonnx.text import shape_text

_SHORT_FRAME = 32
"""Frames of up to so many samples are transformed without an FFT."""
_LEAST_ANGLE = 2.0**-60
"""Far below the rounding error of any float, yet a normal float32 after it has been scaled."""
_MEL_CORNER_HERTZ = 700
"""The mel scale is linear well below this frequency, and logarithmic well above it."""


@op(since=20)
def DFT(
    x: Tensor,
    dft_length: Size | None = None,
    axis: Int = -2,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    """Limits: each new length of the transform makes a new plan."""
    _require_signal(x)
    axis = x.axis(axis)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and has no transform")
    signal = x.widened().move(axis, -2)
    given = signal.shape[-2]
    to_real = inverse and onesided
    length = dft_length if dft_length is not None else 2 * (given - 1) if to_real else given
    require_fit(length > 0, f"cannot transform {length} points")
    if to_real:
        y = inverse_fft(_mirrored(signal.pad_to(-1, 2), length)).slice(-1, 0, 1)
    elif inverse:
        y = inverse_fft(signal.pad_to(-2, length).pad_to(-1, 2))
    else:
        y = _spectrum(signal.pad_to(-2, length), onesided)
        y = _with_phase_pi(y, length, x.dtype) if x.shape[-1] == 1 else y
    return y.cast(x.dtype).move(-2, axis)


@op(name="DFT")
def first_dft(
    x: Tensor, dft_length: Size | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return DFT(x, dft_length, axis, inverse=inverse, onesided=onesided)


@op
def STFT(
    signal: Tensor,
    frame_step: Int,
    window: Tensor | None = None,
    frame_length: Size | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # PyTorch exports a real signal without its last axis.
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    _require_signal(signal)
    require(signal.rank == 3, f"the signal needs 3 axes, but has {signal.rank}")
    require(frame_step > 0, f"frame_step is {frame_step}, but must be positive")
    samples = signal.shape[1]
    if frame_length is None:
        frame_length = samples if window is None else window.size
    require_fit(
        0 < frame_length <= samples, f"a frame of {frame_length} does not fit {samples} samples"
    )
    count = (samples - frame_length) // frame_step + 1
    frames = signal.widened().windows(1, count, frame_length, frame_step)
    window = full([frame_length], 1, frames.dtype) if window is None else window.cast(frames.dtype)
    require_fit(window.shape == (frame_length,), f"the window must have {frame_length} values")
    short = isinstance(frame_length, int) and frame_length <= _SHORT_FRAME
    if short and onesided and signal.shape[2] == 1:
        y = direct_transform(frames.squeeze(3), window, int(frame_length) // 2 + 1)
    else:
        y = _spectrum(frames * window.unsqueeze(1), onesided)
    y = _with_phase_pi(y, frame_length, signal.dtype) if signal.shape[2] == 1 else y
    return y.cast(signal.dtype)


@op
def MelWeightMatrix(
    num_mel_bins: Int,
    dft_length: Int,
    sample_rate: Int,
    lower_edge_hertz: Float,
    upper_edge_hertz: Float,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Limits: new values of its inputs make a new plan."""
    require(min(num_mel_bins, dft_length, sample_rate) > 0, "its three counts must be positive")
    require(
        0 <= lower_edge_hertz <= upper_edge_hertz <= sample_rate,
        f"{lower_edge_hertz} to {upper_edge_hertz} Hz is no band at a rate of {sample_rate}",
    )
    check_table(num_mel_bins)
    bottom, top = np.log1p(np.array([lower_edge_hertz, upper_edge_hertz]) / _MEL_CORNER_HERTZ)
    hertz = _MEL_CORNER_HERTZ * np.expm1(np.linspace(bottom, top, num_mel_bins + 2, endpoint=False))
    dtype = dtypes.from_onnx(output_datatype)
    edges = constant((dft_length + 1) * hertz // sample_rate, dtypes.working(dtype))

    low, peak, high = (edges.slice(0, start, num_mel_bins) for start in range(3))
    bins = arange(dft_length // 2 + 1).cast(edges.dtype).unsqueeze(1)
    slope = where(bins < peak, peak - low, high - peak)
    rise = functions.maximum(where(bins < peak, bins - low, high - bins), 0)
    weights = where(bins.equal(peak), 1, rise / functions.maximum(slope, 1))
    return weights.cast(dtype)


def _require_signal(x: Tensor) -> None:
    require(dtypes.is_float(x.dtype), f"cannot transform {x.dtype} values")
    require_fit(
        x.rank >= 2 and x.shape[-1] in (1, 2),
        f"the last axis of {shape_text(x.shape)} must be 1 for real numbers or 2 for complex ones",
    )


def _spectrum(signal: Tensor, onesided: int) -> Tensor:
    require(not onesided or signal.shape[-1] == 1, "a complex signal has no one-sided transform")
    y = fft(signal.pad_to(-1, 2))
    return y.slice(-2, 0, signal.shape[-2] // 2 + 1) if onesided else y


def _with_phase_pi(spectrum: Tensor, length: Dim, dtype: DType) -> Tensor:
    """The spectrum of a real signal, with its negative real bins a hair above the real axis.

    Bins 0 and `length / 2` are real, and where they are negative, NumPy and PyTorch give them the
    phase +pi. But exporters spell atan2 with the test `imaginary > 0`, which makes -pi of an exact
    zero. Any transform leaves a rounding error there; we choose its sign.
    """
    number, part = coordinates(spectrum.shape[-2:])
    real = spectrum.slice(-1, 0, 1)
    on_the_cut = (number.equal(0) | (number * 2).equal(length)) & part.equal(1) & (real < 0)
    least = float(np.finfo(FLOAT16).smallest_subnormal) if dtype == FLOAT16 else 0
    return where(on_the_cut, least - real * _LEAST_ANGLE, spectrum)


def _mirrored(half: Tensor, length: Dim) -> Tensor:
    """The whole spectrum of a real signal, whose second half is the conjugate of its first."""
    half = half.pad_to(-2, length // 2 + 1)
    rest = (length - 1) // 2
    return concat([half, half.slice(-2, rest, rest, -1) * constant([1, -1], half.dtype)], -2)
