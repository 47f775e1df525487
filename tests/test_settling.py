"""A session that sees ever new sizes soon stops tracing, or says why it cannot."""

import warnings

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, ort_oracle, parse, random
from wgonnx.runtime import program

NUMBERS = {f"n{n}": np.array([n]) for n in (0, 1, 2, 3, 4, 8, 20, 24, 28, 32)}
CONSTANTS = {**NUMBERS, "last": np.array([2, 3]), "twice": np.array([1, 1, 2, 2], np.float32)}
SIDES = "sides = Shape<start = 2>(x)"
UP = "small = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x)  up = Resize(small, , twice)"
ROUNDED_UP = UP.replace("strides", "ceil_mode = 1, strides")
HALVED = "skip = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)"
GAP = "a = Shape<start = 2>(skip)  b = Shape<start = 2>(up)  gap = Sub(a, b)"
CENTRED = "ahead = Div(gap, n2)  behind = Sub(gap, ahead)  pads = Concat<axis = 0>(ahead, behind)"
TO_EIGHTS = f"{SIDES}  odd = Mod(sides, n8)  short = Sub(n8, odd)  gap = Mod(short, n8)"
OFF_BY_THREE = f"{SIDES}  odd = Mod(sides, n8)  gap = Sub(odd, n3)"

WAVERING = {
    "centred pad": f"{UP} {HALVED} {GAP} {CENTRED} p = Pad(up, pads, , last)  y = Add(p, skip)",
    "pad that crops": f"{ROUNDED_UP} {HALVED} {GAP} {CENTRED} y = Pad(up, pads, , last)",
    "pad of either sign": f"{OFF_BY_THREE} {CENTRED} y = Pad(x, pads, , last)",
    "edge pad of either sign": f'{OFF_BY_THREE} {CENTRED} y = Pad<mode = "edge">(x, pads, , last)',
    "centred crop": f"""{UP} {HALVED} {GAP} first = Div(gap, n2)  end = Add(first, b)
        cut = Slice(skip, first, end, last)  y = Concat<axis = 1>(cut, up)""",
    "crop to the lesser": f"""{UP} {HALVED} {GAP} end = Min(a, b)  first = Sub(a, a)
        y = Slice(skip, first, end, last)""",
    "mirrored to a multiple": f"""{TO_EIGHTS} {CENTRED} p = Pad<mode = "reflect">(x, pads, , last)
        end = Add(ahead, sides)  e = Neg(p)  y = Slice(e, ahead, end, last)""",
    "zeros joined on": f"""{TO_EIGHTS} rows = Gather(gap, n0)  width = Gather(sides, n1)
        shape = Concat<axis = 0>(n1, n1, rows, width)  zeros = ConstantOfShape(shape)
        y = Concat<axis = 2>(x, zeros)""",
    "same padding": """
        a = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [3, 3]>(x)
        y = MaxPool<auto_pad = "SAME_LOWER", kernel_shape = [2, 2], strides = [2, 2]>(a)""",
    "same padding, wide strides": 'y = Conv<auto_pad = "SAME_UPPER", strides = [4, 4]>(x, k)',
    "ceil mode": """
        a = MaxPool<ceil_mode = 1, kernel_shape = [2, 2], pads = [1, 1, 1, 1], strides = [2, 2]>(x)
        y = AveragePool<ceil_mode = 1, kernel_shape = [3, 3], strides = [2, 2]>(a)""",
    "centre crop or pad": f"""{OFF_BY_THREE} wanted = Add(sides, gap)
        y = CenterCropPad<axes = [2, 3]>(x, wanted)""",
    "through floats": f"""{OFF_BY_THREE} f = Cast<to = 1>(gap)  two = Cast<to = 1>(n2)
        h = Div(f, two)  ahead = Cast<to = 7>(h)  pads = Concat<axis = 0>(ahead, gap)
        y = Pad(x, pads, , last)""",
}


def picture_model(body):
    return parse(f"g (float[1, 1, h, w] x) => (y) {{ {body} }}", k=random(2, 1, 2, 2), **CONSTANTS)


def traces_of(model, runs):
    """For each run on a picture of a random size, whether it was traced."""
    session, oracle, traced = wgonnx.Session(model), ort_oracle(model), []
    for height, width in np.random.default_rng(0).integers(17, 36, (runs, 2)).tolist():
        before, feeds = session._program._traces.total(), {"x": random(1, 1, height, width)}
        assert_same(list(session.run(feeds).values()), oracle.run(None, feeds))
        traced.append(session._program._traces.total() > before)
    return traced


@pytest.mark.parametrize("body", WAVERING.values(), ids=WAVERING)
def test_sizes_that_follow_a_parity_take_one_plan(body):
    assert sum(traces_of(picture_model(body), 24)) == 1


def test_many_thresholds_settle_too():
    cuts = " ".join(f"c{n} = Min(sides, n{n})" for n in (20, 24, 28, 32))
    model = picture_model(f"""{SIDES} {cuts} first = Sub(c24, c20)  end = Max(c28, c32)
        y = Slice(x, first, end, last)""")
    assert sum(traces_of(model, 60)) == program.PLANS_BEFORE_WARINESS + 1


def test_a_session_that_keeps_tracing_names_the_node_once():
    model = parse("g (float[n] x) => (y) { [unbind] y = SplitToSequence<keepdims = 0>(x) }")
    session = wgonnx.Session(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(2, program.TRACES_BEFORE_WARNING + 5):
            assert len(session.run({"x": random(count)})["y"]) == count
    assert ["node 'unbind' depends on sizes" in str(warning.message) for warning in caught] == [
        True
    ]


@pytest.mark.parametrize("batches", [(1, 2, 3, 4), (3, 2, 1, 4)])
def test_small_batches_share_their_pipelines(family, batches):
    model = parse(
        "g (float[n, 64] x) => (y) { y = MatMul(x, w) }", w=random(64, 60 + 4 * batches[0])
    )
    session, made = wgonnx.Session(model), {}
    for batch in batches:
        with Counting() as made[batch]:
            session.run({"x": random(batch, 64)})
    assert sum(made[batch]["pipelines"] for batch in (2, 3, 4)) <= 1
    assert made[1]["pipelines"] <= 1


def test_a_batch_of_one_needs_new_pipelines_only_for_other_kernels():
    text = "g (float[n, 40, 64] x) => (y) { s = Softmax(x)  y = Tanh(s) }"
    session = wgonnx.Session(parse(text))
    session.run({"x": random(3, 40, 64)})
    with Counting() as made:
        session.run({"x": random(1, 40, 64)})
    assert (len(session._program.executables), made["pipelines"]) == (2, 0)
