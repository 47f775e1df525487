"""Decode greedily with a language model, check the tokens, and measure tokens per second.

    python tools/decode.py MODEL_DIR [--engines wgonnx ort-webgpu] [--tokens 32] [--prompt 64]

A MODEL_DIR is a decoder written by zoo.py, whose second data set is the prompt. Every engine
keeps its cache on the device: wgonnx with `keep`, and ONNX Runtime with IO bindings. Its tokens
must be those of ONNX Runtime's CPU provider. The first pass compiles; the others are timed.
The engines take turns at each token, so a drift in the machine's speed cancels out of the ratio.

The engine `task` is wgonnx.LanguageModel's decoder and sampler, in the place of this file's loop.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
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


def decode(step: Step, prompt: Feeds) -> Iterator[int]:
    cache = {name: value for name, value in prompt.items() if name.startswith(PAST)}
    ids, seen = prompt["input_ids"], 0
    while True:
        total = seen + ids.shape[1]
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total, dtype=np.int64)[None],
        }
        logits, cache = step(feeds, cache)
        yield (token := int(logits[0, -1].argmax()))
        ids, seen = np.array([[token]], np.int64), total


def decode_as_task(decoder: Decoder, sampler: Sampler, prompt: Feeds) -> Iterator[int]:
    ids, reading = prompt["input_ids"][0].tolist(), Reading()
    choose = Chooser(sampler, Sampling(), None, ids)
    while True:
        reading = decoder.read(reading, ids)
        assert reading.scores is not None
        yield (token := choose(reading.scores))
        ids = [token]


def start(engine: str, model: Path, log: list[Counter[str]]) -> Callable[[Feeds], Iterator[int]]:
    """From a prompt to its tokens. `log` gets the counts of each step of the engine wgonnx."""
    if engine == "task":
        return partial(decode_as_task, Decoder(locate(model)), Sampler(default_device().raw))
    step = step_of(engine, model)
    return partial(decode, counted(step, log) if engine == "wgonnx" else step)


def take_turns(streams: Sequence[Iterator[int]], count: int) -> NDArray[np.void]:
    """A row for each stream, of its next `count` tokens and the seconds that each took."""
    steps = np.zeros((len(streams), count), [("token", int), ("seconds", float)])
    for column in range(count):
        for row, stream in enumerate(streams):
            begun = time.perf_counter()
            steps[row, column] = next(stream), time.perf_counter() - begun
    return steps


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
    expected = list(islice(decode(step_of(REFERENCE, model), prompt), args.tokens))
    log: list[Counter[str]] = []
    engines = [start(engine, model, log) for engine in args.engines]
    passes = [
        take_turns([run(prompt) for run in engines], args.tokens) for _ in range(1 + args.rounds)
    ]
    wrong = False
    for engine, steps in zip(args.engines, np.stack(passes, axis=1), strict=True):
        agrees = bool((steps["token"] == expected).all())
        wrong |= not agrees
        seconds = steps["seconds"][-args.rounds :]
        reading = prompt["input_ids"].size / np.median(seconds[:, 0])
        writing = np.median(1 / seconds[:, 1:].mean(axis=1))
        likeness = "the same tokens as" if agrees else "OTHER TOKENS than"
        print(
            f"{engine}: prompt {reading:.1f} tokens/s, decoding {writing:.2f} tokens/s; "
            f"{likeness} {REFERENCE}"
        )
    if log:
        print(describe(log[1 : args.tokens]))
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
