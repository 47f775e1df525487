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
}


@pytest.mark.parametrize(("graph", "feeds", "message"), INVALID.values(), ids=INVALID)
def test_an_invalid_model_is_refused(graph, feeds, message):
    with pytest.raises(wgonnx.ModelError, match=message):
        wgonnx.Session(parse(graph)).run(feeds)


def test_a_sum_over_empty_axes_that_are_not_neighbours(family):
    graph = "g (float[0, n, 2, 0, 5] x) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }"
    check(parse(graph, axes=[0, 1, 3]), {"x": random(0, 7, 2, 0, 5)})
