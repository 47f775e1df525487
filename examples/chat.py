"""Chat with SmolLM2-135M-Instruct. Its key/value cache stays on the GPU, and grows there.

The model does not come with wgonnx. In a clone of its repository, the second line downloads it
from Hugging Face and exports it, once. The result takes 650 MB.

    pip install . torch transformers onnxruntime
    python tools/zoo.py smollm2 --dir models
    python examples/chat.py models/smollm2/model.onnx

An empty line ends the chat. Any export with the input names that Optimum gives a decoder will do.
The zoo's smollm2-q4 is a third of the size and faster, but its answers are much worse.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import wgonnx

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful assistant."
START, END = "<|im_start|>", "<|im_end|>"


class Decoder:
    """A language model, with the cache of all that it has read so far."""

    def __init__(self, model):
        self.session = wgonnx.Session(model)
        self.inputs = [info.name for info in self.session.inputs]
        self.cache = {
            info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), info.dtype)
            for info in self.session.inputs
            if info.name.startswith("past_key_values")
        }
        self.present = {name.replace("past_key_values", "present"): name for name in self.cache}
        self.seen = 0

    def read(self, ids):
        """Read more tokens, and return the likeliest next one."""
        total = self.seen + len(ids)
        feeds = {
            "input_ids": [ids],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.seen, total)[None],
            **self.cache,
        }
        results = self.session.run({name: feeds[name] for name in self.inputs}, keep=self.present)
        self.cache = {past: results[name] for name, past in self.present.items()}
        self.seen = total
        return int(results["logits"][0, -1].argmax())


def answer(decoder, tokenizer, prompt, limit):
    """Yield the reply as it comes. The decoder has then read all of it."""
    token = decoder.read(tokenizer.encode(prompt).ids)
    pending = []
    for _ in range(limit):
        if token == tokenizer.token_to_id(END):
            break
        pending.append(token)
        text = tokenizer.decode(pending)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # A character may span tokens.
            yield text
            pending = []
        token = decoder.read([token])


def questions():
    while True:
        print("> ", end="", flush=True)
        if not (line := sys.stdin.readline().strip()):
            return
        yield line


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default="models/smollm2/model.onnx", type=Path)
    parser.add_argument("--tokenizer", help="a tokenizer.json; by default, SmolLM2's is downloaded")
    parser.add_argument("--max-tokens", type=int, default=256, help="for each reply")
    args = parser.parse_args()
    if not args.model.is_file():
        raise SystemExit(f"There is no {args.model}.\n\n{__doc__}")

    tokenizer = Tokenizer.from_file(args.tokenizer or hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0.
        tokenizer = tokenizer.compile()
    decoder = Decoder(args.model)
    opening = f"{START}system\n{SYSTEM}"
    for question in questions():
        prompt = f"{opening}{END}\n{START}user\n{question}{END}\n{START}assistant\n"
        for text in answer(decoder, tokenizer, prompt, args.max_tokens):
            print(text, end="", flush=True)
        print()
        opening = ""


if __name__ == "__main__":
    main()
