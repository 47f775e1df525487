"""Each optimisation gives what the plain path gives, at the edges of each type too."""

from random import Random

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import wgonnx
from support import Counting, assert_same, check, kernels_of, parse, random

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 32, 64)]
FLOATS = [np.dtype(kind) for kind in (np.float32, np.float16, ml_dtypes.bfloat16)]
ARITHMETIC = ["Add", "Sub", "Mul", "Div", "Mod<fmod = 1>", "Min", "Max", "Less", "Equal"]
BITS = ['BitShift<direction = "LEFT">', 'BitShift<direction = "RIGHT">', "BitwiseXor"]
FUNCTIONS = ["Floor", "Ceil", "Round", "Sqrt", "Log", "Exp", "Tanh", "Sigmoid", "Erf", "IsInf"]


@pytest.fixture
def both(monkeypatch):
    """`both(model, "folding")` gives a session with that optimisation, and one without."""

    def sessions(model, optimisation):
        monkeypatch.setenv("WGONNX_DISABLE", optimisation)
        plain = wgonnx.Session(model)
        monkeypatch.delenv("WGONNX_DISABLE")
        return wgonnx.Session(model), plain

    return sessions


def assert_alike(sessions, feeds, rtol=0, atol=0):
    optimised, plain = (session.run(feeds) for session in sessions)
    for name, want in plain.items():
        try:
            assert_same(optimised[name], want, rtol, atol)
        except AssertionError as error:
            error.add_note(f"in {name}, for {feeds}")
            raise


def edges(dtype):
    if dtype in FLOATS:
        top = float(ml_dtypes.finfo(dtype).max)
        values = [0, 1, -1, 0.5, -2.5, 7, 255.5, -129, 2**31, 3e9, -3e9, 1e19, top, -top]
        with np.errstate(over="ignore"):
            return np.array([*values, np.inf, -np.inf, np.nan]).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [0, 1, -1, 2, 7, -7, 31, 32, 64, 46341, 2**31, 2**32 + 5, high, high - 1, low, low + 1]
    return np.array([value for value in dict.fromkeys(values) if low <= value <= high], dtype)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def type_name(dtype):
    return {"float32": "float"}.get(dtype.name, dtype.name)


def steps(dtype, casts):
    """Every op on `a` and `b`, each with an output of its own."""
    binary = ARITHMETIC + (["Pow"] if dtype in FLOATS else ["Mod", *BITS])
    calls = [f"{op}(a, b)" for op in binary] + [f"{op}(a)" for op in ("Neg", "Abs", "Sign")]
    calls += [f"{op}(a)" for op in FUNCTIONS if dtype in FLOATS]
    calls += [f"Cast<to = {code(to)}>(a)" for to in casts]
    names = [f"y{n}_{call.split('(')[0].split('<')[0]}" for n, call in enumerate(calls)]
    return names, "\n".join(f"{name} = {call}" for name, call in zip(names, calls, strict=True))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_folding(both, dtype):
    names, nodes = steps(dtype, [*INTEGERS, *FLOATS, bool])
    rng, values = np.random.default_rng(0), edges(dtype)
    # Two at a time, since one value that the host declines sends its neighbours to the GPU too.
    for a in [values[[n, n - 1]] for n in range(len(values))] + [values]:
        b = rng.choice(values, len(a), replace=False)
        b = b[::-1] if b.tobytes() == a.tobytes() else b  # Drivers take x - x for 0, even of inf.
        model = parse(f"g () => ({', '.join(names)}) {{ {nodes} }}", a=a, b=b)
        last_place = 2.0 ** -ml_dtypes.finfo(dtype).nmant if dtype in FLOATS else 0
        assert_alike(both(model, "folding"), {}, rtol=max(last_place, 1e-5), atol=1e-30)


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_folding_keeps_the_digits_of_a_shader_between_steps(both, dtype, seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.permutation([60000, 2048, 1, 1e-4, 3, 257]).astype(dtype) for _ in range(2))
    model = parse(
        """g () => (product, sum, wide) {
            p = Mul(a, b)  product = Div(p, c)  s = Add(a, b)  sum = Add(s, d)
            wide = Cast<to = 1>(p) }""",
        a=a,
        b=b,
        c=-b,  # Other buffers, or the driver would cancel the steps against each other.
        d=-a,
    )
    assert_alike(both(model, "folding"), {})


@pytest.mark.parametrize(
    ("nodes", "a", "b", "want"),
    [
        ("y = Div(a, b)", np.int32(7), np.int32(0), np.int32(7)),
        ("y = Div(a, b)", np.int64(7), np.int64(0), np.int64(0)),
        ("p = Mul(a, b) y = Div(p, b)", np.float16(6e4), np.float16(6e4), np.float16(6e4)),
        ("y = CastLike(a, b)", np.float32(3e9), np.int32(0), np.int32(2**31 - 1)),
    ],
)
def test_constants_give_what_feeds_give(nodes, a, b, want):
    declared = f"{type_name(a.dtype)} a, {type_name(b.dtype)} b"
    fed = wgonnx.Session(parse(f"g ({declared}) => (y) {{ {nodes} }}")).run({"a": a, "b": b})
    assert_same(fed["y"], want, 0, 0)
    model = parse(f"g () => (y) {{ {nodes} }}", a=a, b=b)
    for form in (model, wgonnx.prepare(model)):
        assert_same(wgonnx.Session(form).run({})["y"], want, 0, 0)


