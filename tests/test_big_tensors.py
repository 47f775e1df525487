"""Tensors over the binding limit are split, and weights reach the device piece by piece."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

from support import assert_same, check, parse, random
from wgonnx import Array, Session, UnsupportedError
from wgonnx.model import Weight
from wgonnx.tensor import boxes, concat, constant
from wgonnx.tensor.leaves import Constant

BINDING = 16 << 10
LAYER = "layer (float[n, 60] x) => (y) { h = MatMul(x, w)  y = Add(h, h) }"


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(boxes, "PIECE_BYTES", 2000)
    monkeypatch.setattr(boxes, "MIN_READ_BYTES", 16)


@pytest.mark.usefixtures("small_pieces")
def test_weights_feeds_and_outputs_are_split(retarget, family):
    retarget(max_binding_bytes=BINDING, family=family)
    check(parse(LAYER, w=random(60, 90)), *({"x": random(n, 60)} for n in (3, 70, 1, 90)))


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_a_table_is_split(dtype, retarget):
    retarget(max_binding_bytes=BINDING)
    rows = 5 * BINDING // (2 * 7 * np.dtype(dtype).itemsize)
    table = random(rows, 7, dtype=dtype, high=100)
    model = parse("g (int64[n] i) => (y) { y = Gather(table, i) }", table=table)
    check(model, {"i": np.arange(0, rows, 31)}, {"i": np.array([-1])})


def test_arrays_pass_between_sessions_that_split_differently(retarget):
    model, x = parse("g (float[n] x) => (y) { y = Add(x, x) }"), random(9001)
    whole = Session(model)
    retarget(max_binding_bytes=BINDING)
    split = Session(model)
    y = Array(x)
    for session in (split, split, whole, split):
        y = session.run({"x": y}, keep=True)["y"]
    assert_same(y.numpy(), 16 * x)
    assert_same(Array.from_buffer(y.buffer, x.shape).numpy(), 16 * x)


def test_work_on_its_way_into_a_sum_need_not_fit_the_buffers(retarget):
    retarget(max_binding_bytes=BINDING)
    graph = "g (float[n, 1, 40] x) => (y) { gaps = Sub(x, points)  y = ReduceL2(gaps, last) }"
    model = parse(graph, points=random(50, 40), last=np.array([2]))
    check(model, {"x": random(BINDING // 250, 1, 40)}, {"x": random(2, 1, 40)})


def test_too_many_parts_are_refused(retarget):
    retarget(max_binding_bytes=256)
    with pytest.raises(UnsupportedError, match="too large"):
        Session(parse("g (float[n] x) => (y) { y = Add(x, x) }")).run({"x": random(5000)})


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.int4])
@pytest.mark.parametrize("reads_runs", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda w: w,
        lambda w: w.permute([2, 0, 1]),
        lambda w: w.reshape([210, 33]).pad_to(1, 64).reshape([210, 2, 32]).swap(0, 1),
        lambda w: w.reshape([30, 231]).pad_to(1, 256).reshape([30, 8, 32]).swap(0, 1).stored(),
        lambda w: w.reshape([7, 1, 990]).swap(0, 2).reshape([33, 210]).swap(0, 1),
        lambda w: w.flip(0).slice(2, 1, 10, 2).unsqueeze(0).expand([3, 30, 11, 10]),
        lambda w: concat([w, w.flip(1), w.slice(1, 0, 2)], 1).swap(0, 1),
        lambda w: w.pad([(40, 1), (0, 2), (3, 0)], 1).windows(0, 30, 3, 2),
        lambda w: w.take(0, constant(np.arange(30) * 7 % 30)).swap(0, 2),
    ],
)
def test_pieces_add_up_to_the_whole(view, reads_runs, dtype):
    data = random(30, 11, 21, low=-7, high=7).astype(dtype)

    def runs(starts, count):
        return np.concatenate([data.reshape(-1)[start : start + count] for start in starts])

    weight = Weight(data.dtype, data.shape, lambda: data, None, runs if reads_runs else None)
    tensor = view(Constant(weight))
    starts, parts = zip(*sorted(boxes.pieces(tensor), key=lambda p: p[0]), strict=True)
    assert len(parts) > 1
    assert all(start % boxes.WHOLE_WORDS == 0 for start in starts)
    assert list(starts[1:]) == np.cumsum([part.size for part in parts[:-1]]).tolist()
    assert_same(np.concatenate(parts), boxes.arranged(tensor).reshape(-1), 0, 0)


def test_the_host_holds_a_small_part_of_a_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(boxes, "PIECE_BYTES", 1 << 20)
    w, x = random(60, 80_000), random(1, 60)
    onnx.save(parse(LAYER, w=w), tmp_path / "model.onnx", save_as_external_data=True)
    Session(parse(LAYER, w=random(60, 90))).run({"x": x})  # Imports are not counted.
    tracemalloc.start()
    y = Session(tmp_path / "model.onnx").run({"x": x})["y"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < w.nbytes / 3
    assert_same(y, 2 * x @ w, atol=1e-4)
