"""Faults that random and damaged models have shown, each cut down to a plain case."""

import numpy as np
import pytest

import wgonnx
from support import check, parse, random

INVALID = {
    "text as the starts of a slice": (
        "g (float[4] x, string[1] s, int64[1] e) => (y) { y = Slice(x, s, e) }",
        {"x": random(4), "s": np.array(["a"], object), "e": np.array([2])},
        "only its first input can be text",
    ),
    "a list for one value, in an op that ONNX's own body defines": (
        "g (int32 n) => (y) { y = HannWindow <periodic = [1, 2]> (n) }",
        {"n": np.int32(4)},
        "'periodic' must be one value",
    ),
    "a number for a branch": (
        "g (bool c) => (y) { y = If <then_branch = 1, else_branch = 2> (c) }",
        {"c": np.array(True)},
        "must be a graph",
    ),
    "integers to sample": (
        "g (int64[1, 1, 1, 1] x, float[1, 2, 1, 1] at) => (y) { y = DeformConv(x, x, at) }",
        {"x": np.ones((1, 1, 1, 1), np.int64), "at": random(1, 2, 1, 1)},
        "takes floats, not int64",
    ),
}


@pytest.mark.parametrize(("graph", "feeds", "message"), INVALID.values(), ids=INVALID)
def test_an_invalid_model_is_refused(graph, feeds, message):
    with pytest.raises(wgonnx.ModelError, match=message):
        wgonnx.Session(parse(graph)).run(feeds)


def test_a_sum_over_empty_axes_that_are_not_neighbours(family):
    graph = "g (float[0, n, 2, 0, 5] x) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }"
    check(parse(graph, axes=[0, 1, 3]), {"x": random(0, 7, 2, 0, 5)})


def chain(step, count):
    """Nodes that lead from x0 to x<count>. In `step`, {0} is one number and {1} is the next."""
    return " ".join(step.format(number, number + 1) for number in range(count))


def test_a_long_row_of_shuffles_keeps_its_indices_short(family):
    shuffles = chain("t{0} = Transpose <perm = [2, 0, 1]> (x{0})  x{1} = Reshape(t{0}, shape)", 40)
    graph = f"""g (float[n, m, 7] x0) => (x40, y) {{
        shape = Shape(x0)  {shuffles}  y = ReduceSum(x40, last)
    }}"""
    check(parse(graph, last=[-1]), {"x0": random(3, 5, 7)}, {"x0": random(4, 2, 7)})


def test_indices_do_not_overflow_in_a_few_shuffles_of_a_wide_tensor():
    shuffles = chain("t{0} = Transpose(x{0})  x{1} = Reshape(t{0}, shape)", 4)
    model = parse(f"g (float[n, 3001] x0) => (x4) {{ shape = Shape(x0)  {shuffles} }}")
    check(model, {"x0": random(6, 3001)})


def test_attention_after_a_long_row_of_scalings():
    scalings = chain("t{0} = Transpose(x{0})  x{1} = Mul(t{0}, gain)", 600)
    graph = f"""g (float[4, 4] x0) => (y) {{
        {scalings}  scores = MatMul(x600, x0)  weights = Softmax(scores)  y = MatMul(weights, x0)
    }}"""
    check(parse(graph, gain=np.float32(-1)), {"x0": random(4, 4)})


def test_the_root_of_a_square_is_whole():
    graph = "g (float[n] x) => (y) { root = Sqrt(x)  y = Cast <to = 7> (root) }"
    squares = np.arange(1, 2000, dtype=np.float32) ** 2
    check(parse(graph), {"x": squares}, {"x": squares - 1})


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            "g (seq(float[2]) items, bool[2] x) => (y) { y = SequenceInsert(items, x) }",
            "must have one type",
        ),
        (
            """g (float[n, 4] x) => (y) {
                y = ai.onnx.ml.FeatureVectorizer <inputdimensions = [3, 9223372036854775807]> (x, x)
            }""",
            "past the limit",
        ),
    ],
)
def test_prepare_refuses_an_invalid_model(graph, message):
    with pytest.raises(wgonnx.ModelError, match=message):
        wgonnx.prepare(parse(graph))
