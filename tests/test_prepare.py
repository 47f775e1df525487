"""What `prepare` infers and folds. Every claim is held against ONNX Runtime's values."""

import numpy as np
import onnx
import pytest
from onnx import helper

import wgonnx
from prepare_support import check_prepared, graphs_of, infos_of, shape_of, shapes_of
from support import check, parse, random
from wgonnx.model import load
from wgonnx.preparation import infer_values


def ints(*values):
    return np.array(values, np.int64)


def feeds(**shapes):
    return {name: random(*shape) for name, shape in shapes.items()}


def ops_of(model):
    return [node.op_type for graph in graphs_of(model.graph) for node in graph.node]


HEADS = """(float[batch, seq, 8] x) => (y) {
    shape = Shape<end = 2>(x)
    split = Concat<axis = 0>(shape, tail)
    heads = Reshape(x, split)
    y = Transpose<perm = [0, 2, 1, 3]>(heads)
}"""

# The graph, its weights, the shape of y, and feeds that include the awkward sizes.
SYMBOLIC = {
    "heads": (HEADS, {"tail": ints(-1, 4)}, ["batch", 2, "seq", 4], [feeds(x=(2, 3, 8))]),
    "cache": (
        "(float[b, past, 4] k, float[b, seq, 4] x) => (y) { y = Concat<axis = 1>(k, x) }",
        {},
        ["b", "past + seq", 4],
        [feeds(k=(1, 0, 4), x=(1, 3, 4)), feeds(k=(2, 3, 4), x=(2, 1, 4))],
    ),
    "either side may broadcast": (
        "(float[a] p, float[b] q) => (y) { s = Add(p, q) t = Mul(s, p) y = Sub(t, s) }",
        {},
        ["add_1"],
        [feeds(p=[n], q=[m]) for n, m in [(3, 3), (1, 3), (3, 1), (0, 1), (1, 0)]],
    ),
    "a fixed size wins a broadcast": (
        "(float[a] p) => (y) { y = Add(p, w) }",
        {"w": random(3)},
        [3],
        [feeds(p=[1]), feeds(p=[3])],
    ),
    "a product settles an earlier size": (
        "(float[n, k] x) => (y, z) { y = Relu(x) z = MatMul(y, w) }",
        {"w": random(4, 2)},
        ["n", 4],
        [feeds(x=(3, 4))],
    ),
    "positions": (
        """(float[seq, 4] x) => (y) {
            n = Shape<end = 1>(x)  rows = Slice(table, zero, n)  y = Add(x, rows)
        }""",
        {"table": random(16, 4), "zero": ints(0)},
        ["seq", 4],
        [feeds(x=(n, 4)) for n in (0, 1, 16)],
    ),
    "a slice is clamped": (
        "(float[n] x) => (y) { y = Slice(x, one, last) }",
        {"one": ints(1), "last": ints(-1)},
        ["max(n - 2, 0)"],
        [feeds(x=[n]) for n in range(5)],
    ),
    "a zero in a shape copies a size": (
        """(float[a, b] x, float[n] like) => (y) {
            n = Shape(like)  s = Concat<axis = 0>(n, rest)  y = Reshape(x, s)
        }""",
        {"rest": ints(-1)},
        None,
        [feeds(x=(2, 6), like=[n]) for n in (0, 1, 3)],
    ),
    "strides": (
        "(float[1, 1, h, 9] x) => (y) { y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) }",
        {"w": random(2, 1, 3, 3)},
        [1, 2, "(h + 1) // 2", 5],
        [feeds(x=(1, 1, h, 9)) for h in (1, 4, 7)],
    ),
    "unnamed sizes": (
        "(float[?, 2] x) => (y) { y = Concat<axis = 0>(x, x) }",
        {},
        ["2*x_0", 2],
        [feeds(x=(3, 2))],
    ),
    "data decides": (
        "(float[n, 3] x) => (y) { m = Greater(x, zero) i = NonZero(m) y = Concat<axis = 1>(i, i) }",
        {"zero": np.float32(0)},
        [2, "2*nonzero_1"],
        [feeds(x=(n, 3)) for n in (1, 5)],
    ),
    "a fed size keeps its neighbours": (
        "(int64[1] n) => (y) { s = Concat<axis = 0>(n, three) y = ConstantOfShape(s) }",
        {"three": ints(3)},
        ["constantofshape_1", 3],
        [{"n": ints(0)}, {"n": ints(4)}],
    ),
    "fed axes keep the rank": (
        "(float[2, 3, 4] x, int64[1] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }",
        {},
        ["reducesum_1", "reducesum_2"],
        [feeds(x=(2, 3, 4)) | {"axes": ints(axis)} for axis in range(3)],
    ),
    "a default may be overridden": (
        "(float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }",
        {"s": ints(2, 3)},
        ["reshape_1", "reshape_2"],
        [feeds(x=[6]), feeds(x=[6]) | {"s": ints(-1, 1)}],
    ),
    "branches agree in part": (
        """(float[n, 3] x, bool c) => (y) { y = If(c) <
            then_branch = a () => (t) { t = Relu(x) },
            else_branch = b () => (t) { t = Concat<axis = 1>(x, x) }
        > }""",
        {},
        ["n", "if_1"],
        [feeds(x=(2, 3)) | {"c": np.array(c)} for c in (True, False)],
    ),
    "one branch's needs are not the other's": (
        """(float[n] x, bool c) => (y, z) { y = Relu(x)  z = If(c) <
            then_branch = a () => (t) { t = MatMul(x, w) },
            else_branch = b () => (u) { u = ReduceSum(x) }
        > }""",
        {"w": random(4, 1)},
        ["n"],
        [feeds(x=[n]) | {"c": np.array(n == 4)} for n in (4, 2)],
    ),
    "a carried value grows": (
        """(float[n, 2] x, int64 trips) => (y, rows) { y, rows = Loop(trips, , x) <
            body = b (int64 i, bool c, v) => (d, w, r) {
                d = Identity(c)  w = Concat<axis = 0>(v, x)  r = ReduceSum(v)
            }
        > }""",
        {},
        ["loop_1", 2],
        [feeds(x=(2, 2)) | {"trips": np.array(n)} for n in (1, 3)],
    ),
    "a carried size changes": (
        """(int32[1] n, int64 trips) => (y, first) {
            zero = Constant<value = int32[1] {0}>()  one = Constant<value = int32[1] {1}>()
            x = Constant<value = float[9] {1, 2, 3, 4, 5, 6, 7, 8, 9}>()
            first = Slice(x, zero, n)
            m = Loop(trips, , n) <
                body = b (int64 i, bool c, v) => (d, w) { d = Identity(c)  w = Add(v, one) }
            >
            y = Slice(x, zero, m)
        }""",
        {},
        None,
        [{"n": np.array([2], np.int32), "trips": np.array(3)}],
    ),
    "scan": (
        """(float[2] s, float[n, 2] x) => (last, y) { last, y = Scan(s, x) <
            num_scan_inputs = 1,
            body = b (float[2] a, float[2] r) => (t, o) { t = Add(a, r)  o = Neg(t) }
        > }""",
        {},
        ["n", 2],
        [feeds(s=[2], x=(3, 2))],
    ),
    "a sequence of any length": (
        """(float[n, 3] x) => (y) {
            parts = SplitToSequence(x)  y = ConcatFromSequence<axis = 0, new_axis = 1>(parts)
        }""",
        {},
        None,
        [feeds(x=(n, 3)) for n in (1, 4)],
    ),
    "an optional": (
        "(float[n] x) => (y) { o = Optional(x) p = Identity(o) y = OptionalGetElement(p) }",
        {},
        ["n"],
        [feeds(x=[2])],
    ),
}


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("case", SYMBOLIC)
def test_sizes_that_are_not_set_stay_symbolic_and_true(case, fold):
    graph, weights, shape, feed_sets = SYMBOLIC[case]
    prepared = check_prepared(parse(f"g {graph}", **weights), *feed_sets, fold_constants=fold)
    assert shape is None or shapes_of(prepared)["y"] == shape


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"batch": 2, "seq": 3}},
        {"shapes": {"x": [2, 3, 8]}},
        {"dims": {"batch": np.int64(2)}, "shapes": {"x": (2, 3, 8)}},
    ],
)
def test_set_sizes_fold_shape_arithmetic(options):
    model = parse(f"g {HEADS}", tail=ints(-1, 4))
    prepared = check_prepared(model, feeds(x=(2, 3, 8)), **options)
    assert ops_of(prepared) == ["Reshape", "Transpose"]
    assert shapes_of(prepared)["y"] == [2, 2, 3, 4]
    assert [tensor.name for tensor in prepared.graph.initializer] == ["split"]


