"""Turns a recording into the tensor that an input takes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError
from wgonnx.model import ValueInfo
from wgonnx.tasks.sound import SPEECH_RATE, read_sound
from wgonnx.tasks.spectrogram import Spectrogram
from wgonnx.tensor import dtypes

SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff"}
_WHISPER = "WhisperFeatureExtractor"
_WAVEFORM = "Wav2Vec2FeatureExtractor"


def sound_feed(
    path: Path, info: ValueInfo, settings: Mapping[str, Any], rate: int | None
) -> NDArray[Any]:
    """Whisper's spectrogram, or else a row of samples. `settings` are the preprocessor's."""
    usual = _WHISPER if info.shape and info.shape[1:] in ((80, 3000), (128, 3000)) else None
    kind = settings.get("feature_extractor_type", usual)
    if kind not in (_WHISPER, _WAVEFORM, None) or (kind is None and "feature" in info.name):
        raise InputError(
            f"{info.name!r} takes features of sound, and wgonnx makes only Whisper's, by its "
            "preprocessor_config.json.\n  Compute them yourself, and feed them with --input."
        )
    if info.dtype is not None and not dtypes.is_float(info.dtype):
        raise InputError(f"{info.name!r} takes {dtypes.name(info.dtype)}, but sound is floats")
    rate = rate or settings.get("sampling_rate", SPEECH_RATE)
    if not (sound := read_sound(path, rate)).size:
        raise InputError(f"{path} holds no sound")
    if kind == _WHISPER:
        spectrogram = Spectrogram(settings, info)
        if len(sound) > spectrogram.samples:
            raise InputError(
                f"{path} lasts {len(sound) / rate:.1f} s, but Whisper hears "
                f"{spectrogram.samples / rate:g} s at once. `wgonnx transcribe` takes any length."
            )
        return spectrogram(sound).numpy()
    if settings.get("do_normalize"):
        sound = (sound - sound.mean()) / np.sqrt(sound.var() + 1e-7)
    return sound.astype(info.dtype or dtypes.FLOAT32)
