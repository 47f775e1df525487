"""Build the model zoo: real ONNX models, each with inputs and expected outputs.

    python tools/zoo.py [NAME ...] [--dir DIR]

Every model lands in ONNX's standard test layout::

    DIR/NAME/model.onnx
    DIR/NAME/test_data_set_K/input_I.pb, output_I.pb   (named TensorProtos)
    DIR/NAME/tolerance.json                            (read by run_cases.py and race.py)

Set 0 is the benchmark shape; models with dynamic axes have a second set of another shape.
Graphs are left as their publisher or exporter wrote them, with no simplification. Expected
outputs come from ONNX Runtime's CPU provider with graph optimisations off. A model whose
folder exists is skipped: delete the folder to rebuild it.

Each output may be off by 1e-3 in relative L2 norm (ONNX Runtime's other configurations reach
about 1e-4 or less), except for these.

    minilm-fp16   1e-2 with float16 arithmetic; the reference computes in float32.
    minilm-q8     0.2; a last-bit difference moves a value to the next 8-bit step, and noise
                  of a few last bits in the weights moved the output by up to 0.135.
    kokoro        1, which checks little more than shapes; built only when named.
                  It takes the Atan of STFT bins that hold rounding noise, and ONNX Runtime's
                  own waveform changes by half when optimisations are switched on.

Packages:
    every entry:       numpy onnx onnxruntime huggingface_hub
    text entries:      tokenizers
    exported entries:  torch transformers onnxscript (all but minilm*, piper and kokoro)
    minilm-fp16:       sympy
    smollm2-q4:        onnx-ir
"""

from __future__ import annotations

import argparse
import json
import logging
import shutil
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

DEFAULT_DIR = Path.home() / ".cache" / "wgonnx-zoo"
OPSET = 18

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

SENTENCES = (
    "The ferry left the harbour at six, before the fog had lifted from the water.",
    "Nobody on board expected the crossing to take more than two hours.",
    (
        "A retired teacher sat by the window and counted the gulls that followed the wake, "
        "while her grandson asked why ships made of steel do not sink when a single coin, "
        "dropped over the rail, goes straight to the bottom."
    ),
    "She told him that a hull pushes aside more water than it weighs.",
    "He thought about this for a while and then asked for a sandwich.",
    (
        "By noon the engine had stopped twice, the coffee had run out, and the captain was "
        "explaining over the loudspeaker that a tug was on its way from the island."
    ),
    "They arrived at dusk, and the boy said it had been the best day of the summer.",
)
PHONEMES = (
    "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚɹ æt sˈɪks.",
    "ɡˈʊd mˈɔːɹnɪŋ.",
)


@dataclass(frozen=True)
class Entry:
    """How to make one model file, and the input sets to record for it."""

    build: Callable[[Path], None]
    feeds: Callable[[ort.InferenceSession], list[Feeds]]
    relative_l2: float = 1e-3


# Models that are downloaded or converted


def hub_file(repo: str, filename: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(repo, filename))


def download(repo: str, filename: str, path: Path) -> None:
    shutil.copyfile(hub_file(repo, filename), path)


def sibling(name: str, path: Path) -> onnx.ModelProto:
    """Load another entry of the zoo that `path` is being built in, making it if needed."""
    return onnx.load(ensure(name, path.parent.parent) / "model.onnx")


def build_minilm_fp16(path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(sibling("minilm", path), keep_io_types=True))
    model.topological_sort(is_deterministic=True)  # the converter appends its Casts last
    onnx.save(model.model, path)


def build_smollm2_q4(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.WARNING)
    quantizer = MatMulNBitsQuantizer(sibling("smollm2", path), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.topological_sort()
    onnx.save(quantizer.model.model, path)


def build_one_op(path: Path) -> None:
    """So little work that a run's time is all overhead."""
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    graph = "one_op (float[1024] x) => (float[1024] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f"{header} {graph}"), path)


# Models that are exported from PyTorch


def export(
    module: Any,
    call: Callable[..., Any],
    inputs: Feeds,
    outputs: list[str],
    axes: dict[str, dict[int, str]],
    path: Path,
    *,
    dynamo: bool,
) -> None:
    """Export `call(module, *inputs)`, with the torch.export or the TorchScript exporter."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *args: torch.Tensor) -> Any:
            return call(self.model, *args)

    options: dict[str, Any]
    if dynamo:
        shapes = tuple(axes.get(name) for name in inputs)
        options = {"dynamic_shapes": {"args": shapes}, "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": axes, "opset_version": OPSET}
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(),
            tuple(torch.from_numpy(value) for value in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=outputs,
            dynamo=dynamo,
            **options,
        )


def export_classifier(model: Any, path: Path, *, dynamo: bool) -> None:
    export(
        model,
        lambda m, pixels: m(pixel_values=pixels).logits,
        {"pixel_values": images(2, seed=9)},  # torch.export would freeze a batch of 1
        ["logits"],
        {"pixel_values": {0: "batch_size"}, "logits": {0: "batch_size"}},
        path,
        dynamo=dynamo,
    )


def build_classifier(repo: str, path: Path) -> None:
    from transformers import AutoModelForImageClassification

    export_classifier(AutoModelForImageClassification.from_pretrained(repo), path, dynamo=True)


def build_mobilenetv2(path: Path) -> None:
    """Random weights, with batch-norm statistics fitted so that activations stay O(1)."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    config = MobileNetV2Config(num_labels=1001)
    model: Any = MobileNetV2ForImageClassification(config)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                torch.nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1.0)
                layer.bias.uniform_(0.0, 1.0)
                layer.momentum = 1.0
        model.train()(pixel_values=torch.from_numpy(images(8, seed=8)))
    export_classifier(model, path, dynamo=False)


