"""`Transcriber`, `wgonnx transcribe` and sound as a feed, on a Whisper that follows a script."""

import av
import numpy as np
import pytest

from cli_support import printed, refusal, report, saved, wgonnx
from task_support import (
    ENGLISH,
    NO_SPEECH,
    TEXT_END,
    TIME,
    tone,
    whisper_folder,
    write,
    write_wav,
)
from wgonnx import InputError, Transcriber
from wgonnx.model import ValueInfo
from wgonnx.tasks import transcriber as transcribing
from wgonnx.tasks.sound import as_sound, read_sound
from wgonnx.tasks.spectrogram import Spectrogram


def script(*parts):
    """Floats are times in seconds, and strings are spelt out."""
    steps = []
    for part in parts:
        if isinstance(part, str):
            steps += [{byte: 30} for byte in part.encode()]
        else:
            steps.append(part if isinstance(part, dict) else {TIME + round(part * 50): 30})
    return [*steps, {TEXT_END: 30}]


def heard(transcriber, sound, **settings):
    return [(s.start, s.end, s.text) for s in transcriber.transcribe(sound, **settings).segments]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    words = script(0.2, " Ja", 0.8, 0.8, " grün", 1.5, 1.5, " ab")
    return whisper_folder(tmp_path_factory.mktemp("whisper"), words)


@pytest.fixture(scope="module")
def transcriber(folder):
    with Transcriber(folder) as transcriber:
        yield transcriber


def test_a_window_begins_where_a_segment_was_left_open(transcriber):
    assert heard(transcriber, tone(2.5)) == [
        (0.2, 0.8, "Ja"),
        (0.8, 1.5, "grün"),
        (1.7, 2.3, "Ja"),
        (2.3, 2.5, "grün"),
    ]


def test_the_language_is_detected_unless_it_is_given(transcriber):
    assert transcriber.transcribe(tone(1)).language == "de"
    assert transcriber.transcribe(tone(1), language="en").language == "en"
    with pytest.raises(InputError, match="no language 'German'. It has: de en"):
        transcriber.transcribe(tone(1), language="German")


def test_silence_is_skipped(transcriber):
    assert heard(transcriber, np.zeros(0)) == heard(transcriber, np.full(50_000, 0.1)) == []
    assert heard(transcriber, np.concatenate([np.zeros(32_000), tone(0.8)])) == [(2.2, 2.8, "Ja")]


def test_tokens_follow_whispers_rules(tmp_path):
    a, b, banned = ord("a"), ord("b"), ord("#")
    steps = script(
        {a: 50, TIME + 51: 40, TIME + 10: 30},  # It opens with a time, in the first second.
        {TIME + 20: 50, banned: 45, ENGLISH: 40, a: 30},  # Then comes text.
        {TIME + 5: 50, b: 30},  # Time does not run backwards.
        {b: 30, TIME + 30: 29.8, TIME + 31: 29.7},  # The times together outweigh a word.
        {a: 50, TEXT_END: 30},  # No text stands between two segments.
    )
    assert heard(Transcriber(whisper_folder(tmp_path, steps)), tone(1)) == [(0.2, 0.6, "ab")]


def test_doubtful_words_count_only_where_speech_is_probable(tmp_path):
    steps = script(0.0, *[dict.fromkeys(b"bcdefg", 30) | {ord("a"): 30.1}] * 8, 1.0)
    for name, wanted in ((NO_SPEECH, []), (ENGLISH, [(0.0, 1.0, "a" * 8)])):
        assert heard(Transcriber(whisper_folder(tmp_path, steps, {name: 30})), tone(1)) == wanted


def test_a_loop_is_tried_again_warmer(tmp_path, monkeypatch):
    monkeypatch.setattr(transcribing, "REPETITIVE", 1.2)
    steps = script(0.0, *[dict.fromkeys(range(97, 123), 30) | {97: 30.1}] * 20, 1.0)
    ((_, _, text),) = heard(Transcriber(whisper_folder(tmp_path, steps)), tone(1))
    assert len(text) == 20
    assert len(set(text)) > 5


def test_the_spectrogram_is_whispers():
    sound = tone(0.3) + tone(0.3, hertz=3000) / 10
    features = Spectrogram({"chunk_length": 2}, ValueInfo("x"))(sound).numpy()
    assert features.shape == (1, 80, 200)
    got = features[0, [0, 11, 54, 11, 79], [0, 10, 10, 30, 199]]
    wanted = [0.986, 1.4382, 0.814, 1.2929, -0.5618]  # By transformers' WhisperFeatureExtractor.
    np.testing.assert_allclose(got, wanted, atol=1e-3)