@pytest.mark.parametrize(
    ("window", "least"),
    [
        ("kernel_shape = [2], strides = [2]", 1),
        ("kernel_shape = [3], strides = [2]", 4),
        ("kernel_shape = [5], strides = [3], pads = [1, 0]", 6),
        ("kernel_shape = [2], strides = [4], dilations = [3]", 1),
        ("kernel_shape = [3], strides = [2], ceil_mode = 1", 4),
    ],
)
def test_a_pool_has_its_true_size_when_the_window_overhangs_the_image(window, least):
    nodes = f"p = MaxPool<{window}>(x) y = MaxPool<{window}>(p)"
    model = parse(f"g (float[1, 2, n] x) => (y) {{ {nodes} }}")
    feed_sets = [feeds(x=(1, 2, n)) for n in range(20, least - 1, -1)]
    check_prepared(model, *feed_sets)
    check(model, *feed_sets)


def test_a_whole_shape_sets_its_names_in_other_inputs():
    model = parse("g (float[n] a, float[n] b) => (y) { y = Add(a, b) }")
    assert shapes_of(wgonnx.prepare(model, shapes={"a": [5]}))["b"] == [5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"bach": 1}}, "no dimension named 'bach'.\n  They have 'batch', 'seq'"),
        ({"dims": {"batch": -1}}, "whole number"),
        ({"dims": {"batch": 1.5}}, "whole number"),
        ({"dims": [1]}, "must be a dict"),
        ({"shapes": {"z": [1]}}, "no tensor input named 'z'.\n  It has 'x'"),
        ({"shapes": {"x": [1, 2]}}, r"but the model takes \[batch, seq, 8\]"),
        ({"dims": {"seq": 1}, "shapes": {"x": [1, 2, 8]}}, "'seq' is set to 1, but is 2"),
    ],
)
def test_bad_sizes_are_refused(options, message):
    with pytest.raises(wgonnx.InputError, match=message):
        wgonnx.prepare(parse(f"g {HEADS}", tail=ints(-1, 4)), **options)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[n, 3] x) => (y) { y = MatMul(x, x3) }", "MatMul node 'y'"),
        ("() => (y) { y = ConstantOfShape(huge) }", "past the limit"),
        ("() => (y) { y = If() }", "lacks the input"),
        ("(seq(float[2]) s) => (y) { y = SequenceAt(s, x3) }", "shape is not known"),
    ],
)
def test_a_model_that_no_input_fits_is_refused(graph, message):
    with pytest.raises(wgonnx.ModelError, match=message):
        wgonnx.prepare(parse(f"g {graph}", x3=random(4, 2), huge=ints(10**6, 10**6)))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Transpose(w)  dead = Neg(x)  y = Add(x, t)", ["Add"]),
        ("t = Expand(one, big)  y = Add(x, t)", ["Expand", "Add"]),
        ("t = DequantizeLinear(q, one)  y = Add(x, t)", ["DequantizeLinear", "Add"]),
        ("t = Neg(w)  u = Add(x, t)  y = Add(u, w)", ["Neg", "Add", "Add"]),
        ("y = Shape(x)", ["Constant"]),
    ],
)
def test_folding_never_inflates_the_file(body, left):
    weights = {"w": random(32, 32), "one": np.float32(1), "big": ints(32, 32)}
    model = parse(f"g (float[32, 32] x) => (y) {{ {body} }}", q=np.ones(32, np.int8), **weights)
    prepared = check_prepared(model, feeds(x=(32, 32)))
    assert ops_of(prepared) == left
    assert prepared.ByteSize() < model.ByteSize() + 200


