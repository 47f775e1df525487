"""What a name on the command line runs: a built-in model, a case folder, or a decoder's step."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import numpy as np

from case_folder import read_tensors
from dry_run.mesa import DryGpuError
from wgonnx.report.workloads import (
    CONVOLUTIONS,
    HOST_BOUND,
    KERNELS,
    WARM_UP_RUNS,
    Recipe,
    Values,
    Workload,
)

PAST, PRESENT = "past_key_values", "present"
BUILT_IN = KERNELS | CONVOLUTIONS | HOST_BOUND
"""Convolutions have ONNX's own layout here, since each dispatch is judged by itself."""


def find(name: str) -> Recipe:
    """Check a name, and return what makes its workload."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    decoder = re.fullmatch(r"(.+):(prompt|past)=([1-9]\d*)", name)
    folder = Path(decoder[1] if decoder else name).expanduser()
    if not (folder / "model.onnx").is_file() or not (folder / "test_data_set_0").is_dir():
        raise DryGpuError(
            f"{name} is not FOLDER, FOLDER:prompt=N or FOLDER:past=N with a model.onnx and a "
            f"test_data_set_0, nor one of {', '.join(BUILT_IN)}"
        )
    if decoder:
        return partial(_decoder, folder, int(decoder[3]), decodes=decoder[2] == "past")
    return partial(_case, folder)


def _case(folder: Path) -> Workload:
    feeds = dict(read_tensors(folder / "test_data_set_0", "input"))
    return Workload(folder.name, folder / "model.onnx", lambda _: feeds)


def _decoder(folder: Path, length: int, *, decodes: bool) -> Workload:
    """A prompt of `length` tokens, or one token after so many. Names are those of Optimum."""
    case = _case(folder)
    example = case.feeds(0)
    pasts = {name: x for name, x in example.items() if name.startswith(PAST)}
    if not pasts:
        raise DryGpuError(f"{folder} is no decoder: it has no inputs called {PAST}")
    start = max(length - WARM_UP_RUNS, 0) if decodes else 0

    def feeds(run: int) -> Values:
        past, new = (start + WARM_UP_RUNS + run, 1) if decodes else (0, length)
        tokens: Values = {
            "input_ids": np.ones((1, new)),
            "attention_mask": np.ones((1, past + new)),
            "position_ids": np.arange(past, past + new)[None],
        }
        return {n: x.astype(example[n].dtype) for n, x in tokens.items() if n in example}

    cache = {n: np.zeros((1, x.shape[1], start, x.shape[3]), x.dtype) for n, x in pasts.items()}
    kept = {name.replace(PAST, PRESENT): name for name in pasts}
    return Workload(case.title, case.model, feeds, kept=kept, cache=cache, decodes=decodes)
