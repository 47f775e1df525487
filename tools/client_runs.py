"""Published packages, each used as its own manual says. Nothing here knows of wgonnx.

    python tools/client_runs.py NAME FOLDER RESULT_FILE

`clients.py` runs these on both engines. The name `prepare` fills FOLDER with what they read.
"""

from __future__ import annotations

import itertools
import pickle
import sys
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_AS_ONNX = "Xenova/all-MiniLM-L6-v2"
DECODER = "distilbert/distilgpt2"
TRANSLATOR = "google-t5/t5-small"
LISTENER = "Xenova/whisper-tiny"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = ["A heron stood in the shallows.", "The night train to the coast leaves at ten."]
RATE = 16_000

CLIENTS: dict[str, Callable[[Path], Any]] = {}


def client(function: Callable[[Path], Any]) -> Callable[[Path], Any]:
    CLIENTS[function.__name__] = function
    return function


def prepare(folder: Path) -> None:
    from optimum import onnxruntime as optimum
    from PIL import Image, ImageDraw, ImageFont
    from scipy.signal import resample_poly
    from skimage.data import astronaut

    for name, kind, source in [
        ("encoder", optimum.ORTModelForFeatureExtraction, ENCODER),
        ("decoder", optimum.ORTModelForCausalLM, DECODER),
        ("translator", optimum.ORTModelForSeq2SeqLM, TRANSLATOR),
    ]:
        if not (folder / name).exists():
            kind.from_pretrained(source, export=True).save_pretrained(folder / name)
            tokenizer(source).save_pretrained(folder / name)
    for name, words, size in [
        ("sign", "Platform 9 is closed", (320, 64)),
        ("code", "k7m2", (96, 48)),
    ]:
        picture = Image.new("RGB", size, "white")
        ImageDraw.Draw(picture).text((12, 8), words, "black", ImageFont.load_default(28))
        picture.save(folder / f"{name}.png")
    Image.fromarray(astronaut()).save(folder / "portrait.png")  # NASA's, in the public domain.

    samples, rate = spoken("Alexa, what is the weather?")
    silence = np.zeros(RATE // 2)
    sound = np.concatenate([silence, resample_poly(samples, RATE, rate), silence])
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((sound * 25_000).astype("<i2").tobytes())


def tokenizer(source: str | Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(source)


def spoken(words: str) -> tuple[Any, int]:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    files = [hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")]
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (chunk,) = PiperVoice.load(*files).synthesize(words, without_noise)
    return chunk.audio_float_array, chunk.sample_rate


def speech(folder: Path) -> Any:
    with wave.open(str(folder / "speech.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


@client
def fastembed(folder: Path) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=ENCODER_AS_ONNX)
    TextEmbedding.add_custom_model(ENCODER_AS_ONNX, PoolingType.MEAN, True, source, dim=384)
    model = TextEmbedding(ENCODER_AS_ONNX, cache_dir=str(folder / "fastembed"))
    return [*model.embed(SENTENCES), *model.embed(SENTENCES, batch_size=1, parallel=2)]


@client
def nudenet(folder: Path) -> Any:
    from nudenet import NudeDetector

    found = NudeDetector().detect(str(folder / "portrait.png"))
    return [[each["class"], each["score"], np.array(each["box"])] for each in found]


@client
def openwakeword(folder: Path) -> Any:
    from openwakeword.model import Model

    np.random.seed(0)  # noqa: NPY002 (it fills its buffers from the global generator)
    scores = Model(vad_threshold=0.1).predict_clip(str(folder / "speech.wav"), padding=1)
    return np.array([list(frame.values()) for frame in scores], np.float32)


@client
def ddddocr(folder: Path) -> Any:
    from ddddocr import DdddOcr

    picture = (folder / "code.png").read_bytes()
    words = [DdddOcr(show_ad=False, beta=beta).classification(picture) for beta in (False, True)]
    detector = DdddOcr(det=True, ocr=False, show_ad=False)
    return [*words, np.array(detector.detection((folder / "sign.png").read_bytes()))]


@client
def optimum_features(folder: Path) -> Any:
    from optimum.onnxruntime import ORTModelForFeatureExtraction

    feeds = tokenizer(folder / "encoder")(SENTENCES, padding=True, return_tensors="pt")
    load = ORTModelForFeatureExtraction.from_pretrained
    models = [load(folder / "encoder", use_io_binding=binds) for binds in (False, True)]
    return [model(**feeds).last_hidden_state.numpy() for model in models]


def generated(kind: Any, folder: Path, prompt: str) -> Any:
    """Greedily and with beams, without IO binding and with it."""
    feeds, results = tokenizer(folder)([prompt], return_tensors="pt"), []
    models = (kind.from_pretrained(folder, use_io_binding=binds) for binds in (False, True))
    for model, beams in itertools.product(models, (1, 3)):
        options = {"output_logits": True, "return_dict_in_generate": True}
        answer = model.generate(**feeds, max_new_tokens=6, num_beams=beams, **options)
        results += [answer.sequences.numpy(), answer.logits[-1].numpy()]
    return results


@client
def optimum_generation(folder: Path) -> Any:
    from optimum.onnxruntime import ORTModelForCausalLM

    return generated(ORTModelForCausalLM, folder / "decoder", "The night train to the")


@client
def optimum_translation(folder: Path) -> Any:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    prompt = f"translate English to German: {SENTENCES[1]}"
    return generated(ORTModelForSeq2SeqLM, folder / "translator", prompt)


@client
def sentence_transformers(folder: Path) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder / "encoder"), backend="onnx").encode(SENTENCES)


@client
def rapidocr(folder: Path) -> Any:
    from rapidocr import RapidOCR

    found = RapidOCR(params={"Det.limit_side_len": 96})(folder / "sign.png")
    return [*found.txts, np.array(found.scores), found.boxes]


@client
def piper(folder: Path) -> Any:
    return spoken("Mind the gap.")[0]


@client
def silero_vad(folder: Path) -> Any:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.tensor(speech(folder) / 32768).float()
    return [get_speech_timestamps(sound, model), model.audio_forward(sound, RATE).numpy()]


@client
def faster_whisper(folder: Path) -> Any:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    sound = (speech(folder) / 32768).astype(np.float32)
    return [get_speech_timestamps(sound), get_vad_model()(sound[: len(sound) // 512 * 512])]


@client
def onnx_asr(folder: Path) -> Any:
    from onnx_asr import load_model

    return [load_model(LISTENER).recognize(str(folder / "speech.wav"), language="en")]


@client
def magika(folder: Path) -> Any:
    from magika import Magika

    paths = [Path(np.__file__), folder / "sign.png", folder / "speech.wav"]
    return [[str(found.output.label), found.score] for found in Magika().identify_paths(paths)]


if __name__ == "__main__":
    name, folder, result_file = sys.argv[1:]
    result = {**CLIENTS, "prepare": prepare}[name](Path(folder))
    Path(result_file).write_bytes(pickle.dumps(result))