SETTLED_IF = """g (float[n] x) => (y) { size = Size(x)  c = Equal(size, four)  y = If(c) <
    then_branch = a () => (t) { u = Reshape(x, square)  t = ReduceSum<keepdims = 0>(u) },
    else_branch = b () => (t) { u = Neg(x)  t = ReduceSum<keepdims = 0>(u) }
> }"""


@pytest.mark.parametrize(("n", "op"), [(4, "Reshape"), (3, "Neg")])
def test_an_if_that_sizes_settle_becomes_its_branch(n, op):
    model = parse(SETTLED_IF, four=np.int64(4), square=ints(2, 2))
    assert ops_of(check_prepared(model, feeds(x=[n]), dims={"n": n})) == [op, "ReduceSum"]


def test_a_branch_that_is_never_taken_still_gets_its_types():
    model = parse(SETTLED_IF, four=np.int64(4), square=ints(2, 2))
    assert "If" in ops_of(check_prepared(model, feeds(x=[4]), dims={"n": 4}, fold_constants=False))


def test_stale_shapes_and_order_are_mended_and_metadata_stays():
    model = parse("g (float[n] x) => (float[7] y) <float[7] t> { y = Neg(t)  t = Relu(x) }")
    model.doc_string, model.producer_name = "about", "maker"
    helper.set_model_props(model, {"labels": "cat, dog"})
    prepared = wgonnx.prepare(model)
    onnx.checker.check_model(prepared, full_check=True)
    assert shapes_of(prepared) == {"x": ["n"], "t": ["n"], "y": ["n"]}
    for each in (model, prepared):
        each.ClearField("graph")
    assert prepared == model


