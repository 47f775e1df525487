"""If, Loop and Scan against ONNX Runtime, and what a loop costs in waits, plans and pipelines."""

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, parse, random
from wgonnx.errors import InputError, ModelError

BODY = "body = b (int64 i, bool go"

DECAY = f"""g (int64 n, float[k] x) => (y, rows) {{
    y, rows = Loop(n, "", x) <{BODY}, float[k] a) => (bool on, float[k] c, float[k] row) {{
        on = Identity(go)
        f = Cast<to = 1>(i)
        half = Constant<value_float = 0.5>()
        less = Mul(a, half)
        c = Add(less, f)
        row = Mul(c, x)
    }}>
}}"""
GROWING = f"""g (int64 n, float[k] x) => (y) {{
    y = Loop(n, "", x) <{BODY}, float[?] a) => (bool on, float[?] c) {{
        on = Identity(go)
        minus = Neg(a)
        c = Concat<axis = 0>(minus, x)
    }}>
}}"""
APPENDING = f"""g (int64 n, float[k] x) => (y, z, count) {{
    first = SequenceConstruct(x)
    all = Loop(n, "", first) <{BODY}, seq(float[k]) s) => (bool on, seq(float[k]) t) {{
        on = Identity(go)
        last = SequenceAt(s, i)
        next = Add(last, x)
        t = SequenceInsert(s, next)
    }}>
    y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
    z = ConcatFromSequence<axis = 0>(all)
    count = SequenceLength(all)
}}"""
COUNTING = f"""g (int64 n, float[k] x) => (y, steps) {{
    zero = Constant<value_int = 0>()
    start = Less(zero, n)
    steps, y = Loop("", start, zero, x) <{BODY}, int64 j, float[k] a) => (bool on, int64 l, c) {{
        one = Constant<value_int = 1>()
        l = Add(j, one)
        on = Less(l, n)
        c = Add(a, x)
    }}>
}}"""
COUNTING_IN_FLOATS = COUNTING.replace(
    "on = Less(l, n)",
    "size = Size(x) far = Constant<value_int = 30>() most = Add(size, far) "
    "m = Cast<to = 1>(most) f = Cast<to = 1>(l) room = Greater(m, f) "
    "more = Less(l, n) on = And(more, room)",
)
NESTED = f"""g (int64 n, float[k] x) => (y) {{
    y = Loop(n, "", x) <{BODY}, float[k] a) => (bool on, float[k] c) {{
        on = Identity(go)
        c = Loop(i, "", a) <body = inner (int64 j, bool g2, float[k] p) => (bool o2, float[k] q) {{
            o2 = Identity(g2)
            odd = Less(j, n)
            q = If(odd) <
                then_branch = t () => (float[k] u) {{ u = Add(p, x) }},
                else_branch = e () => (float[k] v) {{ v = Identity(x) }}
            >
        }}>
    }}>
}}"""
KNOWN_TRIPS = {
    "scan output": DECAY,
    "growing": GROWING,
    "appending": APPENDING,
    "counting": COUNTING,
    "counting in floats": COUNTING_IN_FLOATS,
    "nested": NESTED,
}
UNTIL_LARGE = f"""g (int64 n, float[k] x) => (y, tops) {{
    yes = Constant<value = bool {{1}}>()
    y, tops = Loop(n, yes, x) <{BODY}, float[k] a) => (bool on, float[k] c, float top) {{
        c = Add(a, a)
        top = ReduceMax<keepdims = 0>(c)
        limit = Constant<value_float = 20.0>()
        on = Less(top, limit)
    }}>
}}"""
NO_CONDITION = f"""g (int64 n, float[k] x) => (y) {{
    y = Loop(n, "", x) <{BODY}, float[k] a) => (bool on, float[k] c) {{
        two = Constant<value_int = 2>()
        on = Less(i, two)
        c = Add(a, a)
    }}>
}}"""
RAGGED = f"""g (int64 n, float[k] x) => (seq(float[?]) all, y) {{
    first = SequenceConstruct(x, x)
    all = Loop(n, "", first) <{BODY}, seq(float[?]) s) => (bool on, seq(float[?]) u) {{
        on = Identity(go)
        front = Constant<value_int = 0>()
        head = SequenceAt(s, front)
        longer = Concat<axis = 0>(head, x)
        t = SequenceInsert(s, longer, front)
        u = SequenceErase(t)
    }}>
    y = ConcatFromSequence<axis = 0>(all)
}}"""
OPTIONAL = f"""g (int64 n, float[k] x) => (has) {{
    none = Optional<type = float[k]>()
    last = Loop(n, "", none) <{BODY}, optional(float[k]) a) => (bool on, optional(float[k]) c) {{
        on = Identity(go)
        c = Optional(x)
    }}>
    has = OptionalHasElement(last)
}}"""
LOOPS = KNOWN_TRIPS | {
    "early exit": UNTIL_LARGE,
    "false condition with no cond input": NO_CONDITION,
    "ragged sequence": RAGGED,
    "optional": OPTIONAL,
}


