"""`Session.profile`, with timestamp queries and without."""

import json

import numpy as np
import pytest
from wgpu.backends import wgpu_native

import wgonnx
from support import parse, random
from wgonnx.gpu import stopwatch
from wgonnx.gpu.device import open_device

FEEDS = {"x": random(5, 40)}


def two_layers():
    body = "a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)"
    return parse(f"m (float[n, 40] x) => (y) {{ {body} }}", w=random(40, 30), v=random(30, 7))


@pytest.mark.parametrize("baseline", [False, True])
def test_kernels_have_times_and_nodes(baseline):
    device = open_device(baseline=baseline)
    session = wgonnx.Session(two_layers(), device=device.raw)
    before = session.run(FEEDS)["y"]
    profile = session.profile(FEEDS)
    assert ("timestamp" in profile.clock) == ("timestamp-query" in device.features)
    nodes = [kernel.nodes for kernel in profile.kernels]
    assert nodes == [(("MatMul", "a"), ("Relu", "b")), (("MatMul", "y"),)]
    assert all(kernel.seconds > 0 and len(kernel.calls) == 1 for kernel in profile.kernels)
    assert "MatMul a, Relu b" in str(profile)
    np.testing.assert_array_equal(session.run(FEEDS)["y"], before)


def test_a_loop_with_more_dispatches_than_queries(monkeypatch):
    monkeypatch.setattr(stopwatch, "PASSES_PER_READ", 4)
    body = "b (int64 i, bool c, float[40] p) => (bool c, float[40] q) { q = Mul(p, p) }"
    model = parse(f"m (float[40] x, int64 n) => (y) {{ y = Loop(n, , x) <body = {body}> }}")
    profile = wgonnx.Session(model).profile({"x": random(40, low=0, high=1), "n": np.int64(11)})
    squares = [kernel for kernel in profile.kernels if ("Mul", "q") in kernel.nodes]
    assert sum(len(kernel.calls) for kernel in squares) == 11


def test_names_stay_text(tmp_path):
    model = two_layers()
    model.graph.node[1].name = name = "<script>&\x1b[31m\n"
    profile = wgonnx.Session(model).profile(FEEDS)
    assert "&lt;script&gt;&amp;\\x1b[31m\\n" in profile._repr_html_()
    assert "<script>&\\x1b[31m\\n" in str(profile)

    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first, second = (event for event in events if event["ph"] == "X")
    assert first["args"]["nodes"] == ["MatMul a", f"Relu {name}"]
    assert 0 == first["ts"] <= second["ts"]


def test_a_refused_profile_leaves_the_session_as_it_was():
    session = wgonnx.Session(two_layers())
    recorder = session._program.context.recorder
    with pytest.raises(wgonnx.InputError, match="no feed for 'x'"):
        session.profile({})
    with pytest.raises(wgonnx.InputError, match="runs must be"):
        session.profile(FEEDS, runs=0)
    assert session._program.context.recorder is recorder


def test_timestamps_that_are_all_zero_give_way_to_the_host_clock(monkeypatch):
    monkeypatch.setattr(stopwatch, "_without_timestamps", set())
    monkeypatch.setattr(wgpu_native.GPUCommandEncoder, "resolve_query_set", lambda *_: None)
    session = wgonnx.Session(parse("g (float[64] x) => (y) { y = Relu(x) }"))
    profile = session.profile({"x": random(64)})
    assert profile.clock == "host clock"
    assert profile.seconds > 0
