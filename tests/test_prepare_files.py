"""The files that `prepare` writes, and its command."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import onnx
import pytest

import wgonnx
from prepare_support import shapes_of
from support import assert_same, ort_oracle, parse, random
from wgonnx.cli import main
from wgonnx.model import storage
from wgonnx.preparation import saving

FEEDS = {"x": random(2, 64)}


def dense(seed=0):
    graph = """g (float[batch_size, 64] x) => (y) {
        t = MatMul(x, w)  u = MatMul(t, v)  y = Reshape(u, shape)
    }"""
    weights = {
        "w": random(64, 96, seed=seed),
        "v": random(96, 80, seed=9),
        "shape": np.array([-1, 8]),
    }
    return parse(graph, **weights)


def saved(model, folder, *, external=False):
    folder.mkdir(exist_ok=True)
    path = folder / "in é.onnx"
    options = {"location": "weights.bin", "size_threshold": 0}
    onnx.save(model, os.fspath(path), save_as_external_data=external, **options)
    return path


def assert_runs_as(path, model):
    onnx.checker.check_model(path, full_check=True)
    assert_same(ort_oracle(onnx.load(path)).run(None, FEEDS), ort_oracle(model).run(None, FEEDS))


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def _weights_stay_on_disk(monkeypatch):
    monkeypatch.setattr(storage, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(saving, "CHUNK_BYTES", 5000)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_weights_reach_the_file_and_a_second_time_changes_nothing(tmp_path, external, in_place):
    source = saved(dense(), tmp_path / "from", external=external)
    target = source if in_place else tmp_path / "to" / "out.onnx"
    target.parent.mkdir(exist_ok=True)
    in_memory = wgonnx.prepare(source)
    returned = wgonnx.prepare(source, output=target)
    assert_runs_as(target, dense())
    assert len(listing(target.parent)) == 1 + external
    assert in_memory == wgonnx.prepare(target) == wgonnx.prepare(dense())

    assert returned.ByteSize() < 2000
    onnx.load_external_data_for_model(returned, os.fspath(target.parent))
    assert [t.raw_data for t in returned.graph.initializer] == [
        t.raw_data for t in in_memory.graph.initializer
    ]

    before = listing(target.parent)
    wgonnx.prepare(target, output=target)
    assert listing(target.parent) == before


def test_weights_past_the_limit_of_one_file_become_external(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_INLINE_BYTES", 30_000)
    wgonnx.prepare(dense(), output=tmp_path / "out.onnx")
    assert sorted(listing(tmp_path)) == ["out.onnx", "out.onnx.data"]
    assert_runs_as(tmp_path / "out.onnx", dense())


def test_a_data_file_with_other_content_is_never_overwritten(tmp_path):
    target = tmp_path / "out.onnx"
    for number, seed in enumerate((0, 0, 1)):
        wgonnx.prepare(saved(dense(seed), tmp_path / f"{number}", external=True), output=target)
        assert_runs_as(target, dense(seed))
    assert sorted(path.name for path in tmp_path.glob("*.data")) == [
        "out.onnx.1.data",
        "out.onnx.data",
    ]


@pytest.mark.parametrize("name", ["in é.onnx", "new.onnx"])
def test_a_failed_write_leaves_the_folder_as_it_was(tmp_path, monkeypatch, name):
    source = saved(dense(), tmp_path, external=True)
    before = listing(tmp_path)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saving, "restore_payloads", full_disk)
    with pytest.raises(wgonnx.InputError, match="No space left"):
        wgonnx.prepare(source, output=tmp_path / name)
    assert listing(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing/out.onnx", "folder does not exist"),
        (".", "not a regular file"),
        ("weights.bin", "holds the model's weights"),
    ],
)
def test_a_bad_target_is_refused(tmp_path, name, message):
    source = saved(dense(), tmp_path, external=True)
    before = listing(tmp_path)
    with pytest.raises(wgonnx.InputError, match=message):
        wgonnx.prepare(source, output=tmp_path / name)
    assert listing(tmp_path) == before


@pytest.mark.parametrize(
    "flags",
    ["--set batch_size=2 -i", "--set-input x=2,64 --discard-shapes --no-fold-constants --strict"],
)
def test_the_command_takes_the_flags_of_nnx(tmp_path, capsys, flags):
    source, target = saved(dense(), tmp_path), tmp_path / "out.onnx"
    assert main(["prepare", str(source), str(target), *flags.split()]) == 0
    assert "Resolved 4 of 4 values" in capsys.readouterr().out
    assert shapes_of(onnx.load(target))["y"] == [20, 8]


def test_the_command_names_an_unknown_op(tmp_path, capsys):
    model = parse("g (float[2] x) => (float[2] y) { y = com.microsoft.Mystery(x) }")
    command = ["prepare", str(saved(model, tmp_path)), str(tmp_path / "out.onnx")]
    assert main([*command, "--strict"]) == 1
    assert "Mystery" in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()
    assert main([*command, "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["unresolved"].values()) == [["y"]]


def test_it_needs_no_gpu_driver(tmp_path):
    script = "import sys, wgonnx; wgonnx.prepare(sys.argv[1]); assert 'wgpu' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, saved(dense(), tmp_path)], check=True)


WONNX = """
import sys, wonnx
print(wonnx.Session.from_path(sys.argv[1]).run({"x": [-1.0, 2.0, -3.0, 4.0]})["y"])
"""


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="wonnx is not installed here"
)
def test_wonnx_runs_a_model_only_once_it_is_prepared(tmp_path):
    def wonnx(path):
        # It fails by a panic, and brings a wgpu of its own.
        return subprocess.run(
            [sys.executable, "-c", WONNX, path], capture_output=True, text=True, check=False
        )

    model = parse("g (float[1, 4] x) => (float[1, 4] y) { t = Relu(x)  y = Add(t, x) }", opset=13)
    del model.opset_import[1:]
    source = saved(model, tmp_path)
    assert "OutputNodeNotFound" in wonnx(source).stderr
    wgonnx.prepare(source, output=source)
    assert json.loads(wonnx(source).stdout) == [-1, 4, -3, 8]
