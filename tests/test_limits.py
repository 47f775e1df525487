"""A tiny model cannot ask for endless time or memory, and a long one costs no more than it must."""

import cProfile
import sys
import tracemalloc
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, in_new_process, parse, random
from wgonnx.compiler import memory
from wgonnx.compiler.guards import Guards
from wgonnx.model import limits
from wgonnx.preparation import inference, sampling
from wgonnx.runtime import program
from wgonnx.tensor import boxes, dim

HUGE = 10**12
X = {"x": np.ones((2, 3), np.float32)}


def ints(*values):
    return f"Constant<value_ints = {list(values)}>()"


def scalar(value):
    return f"Constant<value_int = {value}>()"


def repeated(step, times, first="x"):
    """`step` is a node's right-hand side, in which {0} is the result of the one before."""
    names = [first, *(f"v{n}" for n in range(1, times)), "y"]
    return "\n".join(f"{new} = {step.format(old)}" for old, new in pairwise(names))


def model_of(nodes):
    return parse(f"g (float[n, m] x) => (y) {{ {nodes} }}")


PAST_A_LIMIT = {
    "ConstantOfShape": f"s = {ints(HUGE)} y = ConstantOfShape(s)",
    "its sum": f"s = {ints(10**6, 10**6)} c = ConstantOfShape(s) y = ReduceSum(c)",
    "Expand": f"s = {ints(HUGE, 1, 1)} y = Expand(x, s)",
    "Range": f"a = {scalar(0)} b = {scalar(HUGE)} c = {scalar(1)} y = Range(a, b, c)",
    "Tile": f"c = {ints(1, 2)} s = {ints(HUGE)} y = Tile(c, s)",
    "Pad": f"c = {ints(1, 2)} s = {ints(0, HUGE)} y = Pad(c, s)",
    "OneHot": f"c = {ints(1, 2)} d = {scalar(HUGE)} y = OneHot(c, d, c)",
    "Resize": f's = {ints(10**6, 10**6)} y = Resize(x, "", "", s)',
    "a long shape": f"""s = {ints(10**9)} c = ConstantOfShape<value = int64[1] {{1}}>(s)
        y = Reshape(x, c)""",
    "many scales": f's = {ints(10**9)} c = ConstantOfShape(s) y = Resize(x, "", c)',
    "RandomNormal": f"y = RandomNormal<shape = [{HUGE}]>()",
    "HannWindow": f"s = {scalar(HUGE)} y = HannWindow(s)",
    "MelWeightMatrix": f"""s = {scalar(10**7)} f = Constant<value_float = 1.0>()
        y = MelWeightMatrix(s, s, s, f, f)""",
    "RoiAlign": f"""a = {ints(0, 1)} u = Unsqueeze(x, a) i = {ints(0)}
        r = Constant<value = float[1, 4] {{0, 0, 1, 1}}>()
        y = RoiAlign<sampling_ratio = {10**9}>(u, r, i)""",
    "mel bins": f"""s = {scalar(10**9)} k = {scalar(1)} f = Constant<value_float = 1.0>()
        y = MelWeightMatrix(s, k, s, f, f)""",
    "roots": f"s = {ints(1, 10**9, 1)} c = ConstantOfShape(s) y = DFT(c)",
    "targets": f"""y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = {10**9}, nodes_modes = ["LEAF"],
        nodes_treeids = [0], nodes_nodeids = [0], nodes_featureids = [0], nodes_values = [0.0],
        nodes_truenodeids = [0], nodes_falsenodeids = [0], target_treeids = [0],
        target_nodeids = [0], target_ids = [0], target_weights = [1.0]>(x)""",
    "n-grams": f"""c = {ints(1)} y = TfIdfVectorizer<min_gram_length = 1, max_gram_length = 1,
        max_skip_count = 0, mode = "TFIDF", ngram_counts = [0], ngram_indexes = [{10**9}],
        pool_int64s = [1], weights = [2.0]>(c)""",
    "DFT": f"s = {scalar(HUGE)} a = {ints(2)} u = Unsqueeze(x, a) y = DFT(u, s)",
    "doubled tensors": f"c = {ints(1, 2)} {repeated('Concat<axis = 0>({0}, {0})', 50, 'c')}",
    "doubled strings": f"""c = Constant<value_strings = ["ab"]>()
        {repeated("StringConcat({0}, {0})", 50, "c")}""",
    "expanded strings": f"""c = Constant<value_strings = ["ab"]>() s = {ints(2 * 10**9)}
        e = Expand(c, s) y = StringConcat(e, e)""",
    "a sequence": f"s = {ints(10**9)} c = ConstantOfShape(s) y = SplitToSequence(c)",
    "Split": f"s = {ints(10**9)} c = ConstantOfShape(s) y = Split<num_outputs = {10**9}>(c)",
}

