"""Old files: operators that have left the standard, and imports that tools forgot."""

import numpy as np
import pytest

from contrib_support import check_op, check_refused, formula
from support import check, parse, random

OLD = {"domain": "", "opset": 7}
IMAGES = random(4, 3, 7, 8)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 0.8, "beta": -1.5}),
        ("Affine", {}),
        ("Scale", {"scale": 0.3}),
        ("ScaledTanh", {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", {"alpha": 0.6, "beta": 60.0}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [3, 1, 0, 0], "scale": [2, 5]}),
        ("MeanVarianceNormalization", {}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
        ("MeanVarianceNormalization", {"across_channels": 1, "normalize_variance": 0}),
    ],
)
def test_on_images(op, attributes):
    check_op(op, [IMAGES], varies={0: 0}, **OLD, **attributes)


def test_an_image_scaler_needs_no_bias():
    check_op("ImageScaler", [IMAGES], oracle=formula(lambda x: [x / 2]), scale=0.5, **OLD)


def test_dynamic_slice():
    ranges = [np.array(values) for values in ([1, -3], [99, -1], [0, 3])]
    check_op("DynamicSlice", [IMAGES, *ranges], constants=[1, 2, 3], varies={0: 0}, **OLD)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "fault"),
    [
        ("ScaledTanh", IMAGES, {"alpha": 1.0}, "lacks the attribute 'beta'"),
        ("Affine", np.arange(3), {}, "takes floats"),
        ("ImageScaler", IMAGES, {"bias": [1.0, 2.0]}, "not one value per channel"),
        ("ImageScaler", IMAGES[0], {}, "must have 4 axes"),
        ("Crop", IMAGES, {"border": [1, 1]}, "left, top, right and bottom"),
        ("Crop", IMAGES, {"border": [0, -1, 0, 0]}, "must not be negative"),
        ("Crop", IMAGES, {"border": [0, 4, 0, 4]}, "cannot crop 4 and 4 from 7"),
        ("Crop", IMAGES, {"border": [2, 0, 0, 0], "scale": [7, 7]}, "do not fit in 8"),
    ],
)
def test_faults(op, x, attributes, fault):
    check_refused(op, [x], fault, **OLD, **attributes)


def test_a_file_that_never_imports_the_ml_domain():
    model = parse("""g (string[n] x) => (y) {
        y = ai.onnx.ml.LabelEncoder <keys_strings = ["a", "b"], values_int64s = [5, 7]> (x)
    }""")
    del model.opset_import[1:]
    check(model, {"x": np.array(["b", "c", "a"], object)})
