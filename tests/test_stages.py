"""The compiler needs no device, and each of its stages can be printed."""

import json
import subprocess
import sys

import pytest

from cli_support import printed, report, saved, wgonnx
from support import random
from wgonnx.cli import graph
from wgonnx.cli.arguments import STAGES

DENSE = "g (float[n, 8] x) => (y) { h = MatMul(x, w)  y = Relu(h) }"


@pytest.fixture
def dense(tmp_path):
    return saved(tmp_path, DENSE, w=random(8, 8))


def test_a_plan_is_made_without_wgpu(dense):
    script = "import sys; sys.modules['wgpu'] = None; from wgonnx.cli import main; main()"
    command = [sys.executable, "-c", script, "graph", dense, "--default-gpu", "--json"]
    (plan,) = json.loads(subprocess.check_output(command))["plans"]
    (dispatch,) = plan["dispatches"]
    assert [node["op"] for node in dispatch["nodes"]] == ["MatMul", "Relu"]


def test_with_no_driver_the_plan_is_for_a_default_gpu(dense, monkeypatch):
    monkeypatch.setattr(graph, "list_adapters", list)
    assert report("graph", dense, "--plan") == report("graph", dense, "--default-gpu")


def test_with_no_device_the_plans_after_a_pause_are_said_to_be_missing(tmp_path):
    model = saved(tmp_path, "g (float[4] x) => (y) { y = NonZero(x) }")
    status, out, err = wgonnx("graph", model, "--default-gpu")
    assert (status, "the host steps in for NonZero" in out) == (0, True)
    assert "the plans from NonZero node 'y' (opset 21) on are left out" in err


@pytest.mark.parametrize("device", [[], ["--default-gpu"]])
def test_every_stage_has_a_text(dense, device):
    signs = ["= product", "= product", "= launch gem", "(b0, b1)  // h, y", "fn main", "scratch 0"]
    for stage, sign in zip(STAGES, signs, strict=True):
        assert sign in printed("graph", dense, "--stage", stage, *device)