def build_whisper_encoder(path: Path) -> None:
    from transformers import WhisperModel

    export(
        WhisperModel.from_pretrained(WHISPER).get_encoder(),
        lambda m, features: m(features).last_hidden_state,
        {"input_features": np.zeros((1, 80, 3000), np.float32)},
        ["last_hidden_state"],
        {"input_features": {0: "batch_size"}, "last_hidden_state": {0: "batch_size"}},
        path,
        dynamo=False,
    )


def build_decoder(repo: str, path: Path) -> None:
    """A causal language model with a key/value cache, under Optimum's input and output names."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    head_size = config.hidden_size // config.num_attention_heads
    slots = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]

    def step(m: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
            # Hold the inputs themselves, or the graph records joining them to an empty tensor.
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        out = m(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    past = {f"past_key_values.{s}": np.zeros((2, heads, 5, head_size), np.float32) for s in slots}
    tokens = {0: "batch_size", 1: "sequence_length"}
    axes = {
        "input_ids": tokens,
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
        "position_ids": tokens,
        "logits": tokens,
        **{name: {0: "batch_size", 2: "past_sequence_length"} for name in past},
        **{f"present.{s}": {0: "batch_size", 2: "total_sequence_length"} for s in slots},
    }
    inputs = decoder_step(np.ones((2, 3), np.int64), past)
    inputs["attention_mask"][0, 0] = 0  # padding, so that the trace keeps the masking code
    outputs = ["logits", *(f"present.{s}" for s in slots)]
    export(model, step, inputs, outputs, axes, path, dynamo=False)


# Inputs


def images(batch: int, seed: int, size: int = 224) -> NDArray[np.float32]:
    """Normalised RGB noise with the 1/f spectrum and correlated channels of a photograph."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(batch, 1, size, size)) + 0.4 * rng.normal(size=(batch, 3, size, size))
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    pixels = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 1 / size))
    return np.asarray(np.clip(pixels / pixels.std(), -2.1, 2.6), np.float32)


def image_feeds(_: ort.InferenceSession) -> list[Feeds]:
    return [{"pixel_values": images(1, seed=0)}, {"pixel_values": images(2, seed=1)}]


def tokenizer(repo: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hub_file(repo, "tokenizer.json"))


def minilm_feeds(_: ort.InferenceSession) -> list[Feeds]:
    def encode(texts: list[str], length: int) -> Feeds:
        tok = tokenizer(MINILM)
        tok.enable_truncation(length)
        tok.enable_padding(length=length)
        rows = tok.encode_batch(texts)
        return {
            "input_ids": np.array([row.ids for row in rows], np.int64),
            "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
            "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
        }

    return [encode([" ".join(SENTENCES)], 128), encode(list(SENTENCES[:3]), 37)]


def decoder_step(ids: NDArray[np.int64], past: Feeds) -> Feeds:
    batch, count = ids.shape
    start = next(iter(past.values())).shape[2]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, start + count), np.int64),
        "position_ids": np.tile(np.arange(start, start + count, dtype=np.int64), (batch, 1)),
        **past,
    }


def decoder_feeds(repo: str, session: ort.InferenceSession) -> list[Feeds]:
    """One decode step after 64 tokens, then the prefill of those tokens with an empty cache."""
    ids = np.array([tokenizer(repo).encode(" ".join(SENTENCES)).ids], np.int64)
    empty = {
        arg.name: np.zeros((1, arg.shape[1], 0, arg.shape[3]), np.float32)
        for arg in session.get_inputs()
        if arg.name.startswith("past_key_values")
    }
    prefill = decoder_step(ids[:, :64], empty)
    present = session.run([name.replace("past_key_values", "present") for name in empty], prefill)
    return [decoder_step(ids[:, 64:65], dict(zip(empty, present, strict=True))), prefill]


def whisper_feeds(_: ort.InferenceSession) -> list[Feeds]:
    from transformers import WhisperFeatureExtractor

    def hum(seconds: int, seed: int) -> NDArray[np.float32]:
        """A voice-like sound at 16 kHz: harmonics of a gliding pitch, cut into syllables."""
        rng = np.random.default_rng(seed)
        t = np.arange(seconds * 16000) / 16000
        phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(2 * t)) / 16000
        voice = sum(rng.uniform(0.2, 1) / k * np.sin(k * phase) for k in range(1, 24))
        sound = 0.2 * voice * np.sin(11 * t) ** 2 + 0.003 * rng.normal(size=t.size)
        return np.asarray(sound, np.float32)

    extract = WhisperFeatureExtractor.from_pretrained(WHISPER)
    return [
        {"input_features": extract(clips, sampling_rate=16000, return_tensors="np").input_features}
        for clips in ([hum(20, 0)], [hum(3, 1), hum(30, 2)])
    ]