_NESTING = "t{1} = Slice({0}, a, b, a, c) v{1} = Concat<axis = 0>({0}, t{1})"
# These have small results, which a careless trace would take for ever to reach.
BELOW_THE_LIMITS = {
    "shared operands": repeated("Max({0}, {0})", 200),
    "squared sizes": f"""s = Shape(x) t = ReduceSum(s) c = {ints(1)} u = Add(t, c)
        {repeated("Mul({0}, {0})", 40, "u")}""",
    "the shape of a large tensor": f"s = {ints(2 * 10**9)} c = ConstantOfShape(s) y = Shape(c)",
    "a corner of a large tensor": f"""s = {ints(2 * 10**9)} c = ConstantOfShape(s)
        a = {ints(0)} b = {ints(2)} y = Slice(c, a, b)""",
    "nested sizes": f"""a = {ints(0)} b = {ints(2**31)} c = {ints(3)}
        {" ".join(_NESTING.format(f"v{n}" if n else "x", n + 1) for n in range(14))}
        y = Shape(v14)""",
}


def cap_memory():
    if sys.platform == "linux":
        import resource

        # Unlike a cap on addresses, this one spares what a GPU's driver merely reserves.
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, resource.RLIM_INFINITY))


@in_new_process
def test_tiny_models_stay_within_two_gibibytes():
    cap_memory()
    for name, nodes in PAST_A_LIMIT.items():
        with pytest.raises(wgonnx.ModelError, match=r"limit|num_outputs"):
            wgonnx.Session(model_of(nodes)).run(X)
        if name != "doubled strings":  # `prepare` never joins them.
            with pytest.raises(wgonnx.ModelError, match=r"limit|num_outputs"):
                wgonnx.prepare(model_of(nodes), dims={"n": 2, "m": 3})
    unranked = parse('g (float[?, ?, 4] x, float[] scales) => (y) { y = Resize(x, "", scales) }')
    with pytest.warns(RuntimeWarning, match="'scales' does not declare"):
        assert len(wgonnx.prepare(unranked).graph.output[0].type.tensor_type.shape.dim) == 3
    for nodes in BELOW_THE_LIMITS.values():
        model = model_of(nodes)
        assert wgonnx.Session(model).run(X)["y"].size <= 6
        assert wgonnx.prepare(model).graph.output[0].type.HasField("tensor_type")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@in_new_process
def test_a_table_that_is_allowed_but_does_not_fit_is_a_clear_error():
    cap_memory()
    model = model_of(PAST_A_LIMIT["mel bins"].replace(str(10**9), str(limits.MAX_TABLE)))
    with pytest.raises(wgonnx.DeviceError, match="out of memory on the host while preparing"):
        wgonnx.prepare(model)
    with pytest.raises(wgonnx.DeviceError, match="out of memory on the host"):
        wgonnx.Session(model).run(X)
    # This length is a prime, for which the transform is worked out at twice the length.
    model = model_of(PAST_A_LIMIT["roots"].replace(str(10**9), str(2**27 - 39)))
    with pytest.raises(wgonnx.ModelError, match="table of 268,435,456 entries"):
        wgonnx.Session(model).run(X)


@pytest.mark.parametrize("name", ["squared sizes", "nested sizes"])
def test_a_size_too_intricate_to_follow_is_still_right(name):
    check(model_of(BELOW_THE_LIMITS[name]), X, {"x": np.ones((5, 2), np.float32)})


@pytest.mark.parametrize("last", ["Flatten", "Transpose", "Size"])
def test_a_product_of_many_sizes_is_not_multiplied_out(last):
    """These sizes are sums, and their product would have 65,536 terms."""
    shape = ", ".join(f"d{axis}" for axis in range(16))
    graph = f"g (float[{shape}] x) => (y) {{ z = Pad(x, pads) y = {last}(z) }}"
    model = parse(graph, pads=[0] * 16 + [-1] * 16)
    check(model, {"x": random(3, *[2] * 15)}, {"x": random(*[2] * 15, 4)})
    assert wgonnx.prepare(model).graph.output[0].type.tensor_type.HasField("shape")