def test_ordinary_constants_and_sizes_need_no_shader(both):
    graph = "g (float[n] x) => (y) { s = Shape(x)  c = Div(a, b)  y = Mul(s, c) }"
    model = parse(graph, a=np.int64(7), b=np.int64(2))
    for optimisation in ("folding", "sizes"):
        sessions = both(model, optimisation)
        for session in sessions:
            assert session.run({"x": random(5)})["y"].tolist() == [15]
        assert [bool(kernels_of(session)) for session in sessions] == [False, True]


@pytest.mark.parametrize("dtype", [np.dtype("int32"), np.dtype("int64")], ids=str)
def test_sizes_on_the_host(both, dtype):
    """A Loop keeps its single integers on the host."""
    names, nodes = steps(dtype, [np.int32, np.int64, bool])
    kind, rows = type_name(dtype), ", ".join(f"all_{name}" for name in names)
    model = parse(
        f"""g ({kind} p, {kind} q) => ({rows}) {{
            last_a, last_b, {rows} = Loop(one, "", p, q) <body = b (int64 i, bool go, a, b)
                => (go, b, a, {", ".join(names)}) {{ {nodes} }}> }}""",
        one=np.int64(1),
    )
    sessions, dice, values = both(model, "sizes"), Random(0), list(edges(dtype))
    for p in values:
        for q in dice.sample(values, 4):
            assert_alike(sessions, {"p": p, "q": q})


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_branch_follows_its_condition(dtype):
    kind = type_name(dtype)
    model = parse(f"""g ({kind} a, {kind} b) => (c, y) {{
        p = Mul(a, b)  d = Sub(p, b)  c = Greater(d, a)
        y = If(c) <then_branch = t () => (r) {{ r = Constant<value = bool {{1}}>() }},
                   else_branch = e () => (s) {{ s = Constant<value = bool {{0}}>() }}> }}""")
    session, dice, values = wgonnx.Session(model), Random(0), list(edges(dtype))
    for _ in range(30):
        a, b = dice.choices(values, k=2)
        with np.errstate(over="ignore"):
            want = a * b - b > a
        assert [x.item() for x in session.run({"a": a, "b": b}).values()] == [want, want]


@pytest.mark.parametrize("nodes", ["g = Mul(f, k)", "h = Div(f, k) g = Ceil(h)", "g = Add(f, k)"])
def test_sizes_that_pass_through_floats(both, nodes):
    model = parse(
        f"""g (int64 p) => (y) {{ y = Loop(one, "", p) <body = b (int64 i, bool go, a) => (go, c) {{
            f = Cast<to = 1>(a)  {nodes}  c = Cast<to = 7>(g) }}> }}""",
        one=np.int64(1),
        k=np.float32(3),
    )
    sessions = both(model, "sizes")
    for p in [0, 1, 5, -5, 2**22 + 1, 2**23 - 1, 2**24 - 1, 2**24 + 1, -(2**25) - 3, 2**40 + 1]:
        assert_alike(sessions, {"p": np.int64(p)})


def test_prepare_does_not_decide_a_branch_by_sizes_that_overflow():
    model = parse(
        """g (float[n] x) => (y) {
            s = Size(x)  n = Cast<to = 6>(s)  p = Mul(n, k)  c = GreaterOrEqual(p, zero)
            y = If(c) <then_branch = t () => (r) { r = Neg(x) },
                       else_branch = e () => (q) { q = Identity(x) }> }""",
        k=np.int32(1103515245),
        zero=np.int32(0),
    )
    for form in (model, wgonnx.prepare(model)):
        session = wgonnx.Session(form)
        assert [session.run({"x": np.ones(n, "f")})["y"][0] for n in (1, 2, 4)] == [-1, 1, -1]


def test_a_carried_integer_wraps_on_every_trip():
    model = parse(
        """g (int64 n, int32 seed) => (last, digits) {
            last, digits = Loop(n, "", seed) <body = b (int64 i, bool go, int32 v)
                => (bool on, int32 w, int32 r) {
                on = Identity(go)  p = Mul(v, k)  w = Add(p, m)  r = Mod(w, m) }> }""",
        k=np.int32(1103515245),
        m=np.int32(1000),
    )
    check(model, *({"n": np.array(9), "seed": np.array(seed, np.int32)} for seed in (0, 1, 77)))


BODY_STEPS = [
    "{y} = Add({x}, row)",
    "{y} = Mul({x}, {x})",
    "{y} = Tanh({x})",
    "{y} = Transpose({x})",
    "{y} = Max({x}, number)",
    "{y} = ReduceSum({x}, first)",
    "{y} = ReduceMean({x}, last)",
    "{y} = ReduceMax({x})",
    "{y} = ReduceSum<noop_with_empty_axes = 1>({x})",
    "{y} = Slice({x}, last, past, last, last)",
]
UNBATCHABLE = [
    "{y} = ReduceSum<keepdims = 0>({x}, turn)",
    "{y} = Softmax({x})",
    "{y} = CumSum({x}, first)",
]


