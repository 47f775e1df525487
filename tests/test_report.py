"""`wgonnx report` measures what it says, outlives failures, and names nobody."""

import os
import re
from functools import partial

import numpy as np
import pytest

from cli_support import refusal, wgonnx
from wgonnx.cli import report
from wgonnx.closeness import departure
from wgonnx.gpu.device import default_device
from wgonnx.report import peer, runs, variants, workloads
from wgonnx.report.privacy import public
from wgonnx.runtime.target import target_of
from wgonnx.tuning import search
from wgonnx.tuning.choices import Choice, Choices, Problem

GEMM = partial(workloads.gemm, 8, 16, 32)
CONV = partial(workloads.conv, 5, 4, 8)
DEPTHWISE = partial(workloads.channels_last, partial(workloads.conv, 5, 4, 4, group=4))
TOKEN = partial(workloads.attention, 8, past=9)


@pytest.fixture
def tiny(monkeypatch):
    """Only the parent process reads these tables, so they hold for its workers too."""
    kernels = {"depthwise": DEPTHWISE}
    monkeypatch.setattr(report, "KERNELS", kernels)
    monkeypatch.setattr(report, "HOST_BOUND", {"chain": partial(workloads.chain, 2)})
    monkeypatch.setattr(report, "FAMILIES", ["algebra"])
    monkeypatch.setattr(peer, "PACKAGES", ("onnxruntime", "a-package-that-is-missing"))
    return kernels


def sections(markdown):
    return dict(part.split("\n", 1) for part in markdown.split("\n## ")[1:])


def test_a_whole_report(tiny, tmp_path):
    status, out, _ = wgonnx("report", "--budget", 0.01, "-o", tmp_path / "report.md")
    assert status == 0, out
    assert (tmp_path / "report.md").read_text("utf-8") == out
    parts = sections(out)
    assert default_device().description in parts["Device"]
    assert "| max-buffer-size |" in parts["Device"]
    assert re.search(r"\| algebra \| \d+ \| 0 \|", parts["Self-test"])
    assert re.search(r"float32 \| [\d,.]+ \|(.|\n)*Copy \| [\d,.]+ \|", parts["Peaks"])
    row = r"\| depthwise \| 1x4x5x5 by 4x1x3x3 \| [\d.]+ \| \d+% \| \d+% \| \d+ \| `"
    assert re.search(row, parts["Kernels"])
    assert re.search(r"\d of \d+ tried", parts["Kernels"])
    assert re.search(r"\| chain \| [\d.]+ \| [\d.]+ \|\n", parts["Host time"])
    assert "is not installed" in parts["Beside ONNX Runtime"]


def test_failures_cost_their_own_rows_alone(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(report.peaks, "MULTIPLY_ADDS", {"float32": None})
    tiny["crash"] = partial(os._exit, 7)
    tiny["error"] = partial(os.stat, tmp_path / "a secret" / "file")
    status, out, _ = wgonnx(
        "report", "crash", "error", "depthwise", "--no-selftest", "--budget", 0.01
    )
    assert status == 1
    parts = sections(out)
    assert "crash **failed**: `the process ended with status 7`" in parts["Kernels"]
    assert re.search(r"error \*\*failed\*\*: `FileNotFoundError: .* <path>`", parts["Kernels"])
    assert "secret" not in out
    assert "| depthwise | 1x4x5x5" in parts["Kernels"]
    assert list(parts) == ["Device", "Peaks", "Kernels", "Host time", "Beside ONNX Runtime"]


def test_a_report_without_a_device_says_why(monkeypatch):
    monkeypatch.setenv("WGPU_ADAPTER_NAME", "no such adapter")
    status, out, _ = wgonnx("report")
    assert status == 1
    assert list(sections(out)) == ["Device"]
    assert "No adapter fits" in out


def test_bad_arguments(tmp_path):
    assert "There are: gemm-f32" in refusal("report", "nothing")
    assert "missing" in refusal("report", "-o", tmp_path / "missing" / "report.md")


def test_the_default_is_not_the_tuned_one(retarget, tmp_path, monkeypatch):
    monkeypatch.setenv("WGONNX_CACHE_DIR", str(tmp_path))
    offers = {}

    def note(kernel, sizes, choices):
        offers[Problem(kernel, sizes)] = choices
        return choices[0]

    retarget(chooser=note)
    next(runs.runs_of(DEPTHWISE(), runs.load(DEPTHWISE().model)))()
    retarget()
    problem, (default, *others) = next(iter(offers.items()))
    tuned = Choices(default_device(), target_of(default_device()).family)
    tuned.keep(problem, Choice(repr(others[0]), tuple(map(repr, others))))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}

    assert f"{problem.kernel}: {default!r}" in variants.default_timing(DEPTHWISE).variants
    assert runs.untuned(DEPTHWISE().model)._program.context.options.target.chooser is None
    monkeypatch.setattr(search, "MARGIN", 0)
    assert variants.best_timing(DEPTHWISE, 600).tried >= len(others)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.json")} == before