def test_a_chain_that_pauses_at_every_node_keeps_its_plans(monkeypatch):
    monkeypatch.setattr(program, "CACHED_SIGNATURES", 4)
    steps = (f"b{n} = Cast<to = 9>(v{n}) v{n + 1} = Compress(v{n}, b{n})" for n in range(8))
    model = model_of(f"s = {ints(-1)} v0 = Reshape(x, s) {' '.join(steps)} y = Neg(v8)")
    session = check(model, X)
    with Counting() as made:
        session.run(X)
    assert made["readbacks"] > 4
    assert made["bind groups"] == 0


def calls_of(function):
    profile = cProfile.Profile()
    profile.runcall(function)
    return sum(entry.callcount for entry in profile.getstats())


DEEP = {
    "Concat": repeated("Concat<axis = 0>({0}, x)", 150),
    "Concat in front": repeated("Concat<axis = 0>(x, x, x, {0})", 40),
    "Pad": f"p = {ints(0, 1, 0, 0)} {repeated('Pad({0}, p)', 200)}",
    "Pad and arithmetic": f"p = {ints(0, 1, 0, 0)} v0 = Neg(x)"
    + "".join(f" p{n} = Pad(v{n}, p) v{n + 1} = Neg(p{n})" for n in range(79))
    + " y = Neg(v79)",
    "one wide Concat": f"y = Concat<axis = 0>({', '.join('x' * 300)})",
}


@pytest.mark.parametrize("name", DEEP)
def test_many_joins_are_cut_into_a_few_shaders_that_compilers_take(name):
    feeds = [{"x": np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)} for rows in (2, 5)]
    session = check(model_of(DEEP[name]), *feeds)
    with Counting() as made:
        session.run(feeds[0])
    assert 1 < made["dispatches"] < 16


def test_joining_many_sizes_costs_little_more_than_in_proportion():
    def cost(count):
        feeds = {f"x{n}": np.full(2 + n % 3, n, np.float32) for n in range(count)}
        inputs = ", ".join(f"float[{name}_of_{count}] {name}" for name in feeds)
        model = parse(f"g ({inputs}) => (y) {{ y = Concat<axis = 0>({', '.join(feeds)}) }}")

        def use():
            assert_same(wgonnx.Session(model).run(feeds)["y"], np.concatenate([*feeds.values()]))
            wgonnx.prepare(model)

        return calls_of(use)

    cost(20)
    assert cost(400) < 5.5 * cost(100)


def test_an_unknown_rank_is_settled_in_a_few_cheap_samples():
    def cost(shape):
        inputs = f"float[{shape}] x, float[{shape}] z"
        model = parse(f"g ({inputs}) => (y) {{ {repeated('Sum({0}, x, z)', 3)} }}")
        return calls_of(lambda: wgonnx.prepare(model))

    cost("?")
    with pytest.warns(RuntimeWarning, match="unresolved"):
        unranked = cost("")
    assert unranked < 3 * cost("?, ?, ?, ?")


def test_samples_within_samples_do_not_multiply():
    """The body is sampled for its axes, within samples of the rank of the Scan's state."""
    model = parse("""g (float[] s, float[t, 2] x, int64[2] axes) => (y) { _, y = Scan(s, x) <
        num_scan_inputs = 1,
        body = b (a, p) => (a, r) {
            u = Unsqueeze(p, axes) v = Unsqueeze(p, axes) w = Unsqueeze(p, axes) r = Sum(u, v, w)
        }
    > }""")
    counted = mock.patch.object(sampling, "Sample", wraps=sampling.Sample)
    with counted as sample, pytest.warns(RuntimeWarning, match="unresolved"):
        (y,) = wgonnx.prepare(model).graph.output
    assert 0 < sample.call_count < 600
    assert y.type.tensor_type.elem_type == model.graph.input[0].type.tensor_type.elem_type


def test_a_node_with_many_paths_is_not_explored_in_every_sample_of_nested_scans():
    body = "r0 = Reshape(a0, sizes)"
    for n in range(3):
        inner = f"b (a{n}, p{n}) => (d{n}, r{n}) {{ d{n} = Neg(a{n}) {body} }}"
        body = f"c{n}, r{n + 1} = Scan(s, x) <num_scan_inputs = 1, body = {inner}>"
    model = parse(f"g (float[] s, float[t, 2] x, int64[2] sizes) => (r3) {{ {body} }}")
    counted = mock.patch.object(inference, "_Call", wraps=inference._Call)
    with counted as call, pytest.warns(RuntimeWarning, match="unresolved"):
        wgonnx.prepare(model)
    assert 0 < call.call_count < 3 * sampling.MAX_NESTED_CALLS


