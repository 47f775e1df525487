"""Gathers and scatters."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, parse, random, reference_oracle

X = random(3, 4, 5)
WORDS = np.array([["a", "bé", ""], ["d", "e", "f"]], object)


def indices(*shape, size, dtype=np.int64):
    return random(*shape, dtype=dtype, low=-size, high=size - 1)


CASES = [
    ("Gather", [X, indices(2, 3, size=4)], {"axis": 1}),
    ("Gather", [X, indices(5000, size=3)], {}),
    ("Gather", [X, np.int32(-1)], {"axis": -1}),
    ("Gather", [X, indices(0, size=3)], {}),
    ("Gather", [WORDS, indices(4, size=3)], {"axis": 1}),
    ("Gather", [WORDS[0], np.int64(1)], {}),
    ("GatherElements", [X, indices(2, 7, 3, size=4, dtype=np.int32)], {"axis": 1}),
    ("GatherElements", [WORDS, indices(2, 2, size=3)], {"axis": -1}),
    ("GatherND", [X, indices(2, 2, size=3)], {}),
    ("GatherND", [X, indices(3, size=3)], {}),
    ("GatherND", [X, indices(3, 6, 1, size=4)], {"batch_dims": 1}),
    ("GatherND", [WORDS, indices(3, 1, size=2)], {}),
    ("Scatter", [X, indices(2, 4, 5, size=3), random(2, 4, 5)], {"opset": 10}),
    ("ScatterElements", [X, indices(2, 3, 9, size=5), random(2, 3, 9)], {"axis": -1}),
    ("ScatterElements", [WORDS, indices(1, 3, size=2), WORDS[:1] + "!"], {}),
    ("ScatterND", [X, np.int64([[2, -1], [0, 1]]), random(2, 5)], {}),
    ("ScatterND", [X > 0, np.int64([1]), random(4, 5, dtype=bool)], {}),
    ("ScatterND", [X, indices(0, 1, size=3), random(0, 4, 5)], {}),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("constants", [(), (0,), (0, 1)], ids=["fed", "table", "stored"])
def test_matches_onnx_runtime(op, inputs, options, constants):
    check_node(op, inputs, constants=constants, **options)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "uint64", "int8", "bool"])
def test_scatter_reductions(reduction, dtype):
    scale = 2**40 if "64" in dtype else 100 if "int" in dtype else 2
    x, updates = (random(n, 3, dtype=dtype, low=-scale, high=scale) for n in (6, 40))
    inputs = [x, random(40, 1, dtype=np.int64, low=0, high=4), updates]
    check_node("ScatterND", inputs, reduction=reduction, oracle=reference_oracle)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_scatter_mean(dtype):
    x, updates = (random(n, dtype=dtype, low=-120, high=120) for n in (9, 30))
    inputs = [x, indices(30, size=7), updates]
    check_node("ScatterElements", inputs, reduction="mean", opset=29, oracle=reference_oracle)


@pytest.mark.parametrize(("reduction", "slots"), [("none", 1000), ("add", 1), ("add", 500_000)])
def test_millions_of_updates(reduction, slots):
    count = 2_000_000
    updates = random(count, dtype=np.int32).astype(np.float32)  # Sums are exact in any order.
    inputs = [np.zeros(slots, np.float32), indices(count, size=slots), updates]
    check_node("ScatterElements", inputs, reduction=reduction)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 12])])
def test_tensor_scatter(mode, starts):
    inputs = [random(2, 3, 5, 4), random(2, 3, 2, 4), np.int64(starts)]
    check_node("TensorScatter", inputs, mode=mode, opset=24, oracle=reference_oracle)


@pytest.mark.parametrize("index", [np.int64(3), np.int32(-4), np.int64(2**32), np.uint8(255)])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_a_bad_index_fails_that_run_alone(op, index):
    x, good = random(3, 1), np.ones((1, 1), index.dtype)
    model, feeds = one_node(op, [x, good, random(1, 1)][: 3 if op == "ScatterND" else 2])
    session = wgonnx.Session(model)
    before = session.run(feeds)["y0"]
    with pytest.raises(wgonnx.InputError, match="axis of size 3, which takes -3 to 2"):
        session.run({**feeds, "x1": good * index})
    np.testing.assert_array_equal(session.run(feeds)["y0"], before)


def test_a_bad_stored_index_is_named():
    model, feeds = one_node("Gather", [X, np.int64([0, 7])], constants=[1])
    with pytest.raises(wgonnx.ModelError, match="index 7 is out of range"):
        wgonnx.Session(model).run(feeds)


def test_shape_arithmetic_stays_on_the_host():
    model = parse(
        """g (float[a, b, 2] x) => (y) {
            shape = Shape(x)
            swapped = GatherElements(shape, order)
            count = ReduceProd(shape)
            sums = CumSum(swapped, zero)
            patched = ScatterND(sums, place, count)
            y = ConstantOfShape(patched)
        }""",
        order=np.int64([1, 0, -1]),
        zero=np.int64(0),
        place=np.int64([[2]]),
    )
    session = check(model, {"x": random(2, 3, 2)})
    with Counting() as made:
        session.run({"x": random(4, 5, 2)})
    assert made["readbacks"] == 1