def feeds(trips, size=3):
    return {"n": np.array(trips), "x": random(size, low=0.5)}


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_loops(text):
    check(parse(text), feeds(3), feeds(1), feeds(9, size=70), feeds(2, size=1))


@pytest.mark.parametrize("name", ["growing", "appending", "counting", "ragged sequence"])
def test_zero_trips(name):
    check(parse(LOOPS[name]), feeds(0), feeds(2), feeds(-1))


@pytest.mark.parametrize("text", KNOWN_TRIPS.values(), ids=KNOWN_TRIPS)
def test_more_trips_cost_no_more_waits_plans_or_pipelines(text):
    session = wgonnx.Session(parse(text))
    session.run(feeds(6))
    plans = len(session._program.executables)
    with Counting() as made:
        session.run(feeds(25))
    assert (made["readbacks"], made["pipelines"]) == (1, 0)
    assert len(session._program.executables) == plans


@pytest.mark.parametrize("text", [DECAY, COUNTING, NESTED], ids=["scan", "counting", "nested"])
def test_a_repeated_loop_creates_nothing(text):
    session = wgonnx.Session(parse(text))
    session.run(feeds(12, size=100))
    session.run(feeds(12, size=100))
    with Counting() as made:
        session.run(feeds(12, size=100))
    assert (made["pipelines"], made["bind groups"], made["buffers"]) == (0, 0, 0)


def test_a_carried_value_that_never_changes_is_uploaded_once(monkeypatch):
    monkeypatch.setenv("WGONNX_DISABLE", "batching")
    model = parse(f"""g (int64 n, float[k] x) => (y, sums) {{
        y, sums = Loop(n, "", x) <{BODY}, float[k] a) => (bool on, float[k] c, sum) {{
            on = Identity(go)
            c = Identity(a)
            sum = ReduceSum(a)
        }}>
    }}""")
    given = feeds(20, size=1000)
    session = check(model, given)
    with Counting() as made:
        session.run(given)
    assert made["bytes written"] < 2 * given["x"].nbytes


SUMS = "ReduceSumSquare<keepdims = 0>"
INDEPENDENT_TRIPS = {
    "distances": (f"d = Sub(a, row) out = {SUMS}(d, one)", True),
    "axes kept": ("d = Mul(row, a) e = Abs(d) out = ReduceMax(e, zero)", True),
    "from outside": (f"s = {SUMS}(row, zero) t = {SUMS}(x, one) out = Div(t, s)", True),
    "all axes": (f"d = Sub(a, row) out = {SUMS}(d)", True),
    "the same on each trip": ("out = Neg(a)", True),
    "a kernel of another kind": ("out = Softmax(row)", False),
}


@pytest.mark.parametrize(("nodes", "at_once"), INDEPENDENT_TRIPS.values(), ids=INDEPENDENT_TRIPS)
def test_independent_trips_are_made_at_once(nodes, at_once):
    model = parse(
        f"""g (float[n, 5] x, float[t, 5] rows) => (same, y) {{
            same, y = Scan(x, rows) <num_scan_inputs = 1, body = b (a, row) => (c, out) {{
                c = Identity(a) {nodes}
            }}>
        }}""",
        zero=[0],
        one=[1],
    )
    sets = [{"x": random(n, 5), "rows": random(t, 5, seed=1)} for n, t in [(5, 5), (1, 1), (3, 40)]]
    session = check(model, *sets)
    with Counting() as made:
        session.run(sets[-1])
    assert (made["dispatches"] < 40) == at_once


def test_zero_trips_give_the_shape_that_the_body_would():
    model = parse(f"""g (int64 n, float[m, k] x) => (rows) {{
        rows = Loop(n, "") <{BODY}) => (bool on, row) {{
            on = Identity(go)
            line = Gather(x, i)
            twice = Concat<axis = 0>(line, line)
            row = Cast<to = 6>(twice)
        }}>
    }}""")
    session = wgonnx.Session(model)
    for rows, width in [(4, 3), (4, 5), (0, 2)]:
        got = session.run({"n": 0, "x": random(rows, width)})["rows"]
        assert_same(got, np.empty([0, 2 * width], np.int32))


def test_a_scan_output_may_not_change_shape():
    text = GROWING.replace("(y)", "(y, z)").replace("y = Loop", "y, z = Loop")
    text = text.replace("c) {", "c, minus) {")
    with pytest.raises(wgonnx.ModelError, match=r"changes between trips, float32 \[3\] to"):
        wgonnx.Session(parse(text)).run(feeds(2))


