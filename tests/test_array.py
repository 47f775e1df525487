"""Arrays: values that stay on the device, and devices and buffers that the user brings."""

import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
import wgpu

import wgonnx
from support import Counting, assert_same, parse, random
from wgonnx import Array, InputError, Session
from wgonnx.gpu.adapters import choose_adapter
from wgonnx.gpu.device import default_device
from wgonnx.runtime import faults

DOUBLE = "double_it (float[n] x) => (y, z) { y = Add(x, x)  z = Mul(x, x) }"
LOOKUP = "look_up (float[4] table, int64[n] i) => (y) { y = Gather(table, i) }"
USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
TABLE = random(4)


@pytest.fixture(scope="module")
def own_device():
    return choose_adapter().request_device_sync()


@pytest.fixture
def no_collector():
    """Memory must go when an Array does, not when Python next looks for cycles."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("shape", [(), (3, 5), (2, 0)])
@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int64", "int8", bool])
def test_data_comes_back_as_it_went(shape, dtype):
    data = random(*shape, dtype=dtype)
    array = Array(data)
    assert (array.shape, array.dtype) == (shape, data.dtype)
    assert_same(array.numpy(), data, 0, 0)
    assert_same(np.asarray(array), data, 0, 0)


def test_keep_chooses_outputs_and_does_not_wait():
    session, x = Session(parse(DOUBLE)), random(7)
    some = session.run({"x": x}, keep=["z"])
    assert [type(value) for value in some.values()] == [np.ndarray, Array]
    with Counting() as made:
        kept = session.run({"x": x}, keep=True)
        chained = Session(parse(DOUBLE)).run({"x": kept["y"]}, keep=True)
    assert made["readbacks"] == 0
    assert_same(chained["z"].numpy(), 4 * x * x)
    assert_same(some["z"].numpy(), x * x)


def test_outputs_that_need_no_shader_are_kept_too():
    model = parse(
        """g (float[n] x, string[1] s) => (same, shape, fixed, nothing, text) {
            same = Identity(x)  shape = Shape(x)  fixed = Identity(w)  text = Identity(s)
            nothing = Slice(x, zero, zero) }""",
        w=random(5000),
        zero=[0],
    )
    session, feeds = Session(model), {"x": random(3), "s": ["word"]}
    plain, kept = session.run(feeds), session.run(feeds, keep=True)
    assert kept.pop("text").tolist() == ["word"]
    for name, array in kept.items():
        assert_same(array.numpy(), plain[name])


def test_an_array_can_give_a_shape():
    session = Session(parse("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }"))
    assert session.run({"x": random(6), "s": Array([3, 2])})["y"].shape == (3, 2)


def test_held_arrays_never_change():
    session = Session(parse(DOUBLE))
    feeds = [random(9, seed=seed) for seed in range(8)]
    held = [session.run({"x": x}, keep=True)["y"] for x in feeds]
    buffer = session.run({"x": feeds[0]}, keep=True)["y"].buffer
    for x, y in zip(feeds, held, strict=True):
        session.run({"x": y})
        assert_same(y.numpy(), x + x)
    assert_same(Array.from_buffer(buffer, [9]).numpy(), 2 * feeds[0])


def test_feeding_back_settles_on_a_few_buffers():
    session, state = Session(parse(DOUBLE)), np.ones(4, np.float32)
    for _ in range(4):
        state = session.run({"x": state}, ["y"], keep=True)["y"]
    with Counting() as made:
        for _ in range(10):
            state = session.run({"x": state}, ["y"], keep=True)["y"]
    assert made["buffers"] == made["bind groups"] == made["pipelines"] == 0
    assert state.numpy().tolist() == [2**14] * 4


@pytest.mark.usefixtures("no_collector")
def test_dropped_arrays_free_their_memory(monkeypatch):
    monkeypatch.setattr(wgonnx.session, "MAX_RECYCLED_BYTES", 1000)
    session, device = Session(parse(DOUBLE)), default_device()
    x = random(5000)
    session.run({"x": Array(x)}, ["y"], keep=True)
    before = device.live_bytes
    held = [session.run({"x": Array(x)}, ["y"], keep=True) for _ in range(10)]
    assert device.live_bytes - before == 10 * x.nbytes
    held.clear()
    assert device.live_bytes == before


def test_a_fault_surfaces_when_anything_that_follows_is_read():
    lookup, double = Session(parse(LOOKUP)), Session(parse(DOUBLE))
    bad = lookup.run({"table": TABLE, "i": [1, 9]}, keep=True)["y"]
    good = lookup.run({"table": TABLE, "i": [1, 2]}, keep=True)["y"]
    later = double.run({"x": bad}, keep=True)["y"]
    for read in (bad.numpy, bad.numpy, later.numpy, lambda: double.run({"x": later})):
        with pytest.raises(InputError, match=r"(?s)node 'y'.*earlier run"):
            read()
    assert_same(good.numpy(), TABLE[1:3])
    assert_same(double.run({"x": good})["y"], 2 * TABLE[1:3])


def test_a_long_chain_of_unread_runs_is_looked_at(monkeypatch):
    monkeypatch.setattr(faults, "MAX_UNCHECKED_RUNS", 1)
    session = Session(parse(LOOKUP))
    bad = session.run({"table": TABLE, "i": [0, 1, 2, 9]}, keep=True)["y"]
    with pytest.raises(InputError, match="earlier run"):
        session.run({"table": bad, "i": [0]}, keep=True)


@pytest.mark.parametrize("count", [6, 8])
def test_the_users_device_and_buffers(own_device, count):
    session, x = Session(parse(DOUBLE), device=own_device), random(count)
    assert session.device is own_device
    buffer = own_device.create_buffer_with_data(data=x, usage=USAGE)
    array = Array.from_buffer(buffer, [count])
    result = session.run({"x": array}, keep=True)["y"]
    own_device.queue.write_buffer(buffer, 0, x + 1)
    again = Session(parse(DOUBLE), device=result.device).run({"x": array})["y"]
    raw = np.frombuffer(own_device.queue.read_buffer(result.buffer), np.float32)
    assert_same(raw[:count], 2 * x)
    assert_same(again, 2 * (x + 1))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.array([1.5], np.float16), [0x3FC00000]),
        (np.array([-1, 2], np.int8), [0xFFFFFFFF, 2]),
        (np.array([True, False]), [1, 0]),
        (np.array([2**32 + 7], np.int64), [7, 1]),
    ],
)
def test_the_layout_of_a_buffer(data, words):
    array = Array(data)
    raw = np.frombuffer(array.device.queue.read_buffer(array.buffer), np.uint32)
    assert raw[: len(words)].tolist() == words


def test_a_destroyed_buffer_is_refused(own_device):
    session = Session(parse(DOUBLE), device=own_device)
    array = Array(random(4), device=own_device)
    session.run({"x": array})
    array.buffer.destroy()
    for use in (array.numpy, lambda: session.run({"x": array})):
        with pytest.raises(InputError, match="destroyed"):
            use()


def test_misuse_is_named(own_device):
    session = Session(parse(DOUBLE))
    small, plain = (own_device.create_buffer(size=8, usage=u) for u in (USAGE, "STORAGE"))
    for message, misuse in {
        "another device": lambda: session.run({"x": Array(TABLE, device=own_device)}),
        "Array of int64": lambda: session.run({"x": Array([1], np.int64)}),
        r"has shape \[2, 2\]": lambda: session.run({"x": Array(random(2, 2))}),
        "cannot keep 'w'": lambda: session.run({"x": TABLE}, keep=["w"]),
        "keep must be": lambda: session.run({"x": TABLE}, keep=3),
        "wgpu.GPUDevice": lambda: Session(parse(DOUBLE), device="cuda"),
        "numbers or bools": lambda: Array(["word"]),
        "takes 12 bytes": lambda: Array.from_buffer(small, [3]),
        "negative size": lambda: Array.from_buffer(small, [-1]),
        "COPY_SRC": lambda: Array.from_buffer(plain, [2]),
        "wgpu.GPUBuffer": lambda: Array.from_buffer(b"", [0]),
    }.items():
        with pytest.raises(InputError, match=message):
            misuse()


def test_copies_share_and_pickles_are_refused():
    array = Array(TABLE)
    assert copy.deepcopy({"past": array})["past"] is array
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(array)