@pytest.mark.parametrize("agrees", [True, False])
def test_only_a_right_variant_is_best(agrees, monkeypatch):
    monkeypatch.setattr(search.Contest, "is_clear_win", lambda *_: True)
    monkeypatch.setattr(search, "MARGIN", 1e-9)
    if not agrees:
        monkeypatch.setattr(search, "departure", lambda *_: 1.0)
    best = variants.best_timing(DEPTHWISE, 600).best
    if agrees:
        assert best.variants != variants.default_timing(DEPTHWISE).variants
    else:
        assert best is None


@pytest.mark.parametrize(
    ("recipe", "multiply_adds", "elements"),
    [
        (GEMM, 8 * 16 * 32, 8 * 16 + 16 * 32 + 8 * 32),
        (DEPTHWISE, 100 * 9, 100 + 36 + 100),
        (TOKEN, 9 * 8 * 2 * 9, (9 + 3 + 3) * 8 + 2 * 3 * 6 * 8 + 2 + 9 * 8),
    ],
)
def test_work_is_counted(recipe, multiply_adds, elements):
    timing = variants.default_timing(recipe)
    assert (timing.operations, timing.bytes) == (2 * multiply_adds, 4 * elements)


@pytest.mark.parametrize(
    "recipe",
    [
        partial(workloads.channels_last, CONV),
        partial(workloads.four_bit, 2, size=64),
        partial(workloads.attention, 8, prompt=5),
        TOKEN,
        partial(workloads.chain, 3),
    ],
)
def test_both_engines_run_a_workload_alike(recipe):
    workload = recipe()
    ours = runs.runs_of(workload, runs.load(workload.model))
    theirs = runs.runs_of(workload, peer.load(workload.model, webgpu=False))
    for _ in range(3):
        assert departure(next(ours)()["y"], next(theirs)()["y"]) < report.PEER_TOLERANCE


def test_the_first_warm_token_follows_the_named_length():
    series = runs.runs_of(TOKEN(), runs.load(TOKEN().model))
    lengths = [next(series)()["present_key"].shape[2] for _ in range(workloads.WARM_UP_RUNS + 1)]
    assert lengths == [7, 8, 9, 10]


def test_runs_on_the_device_give_the_same_result():
    on_host, on_device = (runs.pace(TOKEN, False, where).first_result for where in (False, True))
    np.testing.assert_allclose(on_device, on_host, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ("cannot open /home/ada/model.onnx now", "cannot open <path> now"),
        (r"in C:\Users\Ada King\My Big Plan\x.dll (5)", "in <path> (5)"),
        ("no file '/mnt/big plan' here", "no file <path> here"),
        ("at ~/src/a.rs:12\nin ../b.rs", "at <path> in <path>"),
        (
            "ADA lacks ada_gpu, or this adapter",
            "<user> lacks <user>_gpu, or this adapter",
        ),
        ("a / b\x1b[2J", r"a / b\x1b[2J"),
        ("x" * 999, "x" * 400 + "..."),
    ],
)
def test_an_error_names_nobody(error, shown, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    assert public(error) == shown