def test_a_large_weight_under_a_long_chain_of_views(monkeypatch):
    monkeypatch.setattr(boxes, "PIECE_BYTES", 1 << 12)
    steps = (f"t{n} = Transpose(v{n}) v{n + 1} = Reshape(t{n}, s)" for n in range(600))
    graph = f"g (float[2, 70] x) => (y) {{ {' '.join(steps)} y = MatMul(x, v600) }}"
    check(parse(graph, v0=random(70, 90), s=[70, 90]), {"x": random(2, 70)})


def test_an_einsum_of_many_operands():
    def cost(count):
        equation = ",".join(["ij", "jk"] * count) + "->ik"
        nodes = f'y = Einsum<equation = "{equation}">({", ".join(["x", "w"] * count)})'
        x, w = np.float32([[1, -1, 1], [1, 1, -1]]), np.float32([[1, 0], [-1, 1], [1, 1]])
        session = wgonnx.Session(parse(f"g (float[2, 3] x) => (y) {{ {nodes} }}", w=w))
        return calls_of(lambda: assert_same(session.run({"x": x})["y"], x @ w))

    cost(3)
    assert cost(161) < 5 * cost(41)


def test_nested_loops_that_make_no_trip_and_could_not():
    def loop(level):
        inner = f"r{level + 1} = Neg(x)" if level == 27 else loop(level + 1)
        return f"""r{level} = Loop(trips, "") <body = body (int64 i{level}, bool c{level})
            => (bool k{level}, float[2, 2] s{level}) {{
                k{level} = Identity(c{level}) {inner}
                t{level} = ReduceSum<keepdims = 0>(r{level + 1}) u{level} = Add(t{level}, x)
                s{level} = MatMul(u{level}, x)
            }}>"""

    session = wgonnx.Session(parse(f"g (float[n, m] x, int64 trips) => (r0) {{ {loop(0)} }}"))
    assert session.run({**X, "trips": np.int64(0)})["r0"].shape == (0, 2, 2)


def test_buffers_are_shared_when_more_are_alive_than_are_searched(monkeypatch):
    down = (f"v{n + 1} = Softmax(v{n})" for n in range(20))
    up = (f"t{n} = Add(u{n}, v{20 - n}) u{n + 1} = Softmax(t{n})" for n in range(20))
    model = model_of(f"v0 = Neg(x) {' '.join(down)} u0 = Neg(x) {' '.join(up)} y = Neg(u20)")
    monkeypatch.setattr(memory, "SEARCHED", 3)
    with Counting() as made:
        check(model, {"x": random(2, 3)})
    assert 20 < made["buffers"] < 36


def test_a_size_may_have_thousands_of_terms():
    guards = Guards()
    total = dim.total(guards.symbol("n", 2) for _ in range(5000))
    assert guards.checker().evaluator([total])(*range(5000)) == (sum(range(5000)),)


def test_a_sequence_built_node_by_node_costs_in_proportion():
    def cost(length):
        steps = " ".join(f"s{n + 1} = SequenceInsert(s{n}, x)" for n in range(length))
        model = model_of(
            f"s0 = SequenceEmpty() {steps} k = {scalar(-1)} y = SequenceAt(s{length}, k)"
        )
        tracemalloc.start()
        try:
            assert_same(wgonnx.Session(model).run(X)["y"], X["x"])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        (output,) = wgonnx.prepare(model).graph.output
        assert [axis.dim_param for axis in output.type.tensor_type.shape.dim] == ["n", "m"]
        return np.array([peak, calls_of(lambda: wgonnx.prepare(model))])

    cost(10)
    assert all(cost(2000) < 4.4 * cost(500))


@pytest.mark.parametrize("step", ["Neg({0})", "Add({0}, x)"])
def test_a_long_chain_costs_in_proportion(step):
    def cost(length):
        model = model_of(repeated(step, length))

        def use():
            factor = length + 1 if "Add" in step else 1
            assert_same(wgonnx.Session(model).run(X)["y"], factor * X["x"])
            wgonnx.prepare(model)

        return calls_of(use)

    cost(200)  # Imports and caches.
    assert cost(2400) < 4.4 * cost(600)  # Far past the depth to which Python recurses.
