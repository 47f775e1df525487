"""Drivers that kill work, hang, lose the device or run out of memory, under the real wgpu."""

import gc
import importlib
import os
import subprocess
import sys
import weakref
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import wgonnx
from faulty_driver import on_faulty_driver, reset_during_the_next_wait, switches, variables
from support import Counting, assert_same, in_new_process, parse
from wgonnx.gpu import queue
from wgonnx.gpu.device import open_device
from wgonnx.gpu.recorder import MAX_FLIGHTS

KEPT_UNTIL_EXIT = []
X = np.arange(4, dtype=np.float32)
NEGATE = parse("g (float[n] x) => (y) { y = Neg(x) }")
# Each row is copied out between two passes, and the trips cannot be made at once.
LOOP = parse("""g (int64 trips, float[4] x) => (y, rows) {
    y, rows = Loop(trips, "", x) <body = b (int64 i, bool go, float[4] v) => (on, w, row) {
        on = Identity(go)  w = Neg(v)  row = Add(v, v)
    }>
}""")


def negates(session, x=X, **options):
    assert_same(session.run({"x": x}, **options)["y"], -x)
    return session


def loop(session, trips, x=X):
    rows = session.run({"trips": np.int64(trips), "x": x})["rows"]
    assert_same(rows, np.float32([2 * x * (-1) ** trip for trip in range(trips)]))


@on_faulty_driver
def test_any_pass_that_is_killed_is_noticed():
    driver = switches()
    for trips in (3, 100):  # In one submit, and in several.
        for share, survivors in ((0, 0), (0.5, 0), (0.5, 1), (1, 0)):
            session = wgonnx.Session(LOOP)
            for _ in range(3):
                before = driver.passes
                loop(session, trips)
            passes = driver.passes - before
            assert passes >= trips
            driver.survivors = survivors
            driver.victim = driver.passes + 1 + int(share * (passes - 1))
            with pytest.raises(wgonnx.DeviceError, match="is lost: the driver cut"):
                loop(session, trips, X + 1)

    session = negates(wgonnx.Session(NEGATE))
    driver.victim, driver.survivors = driver.passes + 1, 0
    with Counting() as made, pytest.raises(wgonnx.DeviceError, match="is lost"):
        session.run({"x": X + 1})
    assert made["readbacks"] + made["waits"] <= 1

    session = negates(wgonnx.Session(NEGATE))
    driver.victim = driver.passes + 1
    kept = session.run({"x": X + 1}, keep=True)["y"]
    with pytest.raises(wgonnx.DeviceError, match="is lost"):
        kept.numpy()


@on_faulty_driver
def test_a_long_loop_holds_few_command_buffers():
    """Metal allows 4,096 that are not submitted, for all sessions. A pass and a copy take three."""
    loop(wgonnx.Session(LOOP), 1500)
    assert switches().passes >= 1500
    assert switches().most_unsubmitted <= 3 * 256


@on_faulty_driver
def test_timeouts_hold_while_the_device_is_stuck():
    driver, sessions = switches(), [negates(wgonnx.Session(NEGATE)) for _ in range(2)]
    driver.stuck, driver.polls = 1, 0
    for session in 2 * sessions:
        with pytest.raises(TimeoutError):
            session.run({"x": X}, timeout=0.25)
    assert driver.polls < 5000  # A wait that never slept would make some hundred thousand.
    driver.stuck = 0
    for session in sessions:
        negates(session, X + 1)

    # Runs that wait for no result cannot pile up either. The process must then be able to exit.
    driver.stuck = 1
    with pytest.raises(TimeoutError):
        [sessions[0].run({"x": X}, keep=True, timeout=0.25) for _ in range(2 * MAX_FLIGHTS)]


@on_faulty_driver
def test_a_device_that_stays_stuck_is_lost():
    queue.STUCK_SECONDS = 0.5
    driver, session = switches(), negates(wgonnx.Session(NEGATE))
    driver.stuck = 1
    for _ in range(2):
        with pytest.raises(wgonnx.DeviceError, match="is lost: it has finished no work"):
            session.run({"x": X})
    session.close()
    del session
    negates(wgonnx.Session(NEGATE))


