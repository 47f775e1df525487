"""`wgonnx selftest` passes, reaches every template and variant, and notices wrong kernels."""

import json

from cli_support import refusal, wgonnx
from wgonnx.errors import DeviceError
from wgonnx.gpu.device import Device
from wgonnx.kernels import gemm, tiles
from wgonnx.selftest.families import FAMILIES
from wgonnx.selftest.runner import outcomes_of
from wgonnx.wgsl.library import SHADERS


def test_it_passes_and_reaches_every_template():
    report = json.loads(wgonnx("selftest", "--json").out)
    assert [failure for family in report["families"] for failure in family["failures"]] == []
    reached = {template for family in report["families"] for template in family["templates"]}
    paths = [path for path in SHADERS.rglob("*.wgsl") if "fn kernel(" in path.read_text("utf-8")]
    missed = {path.relative_to(SHADERS).as_posix() for path in paths} - reached
    assert not missed, "add a case to wgonnx/selftest/families.py"


def test_one_wrong_variant_is_named(monkeypatch):
    class Careless(tiles.RegisterTile):
        height = 128  # More than its rows, so it leaves some out.

    offered = [tiles.RegisterTile(4), Careless(4), tiles.RegisterTile(1)]
    monkeypatch.setattr(gemm, "tiles", lambda *_, **__: offered)
    status, out, _ = wgonnx("selftest", "matmul")
    assert status == 1
    assert out.count("FAILED") == 1
    assert f"gemm: {offered[1]}" in out
    assert all(word in out for word in ("Adapter:", "Driver:", "wgpu 0."))


def test_an_error_of_the_device_is_a_failure_and_no_crash(monkeypatch):
    def refuse(*_):
        raise DeviceError("refused")

    monkeypatch.setattr(Device, "bind_group", refuse)
    outcomes = list(outcomes_of(next(FAMILIES["integer"]())))
    assert [outcome.fault for outcome in outcomes] == ["DeviceError: refused"]


def test_unknown_family():
    assert "There are: elementwise" in refusal("selftest", "nothing")