def encoded(path, codec, rate, layout):
    frame = av.AudioFrame.from_ndarray(tone(1, rate)[None], format="flt", layout="mono")
    frame.sample_rate = rate
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.wav", "pcm_s24le", 96_000, "7.1"),
        ("a.wav", "pcm_mulaw", 8_000, "mono"),
        ("a.flac", "flac", 22_050, "stereo"),
        ("a.mp3", "mp3", 44_100, "stereo"),
        ("a.m4a", "aac", 48_000, "mono"),
    ],
)
def test_formats_rates_and_channels(tmp_path, name, codec, rate, layout):
    sound = read_sound(encoded(tmp_path / name, codec, rate, layout), 16_000)
    assert abs(len(sound) - 16_000) < 500
    assert np.abs(np.fft.rfft(sound, 16_000)).argmax() == 440


def test_channels_are_averaged_and_high_notes_do_not_fold_back(tmp_path):
    stereo = np.stack([tone(1, 48_000), tone(1, 48_000, hertz=15_000)], 1)
    path = write_wav(tmp_path / "a.wav", stereo, 48_000)
    for sound in (
        read_sound(path, 16_000),
        *(as_sound(x, 48_000, 16_000) for x in (stereo, stereo.T)),
    ):
        np.testing.assert_allclose(sound[100:-100], tone(1)[100:-100] / 2, atol=1e-3)


@pytest.mark.parametrize(
    ("sound", "message"),
    [([1, 2], "floats from -1 to 1"), ([np.nan], "NaN"), (np.zeros((9, 9)), "not one recording")],
)
def test_bad_samples(transcriber, sound, message):
    with pytest.raises(InputError, match=message):
        transcriber.transcribe(sound)


def test_the_command(folder, tmp_path):
    path = write_wav(tmp_path / "été.wav", tone(1.5))
    assert printed("transcribe", folder, path) == "Ja\ngrün\n"
    whole = report("transcribe", folder, path, "--save", tmp_path / "a.srt")
    assert (whole["text"], whole["language"]) == ("Ja grün", "de")
    subtitles = "1\n00:00:00,200 --> 00:00:00,800\nJa\n\n2\n00:00:00,800 --> 00:00:01,500\ngrün\n\n"
    assert (tmp_path / "a.srt").read_text("utf-8") == subtitles
    outcome = wgonnx("transcribe", folder, write_wav(path, np.zeros(0)), "--srt")
    assert (outcome.status, outcome.out) == (0, "")
    assert "no speech" in outcome.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.wav", "", "a.wav is empty"),
        ("a.wav", "RIFF and no more", "a.wav is damaged, or is not a sound file"),
        ("a.txt", "ffconcat version 1.0\nfile b.wav\n", "is not a sound file"),
        ("a.pgm", "P2 1 1 255 0\n", "has no sound track"),
    ],
)
def test_bad_files(folder, tmp_path, monkeypatch, name, content, message):
    monkeypatch.chdir(write(tmp_path, {name: content}))
    write_wav("b.wav", tone(1))
    assert message in refusal("transcribe", folder, name)


def test_sound_as_a_feed(folder, tmp_path):
    path = write_wav(tmp_path / "a.wav", tone(0.1, 8_000), 8_000)
    model = saved(tmp_path, "m (float[batch, n] x) => (y) { y = Identity(x) }")
    got = report("infer", model, "-a", path, "--rate", 8_000)["outputs"]["y"]["data"]
    np.testing.assert_allclose(got, tone(0.1, 8_000)[None], atol=1e-4)
    encoder = folder / "onnx" / "encoder_model.onnx"
    features = report("infer", encoder, "--input", path, "--output-name", "input_features")
    assert features["outputs"]["input_features"]["shape"] == [1, 80, 200]
    assert "hears 2 s at once" in refusal("infer", encoder, "-a", write_wav(path, tone(3)))


def test_bench_takes_sizes_from_the_model_or_asks(folder, tmp_path):
    feeds = report("bench", folder, "--variant", "encoder_model", "--runs", 1)["feeds"]
    assert feeds[0]["shape"] == [1, 80, 200]
    alone = tmp_path / "alone.onnx"
    alone.write_bytes((folder / "onnx" / "encoder_model.onnx").read_bytes())
    assert "--set feature_size=80 --set frames=128" in refusal("bench", alone)
    assert "[1, 80, 200]" in printed("bench", alone, "--set", "frames=200", "--runs", 1)