@pytest.mark.parametrize(("drivers", "waiters", "is_lost"), [(0.02, 0, False), (0, 0.5, True)])
def test_a_starved_software_adapter_is_not_stuck(drivers, waiters, is_lost, monkeypatch):
    """The driver and the waiting thread each get a share of a core, for a made-up minute."""
    waiting, clock = open_device().queue, SimpleNamespace()
    waiting._is_software = True
    clock.thread_time = lambda: now * waiters
    clock.process_time = lambda: now * (drivers + waiters)
    with monkeypatch.context() as patch, suppress(queue.StuckError):
        patch.setattr(queue, "time", clock)
        for now in np.arange(0, 60, queue.MAX_NAP_SECONDS):
            waiting._note_stall(now)
    assert (waiting.stalled > queue.STUCK_SECONDS) == is_lost


@on_faulty_driver
def test_stuck_work_that_nobody_waits_for_hinders_neither_a_drop_nor_the_exit():
    queue.STUCK_SECONDS = 0.3
    devices = []
    for _ in range(2):
        devices.append(open_device())
        session = negates(wgonnx.Session(NEGATE, device=devices[-1]))
        switches().stuck = 1
        session.run({"x": X}, keep=True)
    dropped = weakref.ref(devices.pop(0))
    gc.collect()
    assert dropped() is None
    KEPT_UNTIL_EXIT.append(session)


def test_a_reset_ends_only_the_worker_of_a_guarded_session(monkeypatch, tmp_path):
    """If the worker should ever live through it, docs/limits.md is out of date."""
    for name, value in variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "examples")
    onnx.save(NEGATE, path := tmp_path / "model.onnx")
    with closing(importlib.import_module("guarded").GuardedSession(path)) as session:
        negates(session)
        with pytest.raises(wgonnx.InputError):
            session.run({})
        session.worker.submit(reset_during_the_next_wait).result()
        with pytest.raises(wgonnx.DeviceError, match="terminated abruptly"):
            session.run({"x": X})
        negates(session)


@on_faulty_driver
def test_a_device_that_does_not_open_or_has_no_memory():
    driver = switches()
    driver.refusals = 1
    with pytest.raises(wgonnx.DeviceError, match="cannot open"):
        wgonnx.Session(NEGATE)
    session, large = negates(wgonnx.Session(NEGATE)), np.ones(30 << 20, np.float32)
    driver.out_of_memory = 1
    with pytest.raises(wgonnx.DeviceError, match="out of memory"):
        session.run({"x": large})
    driver.out_of_memory = 0
    negates(wgonnx.Session(NEGATE))


@pytest.mark.parametrize(("backend", "survives"), [("vulkan", False), ("gl", True)])
def test_a_driver_that_crashes_can_be_avoided(backend, survives):
    crashing = os.environ | variables() | {"WGPU_BACKEND": backend}
    del crashing["REAL_DRIVER"]
    code = "from wgonnx.gpu.adapters import list_adapters; list_adapters()"
    done = subprocess.run([sys.executable, "-c", code], env=crashing, check=False)
    assert (done.returncode == 0) == survives


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@in_new_process
def test_a_cap_on_memory_is_an_error_or_no_hindrance():
    import resource

    session, large = negates(wgonnx.Session(NEGATE)), np.ones(16 << 20, np.float32)
    negates(session, X[:3])
    outcomes = []
    for spare_mib in (24, 80, 144, 208, 272, 1024):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (spare_mib << 20), resource.RLIM_INFINITY))
        try:
            outcomes.append(session.run({"x": large})["y"].max())
        except wgonnx.DeviceError as error:
            outcomes.append(str(error)[:13])
        negates(session)
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert (outcomes[0], outcomes[-1]) == ("out of memory", -1)
    assert set(outcomes) == {"out of memory", -1}
