"""The Session: how models and feeds get in, what comes out, and the faults of other runtimes."""

import numpy as np
import onnx
import pytest

import wgonnx
from support import Counting, assert_same, check, parse, random

DENSE = "g (float[batch, 3] x) => (float[batch, 2] y) { t = MatMul(x, w) y = Add(t, b) }"
W, B = np.array([[1, 0], [0, 1], [2, 2]], np.float32), np.array([10, 20], np.float32)


def dense():
    return parse(DENSE, w=W, b=B)


def passing(declared):
    return wgonnx.Session(parse(f"g ({declared} x) => (y) {{ y = Add(x, x) }}"))


def test_every_kind_of_source(tmp_path):
    path = tmp_path / "a modèl.onnx"
    onnx.save(dense(), path)
    sessions = [wgonnx.Session(source) for source in (path, str(path), path.read_bytes(), dense())]
    sessions += [wgonnx.Session.from_path(path), wgonnx.Session.from_bytes(path.read_bytes())]
    for session in sessions:
        assert session.run({"x": [[1, 2, 3]]})["y"].tolist() == [[17, 28]]


def test_inputs_and_outputs_are_described():
    session = wgonnx.Session(dense())
    described = [(v.name, v.dtype, v.shape) for v in session.inputs + session.outputs]
    assert described == [("x", np.float32, ("batch", 3)), ("y", np.float32, ("batch", 2))]


def test_a_run_leaves_nothing_behind():
    session, x = wgonnx.Session(dense()), np.array([[1, 2, 3]], np.float32)
    first = session.run({"x": x})["y"]
    with Counting() as made:
        again = [session.run({"x": x * scale})["y"].tolist() for scale in (1, 0, 1)]
    assert again == [[[17, 28]], [[10, 20]], [[17, 28]]]
    assert first.tolist() == [[17, 28]]
    assert x.tolist() == [[1, 2, 3]]
    assert made["pipelines"] == made["bind groups"] == made["buffers"] == 0


def test_any_value_can_be_an_output_and_only_its_inputs_are_needed():
    model = parse("g (float[2] a, float[2] b) => (y) { t = Neg(a) y = Add(t, b) }")
    assert wgonnx.Session(model).run({"a": [1, 2]}, outputs=["t"])["t"].tolist() == [-1, -2]
    session = wgonnx.Session(model, outputs=["t", "a"])
    assert [v.name for v in session.outputs] == list(session.run({"a": [1, 2]})) == ["t", "a"]
    with pytest.raises(wgonnx.InputError, match="'tt'"):
        session.run({"a": [1, 2]}, outputs=["tt"])


def test_outputs_that_no_node_computes_are_copies():
    model = parse("g (float[2] x) => (x, b, c, x) { c = Constant<value_ints=[7]>() }", b=B)
    session, x = wgonnx.InferenceSession(model), np.array([1, 2], np.float32)
    for _ in range(2):
        results = session.run(None, {"x": x})
        assert [r.tolist() for r in results] == [[1, 2], [10, 20], [7], [1, 2]]
        for result in results:
            result[:] = 0


def test_an_initializer_that_is_an_input_is_a_default():
    session = wgonnx.Session(parse("g (float[2] x, float[2] b) => (y) { y = Sub(b, x) }", b=B))
    assert [v.name for v in session.inputs] == ["x"]
    for feeds, want in [({}, [9, 18]), ({"b": [0, 0]}, [-1, -2]), ({}, [9, 18])]:
        assert session.run({"x": [1, 2], **feeds})["y"].tolist() == want


def test_stale_value_info_is_ignored():
    model = parse("g (float[n] x) => (float[2] y) <float[2] t> { t = Neg(x) y = Abs(t) }")
    assert wgonnx.Session(model).run({"x": [1, -2, 3]})["y"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("size", ["n", "?", "-1"])
def test_names_of_sizes_are_only_hints(size):
    model = parse(f"g (float[{size}] a, float[{size}] b) => (y) {{ y = Concat<axis=0>(a, b) }}")
    session = wgonnx.Session(model)
    for a, b in [(3, 3), (2, 5), (0, 1), (4, 4)]:
        feeds = {"a": random(a), "b": random(b)}
        assert_same(session.run(feeds)["y"], np.concatenate([*feeds.values()]))


def test_a_question_mark_is_no_name():
    model = parse('g (float["?", "?"] x) => (y) { y = ReduceSum<keepdims=0>(x, last) }', last=[1])
    session = wgonnx.Session(model)
    assert session.inputs[0].shape == (None, None)


def test_token_ids_of_any_batch_and_length():
    model = parse(
        """g (int64[batch, length] ids, int64[batch, length] mask) => (y) {
            rows = Gather(table, ids) wide = Unsqueeze(mask, last) kept = Cast<to=1>(wide)
            masked = Mul(rows, kept) y = ReduceSum<keepdims=0>(masked, middle)
        }""",
        table=random(50, 6),
        last=[2],
        middle=[1],
    )
    shapes = [(1, 7), (3, 2), (2, 30), (1, 1), (0, 4)]
    ids = [random(*shape, dtype=np.int64, low=-50, high=49) for shape in shapes]
    check(model, *({"ids": x, "mask": x % 2} for x in ids))


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.tolist(),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
)
def test_feeds_in_any_layout(arrange):
    x = random(4, 3)
    assert_same(passing("float[4, 3]").run({"x": arrange(x)})["y"], 2 * x)


