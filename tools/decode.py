"""Decode greedily with a language model, check the tokens, and measure tokens per second.

    python tools/decode.py MODEL_DIR [--engines wgonnx ort-webgpu] [--tokens 32] [--prompt 64]

A MODEL_DIR is a decoder written by zoo.py, whose second data set is the prompt. Every engine
keeps its cache on the device: wgonnx with `keep`, and ONNX Runtime with IO bindings. Its tokens
must be those of ONNX Runtime's CPU provider. The first pass compiles; the others are timed.

The engine `task` is wgonnx.LanguageModel's decoder and sampler, in the place of this file's loop.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from case_folder import read_data_set
from engines import Feeds
from wgonnx.gpu.device import default_device
from wgonnx.report import peer, runs
from wgonnx.tasks.decoder import Decoder, Reading
from wgonnx.tasks.naming import locate
from wgonnx.tasks.sampling import Chooser, Sampler, Sampling

PAST, PRESENT = "past_key_values", "present"
REFERENCE = "ort-cpu"

Step = Callable[[Feeds, Feeds], tuple[NDArray[Any], Feeds]]
"""From the small inputs and the cache to the logits and the next cache."""


def step_of(engine: str, model: Path) -> Step:
    run = runs.load(model) if engine == "wgonnx" else peer.load(model, webgpu=engine != REFERENCE)

    def step(feeds: Feeds, cache: Feeds) -> tuple[NDArray[Any], Feeds]:
        kept = {name.replace(PAST, PRESENT): name for name in cache}
        results = run(feeds | cache, kept)
        return results["logits"], {past: results[present] for present, past in kept.items()}

    return step


def decode(step: Step, prompt: Feeds, count: int) -> tuple[list[int], list[float]]:
    """The next `count` tokens, and the seconds that each took."""
    cache = {name: value for name, value in prompt.items() if name.startswith(PAST)}
    ids, seen = prompt["input_ids"], 0
    tokens, seconds = [], []
    for _ in range(count):
        start, total = time.perf_counter(), seen + ids.shape[1]
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total, dtype=np.int64)[None],
        }
        logits, cache = step(feeds, cache)
        tokens.append(int(logits[0, -1].argmax()))
        ids, seen = np.array([tokens[-1:]], np.int64), total
        seconds.append(time.perf_counter() - start)
    return tokens, seconds


def task_of(model: Path) -> Callable[[Feeds, int], tuple[list[int], list[float]]]:
    """Like `decode`."""
    decoder, sampler = Decoder(locate(model)), Sampler(default_device().raw)

    def run(prompt: Feeds, count: int) -> tuple[list[int], list[float]]:
        ids, reading = prompt["input_ids"][0].tolist(), Reading()
        choose = Chooser(sampler, Sampling(), None, ids)
        tokens, seconds = list[int](), []
        for _ in range(count):
            start = time.perf_counter()
            reading = decoder.read(reading, tokens[-1:] or ids)
            assert reading.scores is not None
            tokens.append(choose(reading.scores))
            seconds.append(time.perf_counter() - start)
        return tokens, seconds

    return run


def counted(step: Step, log: list[Counter[str]]) -> Step:
    def counting(feeds: Feeds, cache: Feeds) -> tuple[NDArray[Any], Feeds]:
        before = default_device().counts.copy()
        results = step(feeds, cache)
        log.append(default_device().counts - before)
        return results

    return counting


def describe(steps: list[Counter[str]]) -> str:
    def making(name: str) -> int:
        return sum(step[name] > 0 for step in steps)

    def usual(name: str) -> int:
        return statistics.median_high(step[name] for step in steps)

    return (
        f"Of {len(steps)} steps after the first token, {making('pipelines')} made pipelines and "
        f"{making('bind groups')} made bind groups.\n"
        f"A step took at most {max(step['dispatches'] for step in steps)} dispatches, and usually "
        f"wrote {usual('bytes written'):,} bytes and read {usual('bytes read'):,}.\n"
        f"The device holds {default_device().live_bytes / 1e6:.0f} MB."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--engines", nargs="+", default=["wgonnx", "ort-webgpu"])
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate, from 2")
    parser.add_argument("--prompt", type=int, default=64, help="how many of its tokens to use")
    parser.add_argument("--rounds", type=int, default=3, help="timed passes")
    args = parser.parse_args()

    model = args.folder / "model.onnx"
    prompt = read_data_set(args.folder / "test_data_set_1").feeds
    prompt["input_ids"] = prompt["input_ids"][:, : args.prompt]
    expected, _ = decode(step_of(REFERENCE, model), prompt, args.tokens)
    wrong = False
    for engine in args.engines:
        log: list[Counter[str]] = []
        if engine == "task":
            run = task_of(model)
        else:
            step = step_of(engine, model)
            run = partial(decode, counted(step, log) if engine == "wgonnx" else step)
        passes = [run(prompt, args.tokens) for _ in range(1 + args.rounds)]
        agrees = all(tokens == expected for tokens, _ in passes)
        wrong |= not agrees
        timed = [seconds for _, seconds in passes[1:] or passes]
        reading = prompt["input_ids"].size / statistics.median(s[0] for s in timed)
        writing = statistics.median((len(s) - 1) / sum(s[1:]) for s in timed)
        likeness = "the same tokens as" if agrees else "OTHER TOKENS than"
        print(
            f"{engine}: prompt {reading:.1f} tokens/s, decoding {writing:.2f} tokens/s; "
            f"{likeness} {REFERENCE}",
            flush=True,
        )
        if log:
            print(describe(log[1 : args.tokens]), flush=True)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
