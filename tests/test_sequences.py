"""Sequence and optional ops against ONNX Runtime."""

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, check_node, ort_oracle, parse, random
from wgonnx.gpu.device import default_device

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


COLLECTED = """g (float[n, 8] x, int64 trips) => (y) {
    none = SequenceEmpty()
    last, all = Loop(trips, "", x, none) <
        body = b (int64 i, bool go, float[n, 8] h, some) => (bool on, next, more) {
            on = Identity(go)
            p = MatMul(h, w)
            next = Tanh(p)
            item = %s
            more = SequenceInsert(some, item)
        }
    >
    %s
}"""
ITEMS = {"carried": "Identity(next)", "apart": "Neg(p)"}
USES = {
    "joined": "y = ConcatFromSequence<axis = 0>(all)",
    "returned": "y = Identity(all)",
    "read by a loop": """y = Loop(trips, "", x) <
        body = c (int64 j, bool went, float[n, 8] sum) => (bool still, total) {
            still = Identity(went)
            one = SequenceAt(all, j)
            total = Add(sum, one)
        }
    >""",
}


def collecting(item="apart", use="returned"):
    return parse(COLLECTED % (ITEMS[item], USES[use]), w=random(8, 8) / 8)


def trips(count, rows=3):
    return {"x": random(rows, 8, seed=count), "trips": np.array(count)}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("item", ITEMS)
def test_a_loop_that_fills_a_sequence_makes_nothing_when_repeated(item, use):
    model = collecting(item, use)
    check(model, trips(21), trips(4, rows=40), trips(30, rows=2))
    session = wgonnx.Session(model)
    session.run(trips(21))
    with Counting() as made:
        for _ in range(3):
            session.run(trips(21))
    assert (made["pipelines"], made["buffers"], made["bind groups"]) == (0, 0, 0)


def test_kept_items_are_not_overwritten_and_go_when_dropped():
    model, device = collecting(), default_device()
    session = check(model, trips(12))
    before = device.live_bytes
    kept = {count: session.run(trips(count), keep=True)["y"] for count in range(12, 2, -1)}
    for count in kept:
        assert_same([y.numpy() for y in kept[count]], ort_oracle(model).run(None, trips(count))[0])
    kept.clear()
    assert device.live_bytes <= before
