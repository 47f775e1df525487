"""Whatever goes wrong in a run, the error is clear, the process lives, and work can go on."""

import gc
import itertools
import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import wgpu

import wgonnx
from support import (
    Counting,
    assert_same,
    check,
    hold_budget,
    in_new_process,
    ort_oracle,
    parse,
    random,
)
from wgonnx import stops
from wgonnx.gpu.adapters import is_software
from wgonnx.gpu.calls import Calls
from wgonnx.gpu.device import default_device, open_device
from wgonnx.gpu.recorder import MAX_FLIGHTS
from wgonnx.runtime.pool import ScratchPool
from wgonnx.runtime.ring import Ring
from wgonnx.tensor import Tensor, dim, dtypes

TABLE = random(50, 8)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def embedding():
    text = """g (int64[n] ids) => (y) {
        rows = Gather(table, ids)
        mixed = MatMul(rows, w)
        y = Softmax(mixed)
    }"""
    return parse(text, table=TABLE, w=random(8, 8))


def ids(count):
    return {"ids": random(count, dtype=np.int64, low=0, high=49, seed=count)}


def counting_loop():
    """Adds one to x for each trip. With enough trips, it never ends."""
    return parse("""g (int64 trips, float[4] x) => (y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
            one = Constant<value = float {1}>()
            on = Identity(go)
            w = Add(v, one)
        }>
    }""")


def count_to(session, trips, **options):
    return session.run({"trips": np.int64(trips), "x": np.zeros(4, np.float32)}, **options)["y"]


def assert_right(session, model, feeds):
    assert_same(list(session.run(feeds).values()), ort_oracle(model).run(None, feeds))


def test_a_token_id_past_the_table_names_the_node_and_the_id():
    model = embedding()
    session = check(model, ids(3))
    for bad in (50, -51, 2**40 + 3):
        with Counting() as made, pytest.raises(wgonnx.InputError, match=rf"rows.*size 50.*{bad}"):
            session.run({"ids": np.array([1, bad, 2])})
        assert made["readbacks"] + made["waits"] == 1
        assert_right(session, model, ids(3))


def test_a_fault_flag_that_is_kept_for_later_takes_no_new_buffer():
    session = wgonnx.Session(embedding())
    for _ in range(3):
        with Counting() as made:
            kept = session.run(ids(3), keep=True)
        kept.pop("y").numpy()
    assert made["buffers"] == 0


def test_a_timeout_stops_an_endless_loop():
    session = wgonnx.Session(counting_loop())
    with pytest.raises(TimeoutError, match=r"timeout of 0\.3 s") as caught:
        count_to(session, 2**62, timeout=0.3)
    assert isinstance(caught.value, wgonnx.WgonnxError)
    assert count_to(session, 5, timeout=300).tolist() == [5] * 4


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1"])
def test_a_timeout_must_be_a_positive_number(timeout):
    with pytest.raises(wgonnx.InputError, match="timeout"):
        count_to(wgonnx.Session(counting_loop()), 1, timeout=timeout)