def loop_of(nodes):
    return parse(
        f"""g (int64 n, float[k, 3, 3] x) => (y) {{
            y = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[] r) {{
                on = Identity(go)  row = Gather(x, i)  number = Cast<to = 1>(i)
                odd = Mod(i, two)  turn = Add(odd, first)  {nodes} }}> }}""",
        first=np.array([0]),
        last=np.array([-1]),
        past=np.array([-9]),
        two=np.int64(2),
    )


@pytest.mark.parametrize("seed", range(16))
def test_batched_trips(both, seed):
    dice = Random(seed)
    chosen, batches = dice.choices(BODY_STEPS, k=3), seed % 4 > 0
    if not batches:
        chosen[2:] = [BODY_STEPS[0], UNBATCHABLE[seed // 4 % 3]]
    names = ["row", *(f"t{n}" for n in range(len(chosen) - 1)), "r"]
    nodes = [step.format(x=names[n], y=names[n + 1]) for n, step in enumerate(chosen)]
    sessions = both(loop_of("\n".join(nodes)), "batching")
    for trips in (0, 1, 2, 9):
        feeds = {"n": np.int64(trips), "x": random(9, 3, 3, seed=seed)}
        assert_alike(sessions, feeds, 1e-5, 1e-6)
    counts = []
    for session in sessions:
        with Counting() as made:
            session.run(feeds)
        counts.append(made["dispatches"])
    assert (counts[0] < counts[1]) == batches


def test_axes_that_change_with_the_trip():
    feeds = {"n": np.array(4), "x": random(4, 3, 3)}
    check(loop_of("r = ReduceSum<keepdims = 0>(row, turn)"), feeds)


def test_a_batched_index_is_checked_as_one_trip_checks_it(both):
    for session in both(loop_of("r = Neg(row)"), "batching"):
        with pytest.raises(wgonnx.InputError, match="out of range"):
            session.run({"n": np.int64(5), "x": random(4, 3, 3)})


@pytest.mark.parametrize("counter", ["int64[1] i, bool go", "int64[1] i, bool[1] go"])
def test_the_counter_has_the_rank_that_the_body_declares(both, counter):
    model = parse(f"""g (int64 n, float[4, 3] x) => (y) {{
        y = Loop(n, "") <body = b ({counter}) => (on, float[] r) {{
            on = Identity(go)  r = Gather(x, i) }}> }}""")
    x = random(4, 3)
    for session in (*both(model, "batching"), wgonnx.Session(wgonnx.prepare(model))):
        for trips in (4, 1, 0):
            assert_same(session.run({"n": np.int64(trips), "x": x})["y"], x[:trips, None])


IDIOMS = {
    "layer norm": """m = ReduceMean(x, last)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, last)
        e = Add(v, epsilon)  s = Sqrt(e)  y = Div(d, s)""",
    "RMS norm": """q = Mul(x, x)  v = ReduceMean(q, last)  e = Add(v, epsilon)  s = Sqrt(e)
        r = Reciprocal(s)  y = Mul(x, r)""",
    "softmax": """m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)
        y = Div(e, s)""",
    "log softmax": """m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)
        l = Log(s)  y = Sub(d, l)""",
    "attention": """k = Transpose<perm = [0, 1, 3, 2]>(v)  p = MatMul(v, k)  s = Add(p, x)
        w = Softmax(s)  y = MatMul(w, v)""",
}


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("idiom", IDIOMS)
def test_patterns(both, idiom, dtype):
    shape = f"{type_name(dtype)}[1, 2, 8, 8]"
    inputs = f"{shape} x, {shape} v" if idiom == "attention" else f"{shape} x"
    graph = f"g ({inputs}) => (y) {{ {IDIOMS[idiom]} }}"
    sessions = both(parse(graph, last=np.array([-1]), epsilon=dtype.type(1e-3)), "patterns")
    lowest = np.finfo(dtype).min
    special = [0, 1000, np.nan, np.inf, -np.inf] + [lowest] * (idiom in ("softmax", "attention"))
    for seed, value in enumerate(special):
        x = random(1, 2, 8, 8, dtype=dtype, seed=seed)
        x[0, 0, 0] = x[0, 0, 1, 3] = x[0, 1, 2, :5] = value
        feeds = {"x": x, "v": random(1, 2, 8, 8, dtype=dtype, seed=9)}
        feeds = {info.name: feeds[info.name] for info in sessions[0].inputs}
        tolerance = 2e-3 if dtype == np.float16 else 1e-4
        assert_alike(sessions, feeds, tolerance, tolerance)
    assert kernels_of(sessions[0]) != kernels_of(sessions[1])


def test_an_unknown_switch_is_refused(monkeypatch):
    monkeypatch.setenv("WGONNX_DISABLE", "folding, fusoin")
    with pytest.raises(wgonnx.InputError, match="'fusoin', but its choices are folding, sizes"):
        wgonnx.Session(loop_of("r = Neg(row)"))
