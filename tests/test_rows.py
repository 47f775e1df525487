"""Softmax and the normalisations."""

import numpy as np
import pytest

import wgonnx
from support import assert_same, check, check_node, one_node, parse, random, reference_oracle


@pytest.mark.parametrize("shape", [(3, 1), (67, 37), (9, 260)])
def test_every_variant(each_variant, shape):
    model = parse(
        """g (float[r, c] x) => (a, b, c, d) {
            a = Softmax(x) b = LogSoftmax(x)
            c = LayerNormalization(x, scale, scale) d = RMSNormalization(x, scale)
        }""".replace("r, c]", f"r, {shape[1]}]"),
        opset=23,
        scale=random(shape[1]),
    )
    for _ in each_variant("rows"):
        check(model, {"x": random(*shape)})


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (13, 1), (13, 0)])
def test_softmax_axes(family, op, opset, axis):
    check_node(op, [random(3, 5, 4)], opset=opset, axis=axis)


def test_softmax_of_masks_and_large_scores(family):
    lowest = np.finfo(np.float32).min
    x = np.array([[0, -np.inf, 1], [lowest] * 3, [9e3, 9e3, -9e3], [-np.inf] * 3], np.float32)
    check_node("Softmax", [x])


def test_rows_too_wide_for_a_workgroup(family):
    x = random(2, 140_001)
    check_node("Softmax", [x], atol=1e-9, rtol=1e-3)
    check_node("InstanceNormalization", [x[None], random(2), random(2)], atol=1e-4)


def test_layer_norm_of_a_large_mean(family):
    x = (random(4, 96) + 30_000).astype(np.float32)
    model, feeds = one_node("LayerNormalization", [x, np.ones(96, np.float32)])
    exact = (x - x.mean(1, np.float64, keepdims=True)) / x.std(1, np.float64, keepdims=True)
    assert_same(wgonnx.Session(model).run(feeds)["y0"], exact.astype(np.float32), atol=2e-3)


def test_float16_statistics_do_not_overflow():
    x = random(3, 64, dtype=np.float16, low=-900, high=900)
    check_node("LayerNormalization", [x, random(64, dtype=np.float16)], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("LayerNormalization", [(2, 3, 5), (3, 5), (3, 5)], {"axis": 1, "outputs": 3}),
        ("InstanceNormalization", [(2, 3, 5, 4), (3,), (3,)], {}),
        ("GroupNormalization", [(2, 6, 5), (6,), (6,)], {"num_groups": 2}),
        ("LpNormalization", [(4, 5)], {"p": 1, "axis": 0}),
        ("MeanVarianceNormalization", [(2, 3, 4, 5)], {}),
    ],
)
def test_normalisations(op, shapes, options):
    check_node(op, [random(*shape, seed=n) for n, shape in enumerate(shapes)], **options)


@pytest.mark.parametrize("training", [0, 1])
def test_batch_norm(training):
    inputs = [random(4, 3, 5), *(random(3, low=0.5, seed=n) for n in range(4))]
    options = {"training_mode": training, "outputs": 1 + 2 * training}
    check_node("BatchNormalization", inputs, oracle=reference_oracle, **options)
