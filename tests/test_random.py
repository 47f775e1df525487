"""Random ops: their distributions, and when their numbers repeat."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import wgonnx
from support import Counting, check_node, one_node, parse, random

COUNT = 40_000
UNLIKELY_GAP = 2 / math.sqrt(COUNT)
"""A true sample's distribution function strays this far once in 1,500 seeds (Kolmogorov)."""


def draw(op, inputs=(), **options):
    model, feeds = one_node(op, inputs, **options)
    return list(wgonnx.Session(model).run(feeds).values())


def assert_uniform(values):
    assert abs(np.sort(values, None) - np.linspace(0, 1, values.size)).max() < UNLIKELY_GAP


def test_the_generator_is_threefry():
    """The published answer for a key and a counter of zero begins with the word 0x6b200159."""
    (y,) = draw("RandomUniform", shape=[1], seed=0.0)
    assert y[0] * 2**24 == 0x6B200159 >> 8


def test_uniform():
    (y,) = draw("RandomUniform", shape=[200, 200], low=-1.0, high=3.0, seed=1.0)
    assert (y.dtype, y.shape) == (np.float32, (200, 200))
    assert_uniform((y + 1) / 4)
    assert abs(np.corrcoef(y.flat[1:], y.flat[:-1])[0, 1]) < 2 * UNLIKELY_GAP


def test_normal():
    (y,) = draw("RandomNormal", shape=[COUNT], mean=5.0, scale=2.0, seed=2.0)
    assert_uniform(0.5 + 0.5 * np.vectorize(math.erf)((y - 5) / 2 / math.sqrt(2)))
    assert 3.5 < abs(y - 5).max() / 2 < 6


@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_shape_and_type_follow_the_input(op, shape):
    x = np.full(shape, 0.5, np.float16)
    (same,), (other,) = draw(op, [x]), draw(op, [x], dtype=TensorProto.FLOAT)
    assert (same.dtype, same.shape, other.dtype) == (np.float16, shape, np.float32)


def test_bernoulli():
    chances = np.float32([0, 0.1, 0.7, 1])
    (y,) = draw("Bernoulli", [np.tile(chances, (COUNT, 1))], seed=3.0)
    np.testing.assert_allclose(y.mean(0), chances, atol=UNLIKELY_GAP)
    assert (y[:, 0].max(), y[:, 3].min()) == (0, 1)


def test_multinomial():
    chances = np.array([[0.1, 0.2, 0, 0.7], [0, 0.5, 0.49, 0.01]])
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(chances) + [[100], [-100]])
    (y,) = draw("Multinomial", [logits], sample_size=COUNT, seed=4.0)
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    shares = np.array([np.bincount(row) for row in y]) / COUNT
    np.testing.assert_allclose(shares, chances, atol=UNLIKELY_GAP)
    assert not shares[chances == 0].any()


def test_dropout():
    x = random(COUNT)
    y, mask = draw("Dropout", [x, np.float32(0.2), np.array(True)], outputs=2, seed=5)
    assert abs(mask.mean() - 0.8) < UNLIKELY_GAP
    np.testing.assert_allclose(y, x * mask / 0.8, rtol=1e-6)
    check_node("Dropout", [x, np.float32(0.2), np.array(False)], outputs=2)
    check_node("Dropout", [x], opset=9, ratio=0.3)
    with pytest.raises(wgonnx.InputError, match="below 1"):
        draw("Dropout", [x, np.float32(1), np.array(True)])


PAIR = """f (float[n] x) => (seeded, first, second) {
    seeded = RandomNormalLike<seed = 7.0>(x)
    first = RandomNormalLike(x)
    second = RandomNormalLike(x)
}"""


def test_only_a_seed_repeats_and_only_in_a_new_session():
    model, lengths = parse(PAIR), (5, 5, 1, 900, 5)
    sessions = [wgonnx.Session(model), wgonnx.Session(model)]
    runs = [[session.run({"x": random(n)}) for n in lengths] for session in sessions]
    for one, other in zip(*runs, strict=True):
        np.testing.assert_array_equal(one["seeded"], other.pop("seeded"))
    starts = [y[:2].tobytes() for session in runs for run in session for y in run.values()]
    assert len(set(starts)) == len(starts)


def test_a_repeated_run_builds_nothing_and_waits_once():
    session = wgonnx.Session(parse(PAIR))
    for _ in range(3):
        session.run({"x": random(6)})
    with Counting() as made:
        session.run({"x": random(6)})
    assert (made["pipelines"], made["buffers"], made["bind groups"], made["readbacks"]) == (
        0,
        0,
        0,
        1,
    )


def test_each_trip_of_a_loop_draws_anew():
    model = parse(
        """f (int64 trips) => (y) {
            y = Loop(trips, "") <body = trip (int64 i, bool going) => (bool still, float[4] r) {
                still = Identity(going)
                r = RandomUniform<shape = [4], seed = 1.0>()
            }>
        }"""
    )
    session = wgonnx.Session(model)
    with Counting() as made:
        rows = np.concatenate([session.run({"trips": np.array(20)})["y"] for _ in range(2)])
    assert len(np.unique(rows)) == 2 * 20 * 4
    assert made["readbacks"] == 2
