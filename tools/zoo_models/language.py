"""Models of text: encoders, and decoders with a key/value cache."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from jinja2.sandbox import SandboxedEnvironment
from numpy.typing import NDArray

from answers import Tolerance
from zoo_models.four_bits import in_four_bits
from zoo_models.sources import Entry, Feeds, download, export, hub_file, sibling

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
T5 = "google-t5/t5-small"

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

QUESTIONS = (
    "Tell me a short story.",
    "How do I add up a list of numbers in Python?",
    "What is 12 times 7?",
    "List some large cities of Asia.",
    "Who wrote Hamlet, and when?",
    "How does a fridge work?",
    "Write an email to ask for a day off.",
    "What should I pack for a hike?",
    "Explain what inflation is.",
    "Hello! How are you today?",
    "Give me a recipe for soup.",
    "What do whales eat?",
)
"""A model's own answers to these show the quantiser what each layer's inputs are like."""
CHAT_TOKENS = 160


def build_minilm_fp16(path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(sibling("minilm", path), keep_io_types=True))
    model.topological_sort(is_deterministic=True)  # the converter appends its Casts last
    onnx.save(model.model, path)


def build_minilm_fused(path: Path) -> None:
    """ONNX Runtime's transformer optimiser puts its own ops in the place of whole layers."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    optimize_by_fusion(sibling("minilm", path)).save_model_to_file(str(path))


def build_smollm2_q4(path: Path) -> None:
    onnx.save(in_four_bits(sibling("smollm2", path), sampled_chats), path)


def sampled_chats(session: ort.InferenceSession) -> Feeds:
    """Each row opens with the system message and a question, and the model writes the rest."""
    template = json.loads(Path(hub_file(SMOLLM2, "tokenizer_config.json")).read_bytes())
    render, encode = (
        SandboxedEnvironment().from_string(template["chat_template"]).render,
        tokenizer(SMOLLM2).encode,
    )
    chats = ([{"role": "user", "content": question}] for question in QUESTIONS)
    rows = [list(encode(render(messages=m, add_generation_prompt=True)).ids) for m in chats]
    feeds, generator = (
        first_step(np.array([row[:1] for row in rows]), session),
        np.random.default_rng(0),
    )
    pasts = [name for name in feeds if name.startswith("past_key_values")]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    for place in range(1, CHAT_TOKENS):
        logits, *present = session.run(outputs, feeds)
        drawn = (logits[:, -1] + generator.gumbel(size=logits[:, -1].shape)).argmax(1)
        for row, token in zip(rows, drawn, strict=True):
            row += [token] * (len(row) == place)
        ids = np.array([[row[place]] for row in rows])
        feeds = decoder_step(ids, dict(zip(pasts, present, strict=True)))
    return first_step(np.array(rows), session)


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


def build_t5(path: Path) -> None:
    """The encoder and the decoder in one graph, with no cache."""
    from transformers import T5ForConditionalGeneration

    def translate(m: Any, ids: Any, mask: Any, targets: Any) -> Any:
        return m(ids, mask, decoder_input_ids=targets, use_cache=False).logits

    tokens = {0: "batch_size", 1: "sequence_length"}
    targets = {0: "batch_size", 1: "target_length"}
    axes = {
        "input_ids": tokens,
        "attention_mask": tokens,
        "decoder_input_ids": targets,
        "logits": targets,
    }
    model = T5ForConditionalGeneration.from_pretrained(T5)
    export(model, translate, translation(2, 24, 4), ["logits"], axes, path, dynamo=False)


def tokenizer(repo: str, **settings: Any) -> Any:
    """For the tokenizers library from 1.0, and for the older one that transformers installs."""
    from tokenizers import Tokenizer

    recipe = json.loads(Path(hub_file(repo, "tokenizer.json")).read_bytes())
    loaded = Tokenizer.from_str(json.dumps(recipe | settings))
    return loaded.compile() if hasattr(loaded, "compile") else loaded


def padded(repo: str, texts: Sequence[str], length: int) -> Feeds:
    truncation = {"max_length": length, "strategy": "LongestFirst", "stride": 0}
    encode = tokenizer(repo, padding=None, truncation=truncation).encode
    ids, mask = np.zeros((2, len(texts), length), np.int64)
    for row, text in enumerate(texts):
        tokens = encode(text).ids
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
    return {"input_ids": ids, "attention_mask": mask}


def minilm_feeds(_: ort.InferenceSession) -> list[Feeds]:
    sets = [padded(MINILM, [" ".join(SENTENCES)], 128), padded(MINILM, SENTENCES[:3], 37)]
    return [{**feeds, "token_type_ids": np.zeros_like(feeds["input_ids"])} for feeds in sets]


def translation(batch: int, length: int, target_length: int) -> Feeds:
    targets = padded(T5, SENTENCES[-batch:], target_length)["input_ids"]
    return {**padded(T5, SENTENCES[:batch], length), "decoder_input_ids": targets}


def decoder_step(ids: NDArray[np.int64], past: Feeds) -> Feeds:
    batch, count = ids.shape
    start = next(iter(past.values())).shape[2]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, start + count), np.int64),
        "position_ids": np.tile(np.arange(start, start + count, dtype=np.int64), (batch, 1)),
        **past,
    }


def first_step(ids: NDArray[np.int64], session: ort.InferenceSession) -> Feeds:
    empty = {
        arg.name: np.zeros((len(ids), arg.shape[1], 0, arg.shape[3]), np.float32)
        for arg in session.get_inputs()
        if arg.name.startswith("past_key_values")
    }
    return decoder_step(ids, empty)


def decoder_feeds(repo: str, session: ort.InferenceSession) -> list[Feeds]:
    """One decode step after 64 tokens, then the prefill of those tokens with an empty cache."""
    ids = np.array([tokenizer(repo).encode(" ".join(SENTENCES)).ids], np.int64)
    prefill = first_step(ids[:, :64], session)
    pasts = [name for name in prefill if name.startswith("past_key_values")]
    present = session.run([name.replace("past_key_values", "present") for name in pasts], prefill)
    return [decoder_step(ids[:, 64:65], dict(zip(pasts, present, strict=True))), prefill]


ENTRIES = {
    "minilm": Entry(partial(download, MINILM, "onnx/model.onnx"), minilm_feeds),
    "minilm-q8": Entry(
        partial(download, MINILM, "onnx/model_quantized.onnx"),
        minilm_feeds,
        Tolerance(relative_l2=0.2),
    ),
    "minilm-fp16": Entry(
        build_minilm_fp16, minilm_feeds, Tolerance(relative_l2=1e-2), base="minilm"
    ),
    "minilm-fused": Entry(build_minilm_fused, minilm_feeds, default=False, base="minilm"),
    # The embedding takes 113 MB, just under WebGPU's default binding limit of 128 MiB.
    "smollm2": Entry(partial(build_decoder, SMOLLM2), partial(decoder_feeds, SMOLLM2)),
    "smollm2-q4": Entry(build_smollm2_q4, partial(decoder_feeds, SMOLLM2), base="smollm2"),
    # The embedding takes 154 MB, which is over that limit.
    "distilgpt2": Entry(partial(build_decoder, DISTILGPT2), partial(decoder_feeds, DISTILGPT2)),
    "t5-small": Entry(
        build_t5, lambda _: [translation(1, 20, 8), translation(2, 27, 5)], default=False
    ),
}
