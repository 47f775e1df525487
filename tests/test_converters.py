"""The operators of com.microsoft that converters from other frameworks write."""

import numpy as np
import pytest

import wgonnx
from contrib_support import MICROSOFT, check_op, check_refused, formula
from support import one_node, random


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("features", [3, 50])
def test_distances(metric, features):
    check_op("CDist", [random(6, features), random(9, features)], varies={0: 0}, metric=metric)


def test_near_points_far_from_the_origin_keep_their_distance():
    points = random(5, 2) + 5000
    exact = formula(lambda a, b: [np.linalg.norm(a[:, None] - b, axis=2)])
    check_op("CDist", [points, points], oracle=exact, metric="euclidean")


@pytest.mark.parametrize("shape", [(4, 3, 3), (4, 2, 1, 1), (3, 20, 20)])
def test_inverse(shape):
    """The large entries lie off the diagonal, so rows must be swapped."""
    matrices = random(*shape) + np.roll(np.eye(shape[-1], dtype=np.float32), 1, 0) * 20
    check_op("Inverse", [matrices], varies={0: 0})


@pytest.mark.parametrize(
    ("op", "shapes"),
    [("Inverse", [(3, 4, 4)]), ("CDist", [(3, 4), (5, 4)]), ("CDist", [(3, 40), (5, 40)])],
)
def test_float64_keeps_its_digits(op, shapes):
    inputs = [random(*shape, dtype=np.float64) for shape in shapes]
    check_op(op, inputs, rtol=1e-11, atol=1e-12)


def test_inverse_of_one_matrix_of_halves():
    check_op("Inverse", [np.float16([[0, 3], [7, 1]])], rtol=1e-3)


def test_a_singular_matrix_has_no_finite_inverse_and_spoils_no_other():
    model, feeds = one_node("Inverse", [np.float32([[[1, 2], [2, 4]], np.eye(2)])], **MICROSOFT)
    singular, regular = wgonnx.Session(model).run(feeds)["y0"]
    assert not np.isfinite(singular).all()
    np.testing.assert_array_equal(regular, np.eye(2))


BOXES = np.float32(
    [
        [0.1, 0.2, 0.7, 0.9],
        [0, 0, 1, 1],
        [0.9, 1, 0.2, 0.3],
        [-0.3, 0.4, 0.6, 1.4],
        [0.5, 0.5, 0.5, 0.5],
        [np.nan, 0, np.nan, 1],
    ]
)
CROPPED = [random(2, 5, 8, 9), BOXES, ints(1, 0, 1, 1, 0, 0)]


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(3, 7), (1, 4)])
def test_crop_and_resize(mode, size):
    options = {"mode": mode, "extrapolation_value": -7.0, "varies": {1: 0, 2: 0}}
    check_op("CropAndResize", [*CROPPED, ints(*size)], constants=[3], **options)


def test_crops_of_a_fed_size():
    check_op("CropAndResize", [*CROPPED, ints(2, 5)])


@pytest.mark.parametrize(
    "keys",
    [
        np.array([["", "a"], ["ab", "né"], ["four", "日本語 and more"], ["cd", "a\0"]], object),
        ints(0, -1, 2**31 - 1, 77),
        np.array([0, 2**32 - 1, 5], np.uint32),
        np.array([0, -1, 2**40 + 3, -(2**63)]),
        np.float32([0, -0.0, 1.5, 1e30]),
        np.array([0.1, -0.0, 1e300]),
    ],
    ids=lambda keys: keys.dtype.name,
)
@pytest.mark.parametrize("options", [{}, {"positive": 0, "seed": 2**32 - 5}])
def test_murmur_hash(keys, options):
    check_op("MurmurHash3", [keys], varies={0: 0}, **options)


SCENE = [random(3, 2, 5, 6), random(3, 4, 4, 2, low=-1.3, high=1.3)]
SHORTS = [random(*shape, dtype=np.int16, low=-999, high=999) for shape in ((4, 5), (5, 3))]


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("GridSample", SCENE, {"varies": {0: 0, 1: 0}}),
        ("GridSample", SCENE, {"mode": "bicubic", "padding_mode": "border", "align_corners": 1}),
        ("Trilu", [random(3, 4, 5)], {"varies": {0: 1}}),
        ("Trilu", [random(4, 5), np.array(-1)], {"upper": 0}),
        ("GatherND", [random(3, 4, 2), ints([2, 1], [0, 3], [1, 1])], {"varies": {1: 0}}),
        ("Range", [np.array(2), np.array(7)], {}),
        ("Pad", [random(3, 4), np.array([0, 2, 1, 0]), np.float32([5])], {"constants": [1]}),
        ("ExpandDims", [random(3, 4), np.int32(-1)], {"constants": [1], "varies": {0: 0}}),
        ("Unique", [np.float32([2, 1, 1, 3, 2])], {"outputs": 3}),
        ("UnfoldTensor", [random(2, 9, 3)], {"dim": 1, "size": 3, "step": 2, "varies": {0: 1}}),
        ("MatMulInteger16", SHORTS, {"varies": {0: 0}}),
        (
            "ConvTransposeWithDynamicPads",
            [random(1, 2, 3, 3), random(2, 3, 3, 3), np.array([1, 0, 0, 1]), random(3)],
            {"strides": [2, 2]},
        ),
    ],
)
def test_forerunners_of_standard_ops(op, inputs, options):
    check_op(op, inputs, **options)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "fault"),
    [
        ("CDist", [random(2, 3), random(2, 4)], {}, "A has 3 features, and B 4"),
        ("CDist", [random(3), random(2, 3)], {}, "A must have 2 axes"),
        ("CDist", [random(2, 3)] * 2, {"metric": "cosine"}, "euclidean or sqeuclidean"),
        ("Inverse", [random(2, 3)], {}, "not square"),
        ("Inverse", [ints([1])], {}, "takes floats"),
        ("CropAndResize", [*CROPPED, ints(2, 2)], {"mode": "cubic"}, "bilinear or nearest"),
        ("CropAndResize", [*CROPPED, ints(2)], {}, "a height and a width"),
        ("CropAndResize", [*CROPPED, ints(0, 2)], {"constants": [3]}, "cannot crop to the size"),
        ("CropAndResize", [*CROPPED[:2], ints(0), ints(2, 2)], {}, "batch_indices must have"),
        ("MurmurHash3", [np.int8([1])], {}, "numbers of 32 or 64 bits"),
        ("UnfoldTensor", [random(4)], {"size": 5}, "does not fit"),
        ("UnfoldTensor", [random(4)], {"size": 2, "step": 0}, "must be positive"),
        ("MatMulInteger16", [random(2, 2)] * 2, {}, "16-bit integers"),
    ],
)
def test_faults(op, inputs, attributes, fault):
    check_refused(op, inputs, fault, **attributes)


def test_a_box_in_an_image_that_is_not_there():
    inputs = [*CROPPED[:2], ints(0, 0, 2, 0, 0, 0), ints(2, 5)]
    check_refused("CropAndResize", inputs, "not in the batch", wgonnx.InputError)