@pytest.mark.parametrize(
    ("declared", "feed", "want"),
    [
        ("int64[2]", np.array([1, -2], np.int8), [2, -4]),
        ("int32[2]", [1.0, 2.0], [2, 4]),
        ("float[2]", [True, False], [2, 0]),
        ("float[1]", [2**24], [2**25]),
        ("uint8[1]", [3], [6]),
        ("int64[n]", [], []),
        ("float", 1.5, 3),
    ],
)
def test_feeds_that_lose_nothing_are_converted(declared, feed, want):
    assert passing(declared).run({"x": feed})["y"].tolist() == want


@pytest.mark.parametrize(
    ("declared", "feeds", "words"),
    [
        ("int64[1]", {"x": [1.5]}, "would change 1.5"),
        ("int32[1]", {"x": [2**31]}, "would change 2147483648"),
        ("uint64[1]", {"x": [-1]}, "would change -1"),
        ("float[1]", {"x": [2**24 + 1]}, "would change 16777217"),
        ("float[1]", {"x": [1e300]}, "would change"),
        ("int64[1]", {"x": [np.nan]}, "would change nan"),
        ("float[1]", {"x": ["1"]}, "takes float32"),
        ("float[1]", {"x": [1j]}, "complex128"),
        ("float[2, 2]", {"x": [[1, 2], [3]]}, "cannot be read as an array"),
        ("float[1]", {"x": None}, "is None"),
        ("float[n, 3]", {"x": [1, 2, 3]}, r"shape \[3\], but the model takes \[n, 3\]"),
        ("float[n, 3, 2, 2]", {"x": np.zeros((1, 2, 2, 3))}, r"transpose\(0, 3, 1, 2\)"),
        ("float[1]", {}, "no feed for 'x'"),
        ("float[1]", {"x": [1], "z": [1]}, "no input 'z'"),
        ("float[1]", [[1]], "must be a dict"),
    ],
)
def test_bad_feeds_are_refused(declared, feeds, words):
    with pytest.raises(wgonnx.InputError, match=words):
        passing(declared).run(feeds)


def test_feeds_that_do_not_fit_each_other_name_the_node():
    session = wgonnx.Session(parse("g (float[n] a, float[m] b) => (y) { [adder] y = Add(a, b) }"))
    with pytest.raises(wgonnx.InputError) as refusal:
        session.run({"a": random(3), "b": random(4)})
    for words in ("Add node 'adder'", "cannot broadcast [n] and [m]", "n = 3, m = 4"):
        assert words in str(refusal.value)
    assert session.run({"a": [1, 2], "b": [3]})["y"].tolist() == [4, 5]


def test_a_bad_node_is_shown_with_its_inputs():
    model = parse("g (float[2, 3] x) => (y) { y = Reshape(x, target) }", target=[4, 2])
    with pytest.raises(wgonnx.ModelError) as refusal:
        wgonnx.Session(model).run({"x": random(2, 3)})
    assert str(refusal.value).splitlines() == [
        "Reshape node 'y' (opset 21): cannot reshape [2, 3] to [4, 2]",
        "  x      'x'       float32 [2, 3]",
        "  shape  'target'  int64   [2] = [4, 2]",
    ]


def test_all_unsupported_ops_are_listed_at_load():
    model = parse(
        """g (float[2] x, bool c) => (y) {
            a = Frob(x) b = Frob(a) d = Relu<colour=1>(b)
            y = If(c) <then_branch = t () => (p) { p = com.microsoft.Twiddle(d) },
                       else_branch = e () => (q) { q = Neg(d) }>
        }"""
    )
    with pytest.raises(wgonnx.UnsupportedError) as refusal:
        wgonnx.Session(model)
    for words in ("Frob (opset 21): node 'a' and 1 more", "com.microsoft.Twiddle", "'colour'"):
        assert words in str(refusal.value)
