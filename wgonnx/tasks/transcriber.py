"""`Transcriber`: text from speech, with Whisper as Optimum exports it."""

from __future__ import annotations

import os
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgonnx.errors import InputError
from wgonnx.progress import progress
from wgonnx.session import Session
from wgonnx.tasks.decoder import Decoder, Reading
from wgonnx.tasks.naming import Name, companion, locate, part_of
from wgonnx.tasks.repository import ModelFile
from wgonnx.tasks.sound import Samples, as_sound, read_sound
from wgonnx.tasks.spectrogram import Spectrogram
from wgonnx.tasks.task import Task
from wgonnx.tasks.transcript import Segment, Transcript
from wgonnx.tasks.whisper import SECONDS_PER_TICK, Rules, Vocabulary

Sound = str | os.PathLike[str] | ArrayLike

DECODERS = ("decoder_model_merged", "decoder_model")
FEATURES, HIDDEN, HEARD = "input_features", "last_hidden_state", "encoder_hidden_states"

SILENCE = 1e-4
"""A window whose samples span no more than this is not listened to. Whisper would invent words."""
SHORTEST_SECONDS = 0.1
"""Nor is a rest that is shorter than this."""

# From Whisper's paper, section 4.5.
NO_SPEECH, DOUBTFUL = 0.6, -1.0
"""A window has no speech if that is so probable, and its tokens' mean logarithm is so low."""
REPETITIVE = 2.4
"""A text that compresses by this factor is stuck in a loop, and is tried again, warmer."""
TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class Transcriber(Task):
    """Writes down speech, of any length.

    >>> Transcriber("Xenova/whisper-tiny").transcribe("phone.wav").text

    model: a folder or a Hub id, or one of the model's ONNX files.
    variant: which of its files, such as 'quantized' or 'fp16'.
    options: those of `Session`.
    """

    def __init__(self, model: Name, *, variant: str | None = None, **options: Any) -> None:
        encoder, decoder = _parts(locate(model, variant, DECODERS))
        self._vocabulary = Vocabulary(decoder)
        self._encoder = Session(encoder.path(), [HIDDEN], **options)
        self._decoder = Decoder(decoder, [HEARD], **options)
        device, settings = self._encoder.device, encoder.settings("preprocessor_config.json")
        bands = {"feature_size": encoder.config().get("num_mel_bins", 80)}
        self._spectrogram = Spectrogram(bands | settings, self._encoder.inputs[0], device)
        self._rules = Rules(self._vocabulary, device)
        helpers = self._spectrogram.session, self._rules.session
        super().__init__(decoder, self._encoder, *self._decoder.sessions, *helpers)

    def transcribe(self, sound: Sound, **settings: Any) -> Transcript:
        """All of it at once. It takes what `stream` takes."""
        samples = self._samples(sound, settings.pop("rate", None))
        segments, done = [], 0.0
        with progress("Transcribing", len(samples) / self._spectrogram.rate) as advance:
            for segment in self.stream(samples, **settings):
                segments.append(segment)
                advance(segment.end - done)
                done = segment.end
        return Transcript(tuple(segments))

    def stream(
        self,
        sound: Sound,
        *,
        rate: int | None = None,
        language: str | None = None,
        translate: bool = False,
    ) -> Iterator[Segment]:
        """Its segments, as they are heard.

        sound: a sound or video file, or samples from -1 to 1.
        rate: that of the samples, if it is not 16,000 a second.
        language: a code such as 'de'. By default it is told from the first speech.
        translate: write English, whatever is spoken.
        """
        self._vocabulary.check(language, translate)
        language = language if self._vocabulary.is_multilingual else "en"
        return self._segments(self._samples(sound, rate), language, translate)

    def _samples(self, sound: Sound, rate: int | None) -> Samples:
        wanted = self._spectrogram.rate
        if isinstance(sound, str | os.PathLike):
            return read_sound(sound, wanted)
        return as_sound(sound, wanted if rate is None else rate, wanted)

    def _segments(self, sound: Samples, language: str | None, translate: bool) -> Iterator[Segment]:
        rate, place = self._spectrogram.rate, 0
        while len(sound) - place >= SHORTEST_SECONDS * rate:
            window = sound[place : place + self._spectrogram.samples]
            spoken, tokens = self._listen(window, language, translate)
            spans, done = self._spans(tokens, len(window) / rate)
            for start, end, text in spans:
                language = spoken
                start, end = (round(place / rate + time, 3) for time in (start, end))
                yield Segment(start, end, text, spoken)
            place += round(done * rate)

    def _listen(
        self, window: Samples, language: str | None, translate: bool
    ) -> tuple[str, list[int]]:
        """The language of a window and its tokens, of which there are none if nobody speaks."""
        if np.ptp(window) <= SILENCE:
            return "", []
        vocabulary = self._vocabulary
        heard = self._encoder.run({FEATURES: self._spectrogram(window)}, keep=True)[HIDDEN]
        reading = self._decoder.read(Reading(given={HEARD: heard}), [vocabulary.start])
        assert reading.scores is not None
        guess = self._rules.language(reading.scores)
        language = language or vocabulary.tokenizer.token_of(guess.token).strip("<|>")
        reading = self._decoder.read(reading, vocabulary.task(language, translate))
        for temperature in TEMPERATURES:
            tokens, confidence = self._decode(reading, temperature)
            if guess.no_speech > NO_SPEECH and confidence < DOUBTFUL:
                return language, []
            text = self._text(tokens).encode()
            if len(text) <= REPETITIVE * len(zlib.compress(text)):
                break
        return language, tokens

    def _decode(self, reading: Reading, temperature: float) -> tuple[list[int], float]:
        """The tokens before `end`, and the mean logarithm of their probabilities."""
        generator = np.random.default_rng(0)
        tokens, logarithms = list[int](), list[float]()
        for _ in range(self._vocabulary.positions // 2):
            reading = self._decoder.read(reading, tokens[-1:])
            assert reading.scores is not None
            choice = self._rules.following(reading.scores, tokens, temperature, generator.random())
            logarithms.append(choice.log_probability)
            if choice.token == self._vocabulary.end:
                break
            tokens.append(choice.token)
        return tokens, statistics.fmean(logarithms)

    def _spans(
        self, tokens: Sequence[int], seconds: float
    ) -> tuple[list[tuple[float, float, str]], float]:
        """A window's segments, and where the next begins: at a last segment that is left open."""
        first = self._vocabulary.first_time
        places = [place for place, token in enumerate(tokens) if token >= first]
        times = [min((tokens[place] - first) * SECONDS_PER_TICK, seconds) for place in places]
        done = seconds
        if len(places) == 1:  # Nothing was closed, so it is all one segment.
            places, times = [*places, len(tokens)], [*times, seconds]
        elif len(places) % 2:
            done = times[-2]
        spans = [
            (times[n], times[n + 1], self._text(tokens[places[n] : places[n + 1]]))
            for n in range(0, len(places) - 1, 2)
        ]
        return [(start, end, text) for start, end, text in spans if text and start < end], done

    def _text(self, tokens: Sequence[int]) -> str:
        words = [token for token in tokens if token < self._vocabulary.end]
        return " ".join(self._vocabulary.tokenizer.decode(words).split())


def _parts(file: ModelFile) -> tuple[ModelFile, ModelFile]:
    """The encoder and the decoder, from either of them."""
    encoder = companion(file, ["encoder_model"])
    decoder = file if part_of(file) in DECODERS else companion(file, DECODERS)
    if encoder is None or decoder is None:
        raise InputError(
            f"{file} is not Whisper as Optimum exports it, with an encoder_model.onnx and a "
            "decoder_model_merged.onnx"
        )
    return encoder, decoder
