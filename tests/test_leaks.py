"""Memory comes back when a session is closed or dropped, and does not creep while it is in use."""

import gc
import sys

import numpy as np
import pytest
import wgpu

import wgonnx
from support import assert_same, parse, random
from wgonnx.gpu.device import default_device

WEIGHT = random(16, 512)
MODELS = {
    "dense": "g (float[n, 16] x) => (y) { p = MatMul(x, w)  y = Softmax(p) }",
    "paused": "g (float[n, 16] x) => (y) { p = MatMul(x, w)  r = Relu(p)  y = NonZero(r) }",
    "loop": """g (float[n, 16] x) => (y) {
        trips = Constant<value_int = 3>()
        none = SequenceEmpty()
        all = Loop(trips, "", none) <body = b (int64 i, bool go, some) => (bool on, more) {
            on = Identity(go)
            p = MatMul(x, w)
            more = SequenceInsert(some, p)
        }>
        y = ConcatFromSequence<axis = 0>(all)
    }""",
}


def model_of(name):
    return parse(MODELS[name], w=WEIGHT)


def feeds(rows=3):
    return {"x": np.ones((rows, 16), np.float32)}


@pytest.fixture
def no_collector():
    """Device memory must not wait for Python's collector, which knows nothing of its size."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("ending", ["close", "drop"])
@pytest.mark.parametrize("name", MODELS)
def test_memory_is_freed_at_once(name, ending):
    before = default_device().live_bytes
    session = wgonnx.Session(model_of(name))
    session.run(feeds())
    assert default_device().live_bytes >= before + WEIGHT.nbytes
    if ending == "close":
        session.close()
    else:
        del session
    assert default_device().live_bytes == before


@pytest.mark.parametrize("kind", [wgonnx.Session, wgonnx.InferenceSession])
def test_with_closes_a_session(kind):
    arguments = [feeds()] if kind is wgonnx.Session else [None, feeds()]
    gc.collect()
    before = default_device().live_bytes
    with kind(model_of("dense")) as session:
        session.run(*arguments)
    assert default_device().live_bytes == before
    session.close()
    with pytest.raises(wgonnx.InputError, match="has been closed"):
        session.run(*arguments)


def test_an_array_outlives_its_session():
    with wgonnx.Session(model_of("dense")) as session:
        want, kept = session.run(feeds())["y"], session.run(feeds(), keep=True)["y"]
    assert_same(kept.numpy(), want)


def footprint():
    """Python's blocks of memory, wgpu's objects, and the bytes on the device."""
    gc.collect()
    objects = wgpu.diagnostics.object_counts.get_dict()["total"]["count"]
    return np.array([sys.getallocatedblocks(), objects, default_device().live_bytes])


def assert_flat(work, times):
    """Losing even one object each time would show."""
    for turn in range(times):
        work(turn)
    before = footprint()
    for turn in range(times, 2 * times):
        work(turn)
    blocks, objects, size = footprint() - before
    assert (objects, size) == (0, 0)
    assert blocks < max(times, 500)


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setenv("WGONNX_POISON", "0")
    return wgonnx.Session(parse("g (float[n, 16] x) => (y) { r = Relu(x)  y = ReduceSum(r) }"))


def test_ten_thousand_runs(session):
    assert_flat(lambda turn: session.run(feeds(), keep=turn % 2 == 0), 5000)


def test_a_thousand_shapes(session):
    assert_flat(lambda turn: session.run(feeds(2000 - turn)), 500)


def test_two_hundred_sessions():
    model = model_of("dense")
    assert_flat(lambda turn: wgonnx.Session(model).run(feeds()), 100)
