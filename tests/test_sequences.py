"""Sequence and optional ops against ONNX Runtime."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, parse, random

EDITS = """g (seq(float[k]) s, float[k] x, int64 at) => (item, longer, shorter, count) {
    item = SequenceAt(s, at)
    minus = Neg(x)
    longer = SequenceInsert(s, minus, at)
    shorter = SequenceErase(s, at)
    count = SequenceLength(longer)
}"""
MAPPED = """g (seq(float[k]) s, seq(float[k]) t, float[1] x) => (sums, shapes) {
    sums, shapes = SequenceMap(s, t, x) <
        body = b (float[k] p, float[k] q, float[1] r) => (float[k] sum, int64[1] shape) {
            sum = Sum(p, q, r)
            shape = Shape(p)
        }
    >
}"""


def items(count):
    return [random(2 + n % 3, seed=n) for n in range(count)]


def test_edits_at_every_position():
    check(parse(EDITS), *({"s": items(3), "x": random(4), "at": np.array(n)} for n in range(-3, 3)))


@pytest.mark.parametrize("position", [3, -4])
def test_a_position_out_of_range(position):
    with pytest.raises(wgonnx.InputError, match="out of range for a sequence of 3"):
        wgonnx.Session(parse(EDITS)).run({"s": items(3), "x": random(4), "at": position})


@pytest.mark.parametrize(
    ("split", "attributes"),
    [
        (None, {}),
        (None, {"axis": -1, "keepdims": 0}),
        (np.array(2), {"axis": 1}),
        (np.array(1), {"keepdims": 0}),
        (np.array([1, 0, 4]), {"axis": 1}),
    ],
)
def test_split(split, attributes):
    check_node("SplitToSequence", [random(3, 5), split], **attributes)


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (1, 1), (-1, 1)])
def test_concat(axis, new_axis):
    model = parse(f"""g (seq(float[2, 3]) s) => (y, z) {{
        y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(s)
        t = SequenceMap(s) <body = b (float[2, 3] p) => (float[2, 3] q) {{ q = Neg(p) }}>
        z = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(t)
    }}""")
    check(model, *({"s": [random(2, 3, seed=n) for n in range(count)]} for count in (3, 1)))


def test_map():
    feeds = [{"s": items(n), "t": items(n), "x": random(1)} for n in (5, 1, 30)]
    session = check(parse(MAPPED), *feeds[:2])
    with Counting() as made:
        session.run(feeds[2])
    assert (made["readbacks"], made["pipelines"]) == (1, 0)
    assert session.run({"s": [], "t": [], "x": [1.0]}) == {"sums": [], "shapes": []}


def test_optional_inputs():
    model = parse("""g (optional(float[k]) o, float[k] x) => (y) {
        has = OptionalHasElement(o)
        y = If(has) <
            then_branch = t () => (float[k] u) { e = OptionalGetElement(o) u = Add(e, x) },
            else_branch = e () => (float[k] v) { v = Neg(x) }
        >
    }""")
    check(model, {"o": random(3), "x": random(3)}, {"o": None, "x": random(3)})


def test_an_empty_optional_has_no_element():
    session = wgonnx.Session(parse("g (optional(float[k]) o) => (y) { y = OptionalGetElement(o) }"))
    with pytest.raises(wgonnx.InputError, match="the optional is empty"):
        session.run({})