def test_an_old_file_keeps_its_version_and_inputs():
    graph = """g (float[2, 3] x, int64[1] s) => (y) {
        minus = Constant<value = int64[1] {-1}>()  t = Mul(s, minus)  y = Reshape(x, t)
    }"""
    model = parse(graph, opset=9, s=ints(1))
    model.ir_version = 3
    prepared = check_prepared(model, feeds(x=(2, 3)))
    assert (prepared.ir_version, prepared.graph.input) == (3, model.graph.input)
    assert (ops_of(prepared), shapes_of(prepared)["y"]) == (["Constant", "Reshape"], [6])


UNKNOWN = """g (float[n] x) => (float[n] y, z) <float[9] t> {
    t = com.microsoft.Mystery(x)  y = Neg(t)  z = Relu(x)
}"""


@pytest.mark.parametrize("discard", [False, True])
def test_an_unknown_op_is_named_and_the_rest_resolved(discard):
    with pytest.warns(RuntimeWarning, match=r"2 of 4 .*\n.*Mystery.*\n +'t', 'y'"):
        prepared = wgonnx.prepare(parse(UNKNOWN), discard_shapes=discard)
    assert shape_of(infos_of(prepared.graph)["z"]) == ["n"]
    assert ("t" in infos_of(prepared.graph)) != discard


def test_strict_refuses_what_stays_unresolved():
    with pytest.raises(wgonnx.UnsupportedError, match="Mystery"):
        wgonnx.prepare(parse(UNKNOWN), strict=True)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[a, b] x) => (y) { y = Squeeze(x) }",
        "(int64[n] s) => (y) { y = ConstantOfShape(s) }",
        "(float[] x, float[1, 1, 1] w) => (y) { y = Add(x, w) }",
        "(float[] x, float[1, 1, 1, 1, 1, 1] w) => (y) { y = Add(x, w) }",
        "(float[?, ?, ?] x, int64[?] image, int64[?] block) => (y) { y = Col2Im(x, image, block) }",
    ],
)
def test_a_rank_that_varies_is_not_made_up(graph):
    found = infer_values(load(parse(f"g {graph}")))["y"]
    assert (found.dtype, found.shape) == (np.float32, None)


@pytest.mark.parametrize(
    "step",
    ["c = Mystery(a, p)", "c = Squeeze(a)", "c = Flatten(a)"],
)
def test_a_scan_whose_state_cannot_be_followed_is_still_prepared(step):
    model = parse(f"""g (float[k] s, float[t, k] x) => (y, rows) {{ y, rows = Scan(s, x) <
        num_scan_inputs = 1, body = b (a, p) => (c, r) {{ {step} r = Neg(p) }}
    > }}""")
    with pytest.warns(RuntimeWarning, match="unresolved"):
        last, rows = wgonnx.prepare(model).graph.output
    assert not last.type.tensor_type.HasField("shape")
    assert len(rows.type.tensor_type.shape.dim) == 2


def test_sizes_that_would_grow_without_end_get_names():
    steps = " ".join(f"s{n + 1} = Mul(s{n}, s{n})" for n in range(60))
    model = parse(f"g (float[n] x) => (y) {{ s0 = Shape(x) {steps} y = ConstantOfShape(s60) }}")
    assert len(shapes_of(wgonnx.prepare(model))["y"][0]) < 200


def test_the_work_on_nested_loops_is_bounded():
    body = "w0 = Concat<axis = 0>(v0, v0)"
    for n in range(12):
        inner = f"b (int64 i{n}, bool c{n}, v{n}) => (d{n}, w{n}) {{ d{n} = Not(c{n}) {body} }}"
        body = f"w{n + 1} = Loop(trips, , x) <body = {inner}>"
    model = parse(f"g (float[1] x, int64 trips) => (w12) {{ {body} }}")
    with pytest.raises(wgonnx.UnsupportedError, match="nested too deeply"):
        wgonnx.prepare(model, strict=True)
