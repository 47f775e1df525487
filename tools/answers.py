"""Decides whether an engine's answer is the expected one, and says how it differs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FRAME = 512
"""Samples in a frame of a spectrogram, which is 21 ms at 24 kHz."""


@dataclass(frozen=True)
class Tolerance:
    """How far floats may be off. `relative_l2` or `spectrogram`, if given, replaces the others."""

    rtol: float = 1e-3
    atol: float = 1e-5
    relative_l2: float | None = None
    least_bfloat16_rtol: float = 0.0
    spectrogram: float | None = None
    """For sound, whose phases an ear ignores: the relative L2 error of its spectrogram."""
    loudness: float = 0.05
    """With `spectrogram`, the relative error of its root mean square."""


def difference(got: object, want: Any, tolerance: Tolerance) -> str | None:
    """Say how `got` differs from `want` (an array, a list of them, or None), if it does."""
    if want is None:
        return None if got is None else "expected an empty optional"
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return f"expected a list of {len(want)}"
        for index, (one, other) in enumerate(zip(got, want, strict=True)):
            if problem := difference(one, other, tolerance):
                return f"[{index}] {problem}"
        return None
    if not isinstance(got, np.ndarray):
        return f"got a {type(got).__name__}, expected an array"
    if got.shape != want.shape:
        return f"shape {got.shape}, expected {want.shape}"
    if want.dtype.kind in "OSU":
        return wrong_values(got, want, got.astype(str) == want.astype(str))
    if got.dtype != want.dtype:
        return f"dtype {got.dtype}, expected {want.dtype}"
    if "float" in want.dtype.name:  # By name, to include bfloat16 and float8.
        with np.errstate(all="ignore"):
            return float_difference(got, want, tolerance)
    return wrong_values(got, want, got == want)


def float_difference(got: Array, want: Array, tolerance: Tolerance) -> str | None:
    """Finite values must be close; NaN and infinities must be in the same places."""
    ours, theirs = got.astype(np.float64), want.astype(np.float64)
    if tolerance.spectrogram is not None:
        return sound_difference(ours, theirs, tolerance.spectrogram, tolerance.loudness)
    if tolerance.relative_l2 is None:
        rtol = tolerance.rtol
        if want.dtype.name == "bfloat16":
            rtol = max(rtol, tolerance.least_bfloat16_rtol)
        close = np.isclose(ours, theirs, rtol, tolerance.atol, equal_nan=True)
        return wrong_values(got, want, close)

    finite = np.isfinite(ours) & np.isfinite(theirs)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if problem := wrong_values(got, want, finite | same):
        return problem
    error, size = np.linalg.norm(ours[finite] - theirs[finite]), np.linalg.norm(theirs[finite])
    if error > tolerance.relative_l2 * size:
        return f"relative L2 error {error / size:.3g}, allowed {tolerance.relative_l2:g}"
    return None


def sound_difference(got: Array, want: Array, spectrum: float, loudness: float) -> str | None:
    """Time is the last axis. A NaN fails both tests."""
    wanted = spectrogram(want)
    error = np.linalg.norm(spectrogram(got) - wanted) / np.linalg.norm(wanted)
    gain = np.linalg.norm(got) / np.linalg.norm(want)
    if error <= spectrum and abs(gain - 1) <= loudness:
        return None
    return (
        f"spectrogram off by {error:.3g}, allowed {spectrum:g}; "
        f"loudness {gain:.3g}, allowed within {loudness:.0%}"
    )


def spectrogram(sound: Array) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(sound, FRAME, -1)[..., :: FRAME // 4, :]
    return np.abs(np.fft.rfft(frames * np.hanning(FRAME)))


def wrong_values(got: Array, want: Array, right: Array) -> str | None:
    """Describe the elements that `right` does not mark, if there are any."""
    wrong = np.flatnonzero(~right)
    if not wrong.size:
        return None
    at = tuple(int(index) for index in np.unravel_index(wrong[0], want.shape))
    return (
        f"{wrong.size} of {want.size} values wrong, "
        f"first at {list(at)}: {got[at]!s}, expected {want[at]!s}"
    )
