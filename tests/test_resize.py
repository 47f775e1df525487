"""Resize and Upsample against ONNX Runtime, or ONNX's reference where the two differ."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, parse, random, reference_oracle

TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_transformations(mode, transformation):
    inputs = [random(2, 3, 7, 9), None, floats(1, 1, 2.5, 0.625)]
    check_node("Resize", inputs, mode=mode, coordinate_transformation_mode=transformation)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric"])
def test_roundings(rounding, transformation):
    inputs = [random(3, 4, 6, dtype=np.int32, high=99), None, floats(4, 2, 0.5)]
    options = {"nearest_mode": rounding, "coordinate_transformation_mode": transformation}
    check_node("Resize", inputs, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "keep_aspect_ratio_policy": "not_larger"},
        {"mode": "nearest", "keep_aspect_ratio_policy": "not_smaller"},
    ],
)
def test_options(options):
    inputs = [random(2, 23, 5), None, None, np.array([8, 6])]
    check_node("Resize", inputs, axes=[-1, 1], oracle=reference_oracle, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop(mode):
    roi = floats(0, 0, -0.25, 0.9, 1, 1, 0.8, 0.15)
    check_node(
        "Resize",
        [random(1, 2, 7, 8), roi, None, np.array([1, 2, 6, 5])],
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    )


def test_integers_round_and_saturate():
    x = np.array([[0, 255, 255, 0, 3, 250]], np.uint8)
    check_node("Resize", [x, None, floats(1, 2)], mode="cubic", oracle=reference_oracle)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_forms(mode):
    x = random(1, 2, 5, 7)
    check_node("Upsample", [x], opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    check_node("Upsample", [x, floats(1, 1, 3, 2)], opset=9, mode=mode)
    check_node("Resize", [x, floats(1, 1, 0.625, 1.5)], opset=10, mode=mode)


def test_nearest_is_exact_on_a_long_axis():
    x = np.arange(70_001, dtype=np.int32)
    model, feeds = one_node(
        "Resize",
        [x, None, None, np.array([100_003])],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    (y,) = wgonnx.Session(model).run(feeds).values()
    np.testing.assert_array_equal(y, np.arange(100_003) * 70_001 // 100_003)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_new_sizes_need_no_new_pipeline(mode):
    model = parse(
        f"""g (float[1, 4, h, w] x) => (y) {{
            c = Conv(x, k)
            y = Resize<mode="{mode}">(c, , scales)
        }}""",
        k=random(8, 4, 1, 1),
        scales=floats(1, 1, 1.25, 2),
    )
    session = check(model, {"x": random(1, 4, 12, 9)}, {"x": random(1, 4, 7, 14)})
    with Counting() as made:
        session.run({"x": random(1, 4, 10, 11)})
    assert made["pipelines"] == 0


def test_doubling_is_a_view():
    model = parse(
        """g (float[1, 4, h, w] x) => (y) {
            shape = Shape(x)
            doubled = Mul(shape, factors)
            large = Resize(x, , , doubled)
            y = Neg(large)
        }""",
        factors=np.array([1, 1, 2, 2]),
    )
    session = check(model, {"x": random(1, 4, 5, 6)})
    with Counting() as made:
        session.run({"x": random(1, 4, 3, 4)})
    assert made["dispatches"] == 1


@pytest.mark.parametrize(
    ("scales", "options", "fault"),
    [
        ((1, 0), {}, "must be positive"),
        ((2,), {}, "1 scales or sizes for 2 axes"),
        ((1, 2), {"mode": "area"}, "unknown mode 'area'"),
        ((1, 2), {"coordinate_transformation_mode": "corner"}, "'corner'"),
    ],
)
def test_refusals(scales, options, fault):
    model, feeds = one_node("Resize", [random(2, 3), None, floats(*scales)], **options)
    with pytest.raises(wgonnx.ModelError, match=fault):
        wgonnx.Session(model).run(feeds)
