"""Export Whisper to ONNX, for transcribe.py.

    pip install torch transformers onnx
    python examples/export_whisper.py whisper-tiny

The encoder takes 30 seconds of sound and gives the keys and values that the decoder attends to,
so that these are computed once and not for every token.
"""

import argparse
import shutil
import warnings
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch.nn import functional
from transformers import WhisperFeatureExtractor, WhisperModel

OPSET = 18


def heads(attention, projection, x):
    y = projection(x)
    return y.reshape(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def keys_and_values(attention, x):
    return [heads(attention, projection, x) for projection in (attention.k_proj, attention.v_proj)]


def attend(attention, x, keys, values, mask=None):
    queries = heads(attention, attention.q_proj, x)
    y = functional.scaled_dot_product_attention(queries, keys, values, mask)
    return attention.out_proj(y.transpose(1, 2).reshape(1, -1, attention.embed_dim))


class Encoder(torch.nn.Module):
    def __init__(self, model, features):
        super().__init__()
        self.model, self.size, self.hop = model, features.n_fft, features.hop_length
        waves = torch.fft.rfft(torch.eye(self.size)).T * torch.hann_window(self.size)
        self.waves = torch.cat([waves.real, waves.imag])[:, None]
        self.filters = torch.tensor(features.mel_filters.T, dtype=torch.float32)

    def forward(self, sound):
        padded = functional.pad(sound[None], [self.size // 2] * 2, "reflect")
        real, imaginary = functional.conv1d(padded, self.waves, stride=self.hop).chunk(2, 1)
        power = (real * real + imaginary * imaginary)[..., :-1]
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        levels = (torch.maximum(levels, levels.max() - 8) + 4) / 4
        heard = self.model.encoder(levels).last_hidden_state
        layers = self.model.decoder.layers
        return tuple(x for layer in layers for x in keys_and_values(layer.encoder_attn, heard))


class Decoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.decoder = model.decoder

    def forward(self, ids, *caches):
        decoder = self.decoder
        count = 2 * len(decoder.layers)
        heard, past, present = caches[:count], caches[count:], []
        seen = past[0].shape[2]
        places = torch.arange(seen + ids.shape[1])
        causal = places <= places[seen:, None]
        x = decoder.embed_tokens(ids) + decoder.embed_positions.weight[places[seen:]]
        for number, layer in enumerate(decoder.layers):
            pair = slice(2 * number, 2 * number + 2)
            normal = layer.self_attn_layer_norm(x)
            new = keys_and_values(layer.self_attn, normal)
            present += [torch.cat(parts, 2) for parts in zip(past[pair], new, strict=True)]
            x = x + attend(layer.self_attn, normal, *present[pair], causal)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *heard[pair])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return decoder.layer_norm(x[:, -1]) @ decoder.embed_tokens.weight.T, *present


def export(module, inputs, outputs, axes, path):
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to write the model")
    parser.add_argument("--repository", default="openai/whisper-tiny")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(hf_hub_download(args.repository, "tokenizer.json"), args.folder)
    model = WhisperModel.from_pretrained(args.repository, dtype=torch.float32)
    features = WhisperFeatureExtractor.from_pretrained(args.repository)
    attention = model.decoder.layers[0].self_attn
    slots = [f"{n}.{kind}" for n in range(model.config.decoder_layers) for kind in ("key", "value")]

    def caches(prefix, length):
        shape = (1, attention.num_heads, length, attention.head_dim)
        return {f"{prefix}.{slot}": torch.zeros(shape) for slot in slots}

    heard, past = caches("heard", model.config.max_source_positions), caches("past", 2)
    sound = {"sound": torch.zeros(1, features.n_samples)}
    export(Encoder(model, features), sound, list(heard), {}, args.folder / "encoder.onnx")

    present = [f"present.{slot}" for slot in slots]
    inputs = {"input_ids": torch.ones(1, 3, dtype=torch.int64), **heard, **past}
    axes = {"input_ids": {1: "count"}}
    axes |= {name: {2: "seen"} for name in past} | {name: {2: "total"} for name in present}
    export(Decoder(model), inputs, ["logits", *present], axes, args.folder / "decoder.onnx")


if __name__ == "__main__":
    main()
