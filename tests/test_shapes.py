"""Ops that make, measure, cut or rearrange tensors."""

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, check_node, one_node, parse, random
from wgonnx.errors import InputError, ModelError

X = random(2, 3, 4)
IMAGE = random(2, 8, 4, 6)
WORDS = np.array([["a", "bé", ""], ["d", "e", "f"]], object)
END = 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


CASES = [
    ("Shape", [X], {"start": -2, "end": 9}),
    ("Size", [random(3, 0)], {}),
    ("Reshape", [X, ints(0, -1)], {}),
    ("Reshape", [random(0, 3), ints(3, 0)], {"allowzero": 1}),
    ("Flatten", [X], {"axis": -1}),
    ("Flatten", [random()], {"axis": 0}),
    ("Squeeze", [random(1, 3, 1)], {}),
    ("Squeeze", [random(1, 3, 1), ints(-1)], {}),
    ("Unsqueeze", [X, ints(-1, 0)], {}),
    ("Transpose", [X], {}),
    ("Expand", [random(3, 1), ints(2, 1, 4)], {}),
    ("Concat", [X, random(2, 0, 4), X], {"axis": -2}),
    ("ConstantOfShape", [ints(2, 0)], {}),
    ("Slice", [X, ints(-1, 1), ints(-END, END), ints(2, 1), ints(-3, 1)], {}),
    ("Slice", [X, ints(3), ints(1)], {}),
    ("Split", [X, ints(1, 0, 3)], {"axis": -1, "outputs": 3}),
    ("Split", [random(7)], {"num_outputs": 3, "outputs": 3}),
    ("Split", [X], {"split": [1, 2], "axis": 1, "outputs": 2, "opset": 11}),
    ("Tile", [X, ints(2, 1, 3)], {}),
    ("Tile", [X, ints(1, 0, 2)], {}),
    ("Tile", [WORDS, ints(2, 2)], {}),
    ("Pad", [X, ints(0, 1, -1, 1, -2, 2), np.float32(7)], {}),
    ("Pad", [X > 0, ints(1, 2), None, ints(-2)], {}),
    ("Pad", [random(0, 2), ints(1, 0, 1, 1)], {}),
    ("Pad", [X], {"pads": [0, 0, 1, 0, 1, 0], "value": 1.5, "opset": 10}),
    *[("Pad", [X, ints(0, 2, 1, 1, 0, 3)], {"mode": mode}) for mode in ("edge", "reflect", "wrap")],
    ("Pad", [X, ints(0, 0, -1, 0, 0, 2)], {"mode": "reflect"}),
    ("CenterCropPad", [IMAGE, ints(5, 9)], {"axes": [1, -1]}),
    ("DepthToSpace", [IMAGE], {"blocksize": 2}),
    ("DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}),
    ("SpaceToDepth", [IMAGE], {"blocksize": 2}),
    ("ReverseSequence", [X, ints(2, 1, 2)], {}),
    ("ReverseSequence", [X, ints(3, 2)], {"batch_axis": 0, "time_axis": 1}),
    ("Trilu", [X], {}),
    ("Trilu", [X > 0, np.int64(-1)], {"upper": 0}),
    ("Trilu", [X, np.int64(2**40)], {"upper": 0}),
    ("EyeLike", [random(3, 4)], {"k": 1, "dtype": 7}),
    ("OneHot", [ints(0, -1, 5, 2), np.int64(3), np.float32([-1, 4])], {"axis": 0}),
    ("OneHot", [np.float32([[1, 2]]), np.float32(3), np.float32([0, 1])], {}),
    ("OneHot", [ints(0, 2), np.int64(3), WORDS[0, :2]], {}),
    ("Range", [*ints(2**40, 2**40 - 7, -2)], {}),
    ("Range", [*np.int16([3, 1, 1])], {}),
    ("Range", [*np.float32([0, 1, 0.1])], {}),
    ("Range", [*np.float32([1.5, -4.5, -1.5])], {}),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("stored", [False, True], ids=["fed", "stored"])
def test_matches_onnx_runtime(op, inputs, options, stored):
    constants = [n for n, x in enumerate(inputs) if stored and x is not None]
    check_node(op, inputs, constants=constants, **options)


def test_one_hot_takes_values_whose_count_is_not_declared():
    model = parse("g (int64[n] x, float[?] pair) => (y) { y = OneHot(x, depth, pair) }", depth=3)
    session = check(model, {"x": ints(0, 2), "pair": np.float32([-1, 4])})
    with pytest.raises(wgonnx.InputError, match="two elements"):
        session.run({"x": ints(0, 2), "pair": random(3)})


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pads_may_be_longer_than_the_axis(mode):
    x = random(1, 3)
    model, feeds = one_node("Pad", [x, ints(2, 7, 1, 8)], mode=mode)
    assert_same(wgonnx.Session(model).run(feeds)["y0"], np.pad(x, [(2, 1), (7, 8)], mode))


def test_new_sizes_need_no_new_pipelines():
    model = parse(
        """g (float[n, 4] x) => (padded, halves, tiled, steps, fractions, masked) {
            n = Shape<end = 1>(x)
            length = Squeeze(n)
            padded = Pad<mode = "reflect">(x, pads)
            first, halves = Split<num_outputs = 2>(x)
            repeats = Concat<axis = 0>(two, n)
            tiled = Tile(x, repeats)
            steps = Range(one, length, one)
            limit = Cast<to = 1>(length)
            fractions = Range(zero_f, limit, one_f)
            masked = Trilu(x)
        }""",
        pads=ints(2, 0, 1, 0),
        two=ints(2),
        one=np.int64(1),
        zero_f=np.float32(0),
        one_f=np.float32(1),
    )
    session = check(model, {"x": random(6, 4)}, {"x": random(11, 4)})
    with Counting() as made:
        session.run({"x": random(9, 4)})
    assert (made["pipelines"], made["readbacks"]) == (0, 1)


REFUSALS = [
    (InputError, "Split", [X, ints(1, 2)], {"outputs": 2}, "cannot split an axis of size 2"),
    (ModelError, "Tile", [X, ints(2)], {}, "got 1 repeats"),
    (ModelError, "Pad", [X, ints(1, 1)], {}, "got 2 pads for 3 axes"),
    (InputError, "Pad", [random(0), ints(1, 1)], {"mode": "edge"}, "cannot pad an empty axis"),
    (InputError, "Pad", [X, ints(0, 0, -5, 0, 0, 0)], {}, "crop more"),
    (InputError, "Range", [*ints(0, 5, 0)], {}, "delta is 0"),
    (InputError, "Range", [*np.float32([0, 5, 0])], {}, "delta is 0"),
    (ModelError, "DepthToSpace", [IMAGE], {"blocksize": 3}, "8 channels do not make blocks of 9"),
    (InputError, "ReverseSequence", [X, ints(2, 3, 1)], {}, "more than the 2 steps"),
    (InputError, "Reshape", [X, ints(5, -1)], {}, "cannot reshape"),
    (ModelError, "Slice", [X, ints(0, 1), ints(2, 2), ints(1, -2)], {}, "one axis twice"),
]


@pytest.mark.parametrize(("error", "op", "inputs", "options", "fault"), REFUSALS)
def test_refusals_name_the_fault(error, op, inputs, options, fault):
    model, feeds = one_node(op, inputs, **options)
    with pytest.raises(error, match=fault):
        wgonnx.Session(model).run(feeds)
