"""The log-mel spectrogram that Whisper hears, computed on the GPU."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.array import Array
from wgonnx.extend import Tensor, builtin, constant, op
from wgonnx.kernels.reduce import reduce, total
from wgonnx.model import ValueInfo
from wgonnx.tasks import graphs
from wgonnx.tasks.sound import SPEECH_RATE, Samples
from wgonnx.tensor import dtypes, functions

if TYPE_CHECKING:
    from wgpu import GPUDevice

QUIETEST_POWER = 1e-10
DECADES = 8.0
"""How far below its loudest value a spectrogram is cut off."""


@op(domain=graphs.DOMAIN)
def log_mel(sound: Tensor, *, bands: int, frame: int, hop: int, rate: int, dtype: str) -> Tensor:
    hann = np.hanning(frame + 1)[:-1]
    padded = builtin("Pad", sound, constant([frame // 2] * 2), mode="reflect").reshape(
        [1, sound.size + frame // 2 * 2, 1]
    )
    spectrum = builtin("STFT", padded, constant(hop), constant(hann, np.float32))
    power = total(spectrum * spectrum, [3]).slice(1, 0, sound.size // hop)
    mel = builtin("MatMul", power, constant(_filters(bands, frame, rate), np.float32))
    level = functions.log(functions.maximum(mel, QUIETEST_POWER)) / math.log(10)
    floor = reduce(level, functions.maximum, [1, 2], keep=True) - DECADES
    return (functions.maximum(level, floor) / 4.0 + 1.0).swap(1, 2).cast(np.dtype(dtype))


def _filters(bands: int, frame: int, rate: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, or 15 mels."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(rate / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels / 15, np.exp((mels - 15) * step)) * 1000
    hertz = np.fft.rfftfreq(frame, 1 / rate)
    corners = zip(edges, edges[1:], edges[2:], strict=False)
    return np.stack([np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners], 1)


class Spectrogram:
    """settings: those of preprocessor_config.json. info: the input that takes the result."""

    def __init__(
        self, settings: Mapping[str, Any], info: ValueInfo, device: GPUDevice | None = None
    ) -> None:
        self.rate: int = settings.get("sampling_rate", SPEECH_RATE)
        self.samples: int = settings.get("n_samples", settings.get("chunk_length", 30) * self.rate)
        """The length of the window that Whisper hears at once."""
        declared = (info.shape or (None, None))[-2]
        attributes = {
            "bands": declared if isinstance(declared, int) else settings.get("feature_size", 80),
            "frame": settings.get("n_fft", 400),
            "hop": settings.get("hop_length", 160),
            "rate": self.rate,
            "dtype": (info.dtype or dtypes.FLOAT32).name,
        }
        inputs = [graphs.fed("sound", np.float32, self.samples)]
        self.session = graphs.lone(log_mel, inputs, ["features"], attributes, device=device)

    def __call__(self, sound: Samples) -> Array:
        """Of one window at most, which is filled up with silence."""
        window = np.pad(sound, (0, self.samples - len(sound)))
        features: Array = self.session.run({"sound": window}, keep=True)["features"]
        return features
