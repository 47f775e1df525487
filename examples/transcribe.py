"""Transcribe speech with Whisper. The encoder's output and the decoder's cache stay on the GPU.

In a clone of wgonnx's repository, the second line downloads the model and exports it, once:

    pip install . torch transformers
    python examples/export_whisper.py whisper-tiny
    python examples/transcribe.py whisper-tiny speech.wav
"""

import argparse
import wave
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import wgonnx

RATE = 16_000
WINDOW = 30 * RATE
MAX_TOKENS = 224
"""For each window: half of what the decoder has positions for."""


def read_wav(path):
    """Mono samples at Whisper's rate, from -1 to 1."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must have 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        sound = frames.reshape(-1, file.getnchannels()).mean(axis=1) / 2**15
        count = len(sound) * RATE // file.getframerate()
    if count == 0:
        raise SystemExit(f"{path} holds no sound")
    return np.fft.irfft(np.fft.rfft(sound), count) * count / len(sound)


def decode(decoder, heard, prompt, end):
    """The likeliest tokens, until the token `end`."""
    cache = {
        info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), info.dtype)
        for info in decoder.inputs
        if info.name.startswith("past")
    }
    present = {name.replace("past", "present"): name for name in cache}
    ids = prompt
    for _ in range(MAX_TOKENS):
        results = decoder.run({"input_ids": [ids], **heard, **cache}, keep=present)
        cache = {past: results[name] for name, past in present.items()}
        token = int(results["logits"][0, : end + 1].argmax())  # Later ones are not text.
        if token == end:
            return
        yield token
        ids = [token]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="what export_whisper.py wrote")
    parser.add_argument("speech", type=Path, help="a WAV file")
    parser.add_argument("--language", default="en")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0.
        tokenizer = tokenizer.compile()
    marks = ["startoftranscript", args.language, "transcribe", "notimestamps", "endoftext"]
    *prompt, end = (tokenizer.token_to_id(f"<|{mark}|>") for mark in marks)
    if None in prompt:
        parser.error(f"Whisper has no language {args.language!r}")
    encoder = wgonnx.Session(args.folder / "encoder.onnx")
    decoder = wgonnx.Session(args.folder / "decoder.onnx")

    sound = read_wav(args.speech)
    for start in range(0, len(sound), WINDOW):
        window = sound[start : start + WINDOW]
        heard = encoder.run({"sound": np.pad(window, (0, WINDOW - len(window)))[None]}, keep=True)
        print(tokenizer.decode(list(decode(decoder, heard, prompt, end))).strip(), flush=True)


if __name__ == "__main__":
    main()