@pytest.mark.parametrize("trips", ["value_float = 2.5", 'value_string = "a"'])
def test_a_trip_count_must_be_an_integer(trips):
    model = parse(f"""g (float[k] x) => (y) {{
        n = Constant<{trips}>()
        y = Loop(n, , x) <body = b (int64 i, bool go, a) => (go, c) {{ c = Neg(a) }}>
    }}""")
    with pytest.raises(wgonnx.ModelError, match="trip count must be an integer"):
        wgonnx.Session(model).run({"x": random(3)})


def test_a_branch_with_too_few_outputs_is_named_even_after_a_pause():
    model = parse("""g (bool c, float[k] x) => (y, z) {
        y, z = If(c) <
            then_branch = t () => (u) { u = NonZero(x) },
            else_branch = e () => (v, w) { v = NonZero(x) w = Neg(x) }
        >
    }""")
    with pytest.raises(wgonnx.ModelError, match="lists 2 outputs, but has 1"):
        wgonnx.Session(model).run({"c": True, "x": random(3)})


def test_the_branch_not_taken_may_be_invalid():
    model = parse("""g (bool c, float[k] x) => (y) {
        y = If(c) <
            then_branch = t () => (u) { s = Constant<value_ints = [2, 2]>() u = Reshape(x, s) },
            else_branch = e () => (v) { v = Neg(x) }
        >
    }""")
    session, x = wgonnx.Session(model), random(3)
    assert_same(session.run({"c": False, "x": x})["y"], -x)
    with pytest.raises(wgonnx.InputError, match="cannot reshape"):
        session.run({"c": True, "x": x})


SCAN_BODY = """body = b (float[k] a, float[k] p, float[k] q) => (float[k] c, float[k] r) {
    m = Mul(p, q)
    c = Add(a, m)
    r = Sub(c, p)
}"""


def scan(attributes=""):
    return parse(f"""g (float[k] s, float[?, ?] x, float[?, ?] w) => (y, rows) {{
        y, rows = Scan(s, x, w) <num_scan_inputs = 2, {attributes} {SCAN_BODY}>
    }}""")


def scan_feeds(length, axes=(0, 0)):
    x, w = (np.moveaxis(random(length, 20, seed=n), 0, axis) for n, axis in enumerate(axes))
    return {"s": random(20), "x": x.copy(), "w": w.copy()}


@pytest.mark.parametrize(
    ("attributes", "axes"),
    [
        ("", (0, 0)),
        ("scan_input_directions = [1, 0], scan_output_directions = [1],", (0, 0)),
        ("scan_input_axes = [1, -2], scan_output_axes = [-1],", (1, 0)),
        ("scan_input_axes = [-1, 1], scan_input_directions = [0, 1],", (1, 1)),
    ],
)
def test_scan(attributes, axes):
    check(scan(attributes), *(scan_feeds(length, axes) for length in (4, 1, 7)))


def test_scan_over_nothing():
    given = scan_feeds(0)
    got = wgonnx.Session(scan()).run(given)
    assert_same(list(got.values()), [given["s"], np.empty([0, 20], np.float32)])


def test_scan_uploads_its_inputs_once_and_waits_once(monkeypatch):
    monkeypatch.delenv("WGONNX_POISON")
    session, given = wgonnx.Session(scan()), scan_feeds(60)
    session.run(scan_feeds(5))
    with Counting() as made:
        session.run(given)
    assert (made["readbacks"], made["pipelines"]) == (1, 0)
    assert made["bytes written"] < 10 * given["x"].nbytes


def test_scan_of_opset_8():
    model = parse(
        f"""g (int64[2] lengths, float[2, k] s, float[2, t, k] x) => (y, rows) {{
            y, rows = Scan(lengths, s, x, x) <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>
        }}""",
        opset=8,
    )
    given = {"s": random(2, 3), "x": random(2, 4, 3)}
    check(model, given | {"lengths": np.array([4, 2])}, given | {"lengths": np.array([1, 4])})


@pytest.mark.parametrize(
    ("error", "attributes", "given", "message"),
    [
        (ModelError, "scan_input_axes = [0],", {}, "scan_input_axes must list 2 values"),
        (ModelError, "scan_output_directions = [2],", {}, "a direction is 0 or 1"),
        (InputError, "", {"w": random(2, 20)}, "the scanned inputs have lengths"),
    ],
)
def test_bad_scans(error, attributes, given, message):
    with pytest.raises(error, match=message):
        wgonnx.Session(scan(attributes)).run(scan_feeds(3) | given)
