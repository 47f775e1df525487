"""Work goes to the device in short submits, and a timeout costs a first run none of its work."""

import gc
import sys
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, hold_budget, ort_oracle, parse, random
from wgonnx import stops
from wgonnx.compiler.trace import Tracer
from wgonnx.gpu import pace, recorder
from wgonnx.gpu.calls import Flight
from wgonnx.gpu.device import default_device
from wgonnx.gpu.queue import Queue


def budget_on(speed, *, is_exact=True):
    """After many full submits on a device that does so many multiply-adds a second."""
    settled = pace.Pace()
    for _ in range(20):
        settled.note(settled.budget, settled.budget / speed, is_exact=is_exact)
    return settled.budget


@pytest.mark.parametrize("speed", [2e10, 3e11, 5e12])
def test_the_budget_settles_on_a_short_time(speed):
    assert budget_on(speed) / speed == pytest.approx(pace.SUBMIT_SECONDS)


def test_the_budget_starts_small_and_shrinks_at_once():
    weak = 2e10
    assert max(pace.Pace.budget, pace.Pace.whole) / weak < 0.15
    throttled = pace.Pace()
    throttled.budget = budget_on(5e12)
    throttled.note(throttled.budget, 1.0, is_exact=True)
    assert throttled.budget == pytest.approx(5e12 * pace.SUBMIT_SECONDS**2)


def test_a_late_look_or_a_tiny_submit_moves_no_budget():
    assert budget_on(1e6, is_exact=False) == pace.Pace.budget
    idle = pace.Pace()
    idle.note(1 << 20, 1e-6, is_exact=True)
    assert idle.budget == pace.Pace.budget


def test_two_submits_that_are_seen_to_end_together_do_not_raise_the_budget(monkeypatch):
    queue, since = default_device().queue, 0.0
    monkeypatch.setattr(queue, "pace", pace.Pace())
    for sent in (1.0, 1.1):
        since = queue.wait(Flight(pace.Pace.budget, sent, passes=0, landed=2.0), since=since)
    assert queue.pace.budget == pace.Pace.budget


def chain(op, count, shape="4, 8"):
    nodes = " ".join(f"x{n + 1} = {op}(x{n})" for n in range(count))
    return parse(f"g (float[{shape}] x0) => (x{count}) {{ {nodes} }}")


def test_fused_arithmetic_counts_as_work():
    def work(model):
        session = check(model, {"x0": random(1 << 16)})
        (step,) = session._program.executables[0].steps
        return step.command.work

    assert work(chain("Sin", 12, "n")) > 5 * work(chain("Neg", 1, "n"))


def test_a_changing_budget_builds_nothing(monkeypatch):
    model, feeds = chain("Tanh", 1, "n"), {"x0": random(50_000)}
    hold_budget(monkeypatch, 1 << 18)
    session, dispatches = check(model, feeds), []
    for budget in (1 << 18, 1 << 21, 1 << 30):
        for name in ("budget", "least", "most"):
            monkeypatch.setattr(default_device().queue.pace, name, budget)
        with Counting() as made:
            assert_same(list(session.run(feeds).values()), ort_oracle(model).run(None, feeds))
        assert (made["pipelines"], made["bind groups"], made["buffers"]) == (0, 0, 0)
        dispatches.append(made["dispatches"])
    assert dispatches[0] > dispatches[1] > dispatches[2] == 1


@pytest.mark.parametrize(("other_is", "most"), [("idle", 1), ("submitting", 0), ("about to", 0)])
def test_a_long_run_leaves_little_for_another_to_wait_behind(monkeypatch, other_is, most):
    feeds = {"x0": random(4, 8)}
    session = check(chain("Softmax", 12), feeds)
    hold_budget(monkeypatch, 3 << 19)
    own, other = session._program.context.recorder, recorder.Recorder(default_device())
    ahead, submit = [], Queue.submit

    def spy(queue, encoder, passes, work, *staging):
        if work:
            ahead.append(len(own._flights))
        flight = submit(queue, encoder, passes, work, *staging)
        if work and other_is == "submitting":
            other.wait()
        return flight

    monkeypatch.setattr(Queue, "submit", spy)
    with default_device().in_use() if other_is == "about to" else nullcontext():
        session.run(feeds)
    assert len(ahead) == 12
    assert max(ahead) == most


def test_the_gpu_starts_before_a_long_run_is_recorded():
    feeds = {"x0": random(4, 8)}
    session = check(chain("Softmax", 2 * recorder.FIRST_COMMANDS), feeds)
    session._program.configure(poison=False)
    with Counting() as made:
        session.run(feeds)
    assert made["submits"] == 2


@pytest.fixture
def slow_trace(monkeypatch):
    """The nodes that have been traced. Each takes its time."""
    traced, call = [], Tracer.call

    def slowly(tracer, node):
        traced.append(node)
        time.sleep(0.01)
        return call(tracer, node)

    monkeypatch.setattr(Tracer, "call", slowly)
    return traced


def test_runs_that_time_out_while_cold_add_up(slow_trace):
    model, feeds = chain("Softmax", 30), {"x0": random(4, 8)}
    session, results = wgonnx.Session(model), None
    timeouts = 0
    while results is None:
        try:
            results = session.run(feeds, timeout=0.1)
        except TimeoutError:
            timeouts += 1
            assert len(slow_trace) <= 30
    assert timeouts >= 2
    assert_same(list(results.values()), ort_oracle(model).run(None, feeds))


def test_a_suspended_compile_keeps_its_error_to_itself(slow_trace):
    nodes = " ".join(f"x{n + 1} = Neg(x{n})" for n in range(20))
    model = parse(f"g (float[n] x0) => (y) {{ {nodes} y = Add(x20, w) }}", w=random(3))
    session = wgonnx.Session(model)
    with pytest.raises(TimeoutError):
        session.run({"x0": random(4)}, timeout=0.02)
    assert session.run({"x0": random(3)})["y"].shape == (3,)
    with pytest.raises(wgonnx.InputError, match="broadcast"):
        session.run({"x0": random(4)}, timeout=600)


@pytest.mark.parametrize("closes", [True, False])
def test_a_suspended_compile_ends_with_its_session(slow_trace, closes):
    before, session = set(threading.enumerate()), wgonnx.Session(chain("Softmax", 30))
    with pytest.raises(TimeoutError):
        session.run({"x0": random(4, 8)}, timeout=0.02)
    (thread,) = set(threading.enumerate()) - before
    traced = len(slow_trace)
    if closes:
        session.close()
    del session
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()
    assert len(slow_trace) == traced


def longest_stretch(nodes):
    """The most calls that a first run makes without looking whether it should stop."""
    session, stretches = wgonnx.Session(chain("Softmax", nodes)), [0]

    def note(frame, event, _):
        if event == "call" and frame.f_code is stops.check.__code__:
            stretches.append(0)
        stretches[-1] += 1

    sys.setprofile(note)
    try:
        session.run({"x0": np.ones((4, 8), np.float32)})
    finally:
        sys.setprofile(None)
    return max(stretches), sum(stretches)


def test_every_stage_of_a_first_run_can_be_stopped():
    longest_stretch(2)  # Imports and templates.
    longest, whole = longest_stretch(200)
    assert longest < whole / 25