@pytest.fixture
def ctrl_c():
    """Python leaves SIGINT ignored if it was so in the parent, as for a background job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_ctrl_c_stops_an_endless_loop(ctrl_c):
    session = wgonnx.Session(counting_loop())
    count_to(session, 3)

    def press_during_the_run(delay):
        while signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            time.sleep(0.001)
        time.sleep(delay)
        ctrl_c()

    for delay in (0.05, 0.11, 0.17):
        threading.Thread(target=press_during_the_run, args=[delay], daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            count_to(session, 2**62)
        assert count_to(session, 5).tolist() == [5] * 4


def interrupted(run, press, moment):
    """Press Ctrl-C at that call or return of `run`. False if it ended before then."""
    events = 0

    def on_event(*_):
        nonlocal events
        # Counted from where the run takes over the signal, ahead of which nothing has happened.
        events += signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        if events == moment:
            sys.setprofile(None)
            press()

    sys.setprofile(on_event)
    try:
        run()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert events < moment, "the interrupt was lost"
    return False


def test_ctrl_c_leaves_no_shared_lock_held(ctrl_c):
    def trace():
        with stops.Stoppable():
            return Tensor([dim.symbol("n"), 3], dtypes.FLOAT32).size

    for moment in itertools.count(1):
        was_interrupted = interrupted(trace, ctrl_c, moment)
        other = threading.Thread(target=trace, daemon=True)
        other.start()
        other.join(30)
        assert not other.is_alive()
        if not was_interrupted:
            break


def test_ctrl_c_at_any_point_leaves_a_ring_of_buffers_in_order(ctrl_c):
    ring = Ring(ScratchPool(default_device(), 1 << 20))
    held = ring.take([16])

    def take_two():
        with stops.Stoppable():
            return [ring.take([16]) for _ in range(2)]

    for moment in itertools.count(1):
        was_interrupted = interrupted(take_two, ctrl_c, moment)
        assert len({lease.buffers for lease in [held, *take_two()]}) == 3
        if not was_interrupted:
            break


def test_ctrl_c_at_any_point_of_a_warm_run(ctrl_c):
    model, moment = embedding(), 1
    session, want = check(model, ids(5), ids(6)), ort_oracle(model).run(None, ids(6))
    while interrupted(lambda: session.run(ids(5)), ctrl_c, moment):
        assert_same([session.run(ids(6))["y"]], want)
        moment += 11
    assert moment > 200


def test_ctrl_c_at_any_point_of_a_first_run(ctrl_c):
    model, moment = embedding(), 1
    check(model, ids(5))
    session = wgonnx.Session(model)
    while interrupted(partial(session.run, ids(5)), ctrl_c, moment):
        assert_right(session, model, ids(5))
        session, moment = wgonnx.Session(model), moment * 4 // 3 + 50
    assert moment > 5000


@pytest.mark.parametrize("survivors", range(5))
def test_running_out_of_memory_for_any_buffer(monkeypatch, survivors):
    model, device = embedding(), default_device()
    session, create, left = wgonnx.Session(model), device.raw.create_buffer, [None] * survivors

    def scarce(**options):
        if not left:
            raise wgpu.GPUValidationError("Not enough memory left.")
        left.pop()
        return create(**options)

    with monkeypatch.context() as patch:
        patch.setattr(device.raw, "create_buffer", scarce)
        with pytest.raises(wgonnx.DeviceError, match="out of memory"):
            session.run(ids(4))
    assert_right(session, model, ids(4))


@linux_only
@in_new_process
def test_really_running_out_of_memory():
    import resource

    model = parse("g (int64[1] n) => (y) { r = ConstantOfShape(n)  y = Exp(r) }")
    session = check(model, {"n": np.array([1000])})
    if is_software(default_device().info):  # Only then does a cap reach the device's memory.
        before = default_device().live_bytes
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), resource.RLIM_INFINITY))
        with pytest.raises(wgonnx.DeviceError, match="out of memory"):
            session.run({"n": np.array([150_000_000])})
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert default_device().live_bytes <= before
    assert_right(session, model, {"n": np.array([2000])})


@in_new_process
def test_after_a_lost_device_a_new_session_works():
    model = embedding()
    session, other = check(model, ids(3)), wgonnx.Session(model)
    uses = [
        partial(session.run, ids(3)),
        partial(other.run, ids(3)),
        session.run(ids(3), keep=True)["y"].numpy,
        partial(wgonnx.Session, model, device=session.device),
    ]
    session.device.destroy()
    while uses:
        with pytest.raises(wgonnx.DeviceError, match="is lost"):
            uses.pop(0)()
    check(model, ids(3))
    session.close()
    del session, other
    gc.collect()
    check(model, ids(4))


@pytest.mark.parametrize("victim", [0, 1], ids=["earlier", "last"])
def test_a_submit_that_the_driver_drops_is_noticed(monkeypatch, victim):
    device = open_device()
    device.queue.calls = Calls(device.raw)
    session = wgonnx.Session(model := embedding(), device=device.raw)
    session._program.configure(poison=False)
    assert_right(session, model, ids(3))
    submit, numbers = device.raw.queue.submit, iter(range(100))
    monkeypatch.setattr(
        device.raw.queue, "submit", lambda work: submit([] if next(numbers) == victim else work)
    )
    session.run(ids(3), keep=True)
    with pytest.raises(wgonnx.DeviceError, match="cut some of its work short"):
        session.run(ids(3))


@linux_only
@in_new_process
def test_a_forked_child_gets_an_error():
    model = embedding()
    session = check(model, ids(3))

    def child():
        for use in (partial(session.run, ids(3)), partial(wgonnx.Session, model)):
            with pytest.raises(wgonnx.DeviceError, match="spawn"):
                use()
        session.close()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert_right(session, model, ids(3))


@pytest.mark.parametrize("shared", [True, False], ids=["one session", "a session each"])
def test_eight_threads(shared):
    model = embedding()
    common, oracle = wgonnx.Session(model), ort_oracle(model)

    def work(thread):
        session = common if shared else wgonnx.Session(model)
        for turn in range(25):
            feeds = ids(1 + (thread * 7 + turn) % 20)
            if turn % 8 == thread:  # One thread's fault is no other's.
                with pytest.raises(wgonnx.InputError, match="out of range"):
                    session.run({"ids": feeds["ids"] + 50})
            result = session.run(feeds, keep=turn % 2 == 1)["y"]
            assert_same([np.asarray(result)], oracle.run(None, feeds))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("text", "shapes", "weights"),
    [
        ("g (float[n, 64] x) => (y) { y = MatMul(x, w) }", [(301, 64), (517, 64)], (64, 130)),
        ("g (float[n] x) => (y) { y = Tanh(x) }", [(100_003,), (70_000,)], None),
        ("g (float[37, 300] x) => (y) { y = Softmax(x) }", [(37, 300)], None),
        (
            "g (float[3, n, 8] x) => (y) { y = RNN<hidden_size = 8>(x, w, w) }",
            [(3, 900, 8)],
            (1, 8, 8),
        ),
    ],
    ids=["matmul", "elementwise", "rows", "steps"],
)
def test_a_long_dispatch_is_cut_over_several_submits(monkeypatch, family, text, shapes, weights):
    model = parse(text, **({"w": random(*weights)} if weights else {}))
    feeds = [{"x": random(*shape)} for shape in shapes]
    with Counting() as whole:
        check(model, *feeds)
    hold_budget(monkeypatch, 1 << 15)
    with Counting() as sliced:
        check(model, *feeds)
    assert sliced["dispatches"] > 2 * whole["dispatches"]
    assert sliced["submits"] >= sliced["dispatches"]


def test_runs_that_keep_their_outputs_read_nothing_back():
    session = wgonnx.Session(parse("g (float[4] x) => (y) { y = Neg(x) }"))
    session._program.configure(poison=False)
    x = session.run({"x": random(4, seed=1)})["y"]
    with Counting() as made:
        for _ in range(2 * MAX_FLIGHTS + 2):
            x = session.run({"x": x}, keep=True)["y"]
    assert (made["waits"], made["readbacks"]) == (0, 0)
    assert_same(x.numpy(), -random(4, seed=1))


def test_a_loop_that_never_writes_is_still_cut_into_submits(monkeypatch):
    session = wgonnx.Session(counting_loop())
    session._program.configure(poison=False)
    count_to(session, 4)
    hold_budget(monkeypatch, 1 << 26)
    with Counting() as made:
        assert count_to(session, 640).tolist() == [640] * 4
    assert made["submits"] >= 10
    assert made["waits"] == 0
