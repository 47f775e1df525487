"""Recordings as one channel at the rate that a model takes. PyAV decodes and resamples them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wgonnx.errors import InputError
from wgonnx.tasks.files import import_extra

Samples = NDArray[np.float32]

SPEECH_RATE = 16_000
MOST_CHANNELS = 8
"""Tells the two axes of an array apart."""


def read_sound(path: str | os.PathLike[str], rate: int) -> Samples:
    """The first track of a sound or video file, with its channels averaged."""
    av = import_extra("av", "audio", "reading sound")
    with Path(path).expanduser().open("rb") as file:
        if not file.peek(1):
            raise InputError(f"{path} is empty")
        try:
            # A playlist could name other files and addresses.
            options = {"protocol_whitelist": "none"}
            with av.open(file, options=options, metadata_errors="ignore") as container:
                if not container.streams.audio:
                    raise InputError(f"{path} has no sound track")
                return _finite(_resampled(av, container.decode(audio=0), rate), path)
        except (av.FFmpegError, ValueError, OSError) as error:
            fault = getattr(error, "strerror", None) or error
            raise InputError(f"{path} is damaged, or is not a sound file: {fault}") from None


def as_sound(samples: ArrayLike, given_rate: int, rate: int) -> Samples:
    """From floats of -1 to 1, or 16-bit integers, with or without an axis of channels."""
    array = np.asarray(samples)
    if not isinstance(given_rate, Integral) or given_rate < 1:
        raise InputError(f"rate must be a whole number of samples a second, not {given_rate!r}")
    if array.dtype == np.int16:
        array = array / np.float32(2**15)
    if array.dtype.kind != "f":
        raise InputError(f"sound is a path, or floats from -1 to 1, and not {array.dtype} values")
    if array.ndim == 2 and 0 < min(array.shape) <= MOST_CHANNELS:
        array = array.mean(int(np.argmin(array.shape)))
    if array.ndim != 1:
        raise InputError(f"an array of shape {list(array.shape)} is not one recording")
    sound = _finite(np.ascontiguousarray(array, np.float32), "the sound")
    if given_rate == rate or not sound.size:
        return sound
    av = import_extra("av", "audio", "resampling sound")
    frame = av.AudioFrame.from_ndarray(sound[None], format="flt", layout="mono")
    frame.sample_rate, frame.time_base = int(given_rate), Fraction(1, int(given_rate))
    return _resampled(av, [frame], rate)


def _resampled(av: Any, frames: Iterable[Any], rate: int) -> Samples:
    resampler = av.AudioResampler("flt", rate=rate)
    pieces = [
        piece.to_ndarray().reshape(piece.samples, -1).mean(1)
        for frame in chain(frames, [None])
        for piece in resampler.resample(frame)
    ]
    return np.concatenate([np.zeros(0, np.float32), *pieces])


def _finite(sound: Samples, source: object) -> Samples:
    if not np.isfinite(sound).all():
        raise InputError(f"{source} holds samples that are NaN or infinite")
    return sound