def piper_feeds(_: ort.InferenceSession) -> list[Feeds]:
    """Both noise scales are 0, which cancels the graph's two RandomNormalLike nodes."""
    config = Path(hub_file(PIPER, PIPER_VOICE + ".json")).read_text(encoding="utf-8")
    table = json.loads(config)["phoneme_id_map"]
    sets: list[Feeds] = []
    for phonemes in PHONEMES:
        ids = [i for symbol in "_".join(f"^{phonemes}$") for i in table[symbol]]
        sets.append(
            {
                "input": np.array([ids], np.int64),
                "input_lengths": np.array([len(ids)], np.int64),
                "scales": np.array([0, 1, 0], np.float32),
            }
        )
    return sets


def kokoro_feeds(_: ort.InferenceSession) -> list[Feeds]:
    """The style vector is seeded noise, so the voice is not one of the published ones."""
    config = Path(hub_file(KOKORO, "tokenizer.json")).read_text(encoding="utf-8")
    table = json.loads(config)["model"]["vocab"]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return [
        {
            "input_ids": np.array([[0, *(table[symbol] for symbol in phonemes), 0]], np.int64),
            "style": style,
            "speed": np.ones(1, np.float32),
        }
        for phonemes in PHONEMES
    ]


ZOO = {
    "one-op": Entry(build_one_op, lambda _: [{"x": np.linspace(-1, 1, 1024, dtype=np.float32)}]),
    "resnet50": Entry(partial(build_classifier, "microsoft/resnet-50"), image_feeds),
    "mobilenetv2": Entry(build_mobilenetv2, image_feeds),
    "minilm": Entry(partial(download, MINILM, "onnx/model.onnx"), minilm_feeds),
    "minilm-q8": Entry(partial(download, MINILM, "onnx/model_quantized.onnx"), minilm_feeds, 0.2),
    "minilm-fp16": Entry(build_minilm_fp16, minilm_feeds, 1e-2),
    "vit": Entry(partial(build_classifier, "google/vit-base-patch16-224"), image_feeds),
    "whisper-tiny-encoder": Entry(build_whisper_encoder, whisper_feeds),
    # The embedding takes 113 MB, just under WebGPU's default binding limit of 128 MiB.
    "smollm2": Entry(partial(build_decoder, SMOLLM2), partial(decoder_feeds, SMOLLM2)),
    "smollm2-q4": Entry(build_smollm2_q4, partial(decoder_feeds, SMOLLM2)),
    # The embedding takes 154 MB, which is over that limit.
    "distilgpt2": Entry(partial(build_decoder, DISTILGPT2), partial(decoder_feeds, DISTILGPT2)),
    "piper": Entry(partial(download, PIPER, PIPER_VOICE), piper_feeds),
    "kokoro": Entry(partial(download, KOKORO, "onnx/model.onnx"), kokoro_feeds, 1.0),
}
DEFAULT_NAMES = [name for name in ZOO if name != "kokoro"]


# Recording


def record(entry: Entry, folder: Path) -> None:
    """Write the entry's input sets, and the reference's answers, beside its model."""
    (folder / "tolerance.json").write_text(json.dumps({"relative_l2": entry.relative_l2}))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = ort.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    for number, feeds in enumerate(entry.feeds(session)):
        results = session.run(None, feeds)
        for first, again in zip(results, session.run(None, feeds), strict=True):
            if not (np.isfinite(first).all() and np.array_equal(first, again)):
                raise ValueError(f"the outputs of set {number} are not finite and repeatable")
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        inputs = [(arg.name, feeds[arg.name]) for arg in session.get_inputs()]
        outputs = list(zip((arg.name for arg in session.get_outputs()), results, strict=True))
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for i, (name, value) in enumerate(tensors):
                onnx.save_tensor(onnx.numpy_helper.from_array(value, name), data / f"{kind}_{i}.pb")


def ensure(name: str, root: Path) -> Path:
    """Return the folder of a model, building it if needed. It appears only once complete."""
    folder = root / name
    if not folder.exists():
        staging = root / f".{name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            ZOO[name].build(staging / "model.onnx")
            record(ZOO[name], staging)
            staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description="Build the model zoo.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"from: {', '.join(ZOO)}")
    parser.add_argument("--dir", type=Path, default=DEFAULT_DIR, help="default: %(default)s")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in ZOO]:
        parser.error(f"no model named {', '.join(unknown)}; choose from {', '.join(ZOO)}")
    failed = []
    for name in args.names or DEFAULT_NAMES:
        try:
            print(f"{name}: {ensure(name, args.dir.expanduser())}", flush=True)
        except Exception:  # One unavailable model should not hold up the others
            traceback.print_exc()
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
