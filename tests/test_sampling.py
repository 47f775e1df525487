"""Grids, boxes and deformable convolutions against other runtimes."""

import numpy as np
import pytest

import wgonnx
from support import check, check_node, one_node, parse, random, reference_oracle

BOXES = np.array(
    [
        [0, 0, 9, 7],
        [1.3, 2.2, 5.9, 4.1],
        [-4.1, -3, 3, 2],
        [6, 5, 40, 30],
        [3, 3, 3, 3],
        [0, 1, 6, 7],
    ],
    np.float32,
)
IMAGES = np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, align_corners):
    inputs = [random(2, 5, 4, 6), random(2, 7, 3, 2, low=-3, high=3)]
    check_node("GridSample", inputs, mode=mode, padding_mode=padding, align_corners=align_corners)


@pytest.mark.parametrize(("extent", "mode"), [((6,), "cubic"), ((3, 4, 5), "linear")])
def test_grid_sample_in_other_ranks(extent, mode):
    grid = random(2, *[3] * len(extent), len(extent), low=-1.2, high=1.2)
    check_node("GridSample", [random(2, 2, *extent), grid], mode=mode, oracle=reference_oracle)


@pytest.mark.parametrize("align_corners", [0, 1])
def test_a_spatial_transformer_of_varying_size(align_corners):
    model = parse(f"""g (float[n, 3, h, w] x, float[n, 2, 3] theta) => (y) {{
        size = Shape(x)
        grid = AffineGrid<align_corners={align_corners}>(theta, size)
        y = GridSample<align_corners={align_corners}>(x, grid)
    }}""")
    sizes = [(2, 5, 6), (3, 8, 4)]
    check(model, *({"x": random(n, 3, h, w), "theta": random(n, 2, 3)} for n, h, w in sizes))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset, sampling_ratio, mode):
    check_node(
        "RoiAlign",
        [random(2, 6, 8, 10), BOXES, IMAGES],
        opset=opset,
        mode=mode,
        output_height=2,
        output_width=3,
        sampling_ratio=sampling_ratio,
    )


def test_roi_align_with_any_number_of_boxes():
    model = parse("""g (float[2, 4, h, w] x, float[n, 4] boxes, int64[n] images) => (y) {
        y = RoiAlign<spatial_scale=50.0>(x, boxes, images)
    }""")
    feeds = [
        {"x": random(2, 4, size, size), "boxes": BOXES[:n], "images": IMAGES[:n]}
        for size, n in [(9, 3), (300, 2), (9, 0)]
    ]
    check(model, *feeds)


@pytest.mark.parametrize("op", ["RoiAlign", "MaxRoiPool"])
def test_one_bin_of_a_vast_box_covers_a_large_image(op):
    x = np.linspace(0, 1000, 300 * 300, dtype=np.float32).reshape(1, 1, 300, 300)
    box = np.float32([[0, 0, 2450, 2450]])
    if op == "RoiAlign":
        check_node(op, [x, box, np.int64([0])], output_height=7, output_width=7, rtol=1e-3)
    else:
        check_node(op, [x, np.insert(box, 0, 0, axis=1)], pooled_shape=[7, 7])


def test_a_box_must_name_an_image():
    model, feeds = one_node("RoiAlign", [random(1, 1, 8, 10), BOXES, IMAGES])
    with pytest.raises(wgonnx.InputError, match="not in the batch"):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_max_roi_pool(scale):
    rois = np.column_stack([IMAGES, BOXES]).astype(np.float32)
    check_node("MaxRoiPool", [random(2, 5, 8, 10), rois], pooled_shape=[2, 4], spatial_scale=scale)


@pytest.mark.parametrize("bins", [3, 7])
def test_max_roi_pool_where_bins_end_exactly_on_pixels(bins):
    """A quotient that is one bit too great would let in a further row and column."""
    rois = np.float32([[0, 0, 0, side - 1, side - 1] for side in range(bins, 60, bins)])
    check_node("MaxRoiPool", [random(1, 2, 64, 64), rois], pooled_shape=[bins, bins])


@pytest.mark.parametrize(("group", "offset_group", "masked"), [(1, 1, False), (2, 3, True)])
def test_deform_conv(group, offset_group, masked):
    places, taps = (4, 5), 6
    check_node(
        "DeformConv",
        [
            random(2, 6, 7, 8),
            random(4, 6 // group, 3, 2),
            random(2, offset_group * taps * 2, *places),
            random(4),
            random(2, offset_group * taps, *places) if masked else None,
        ],
        constants=[1, 3],
        group=group,
        offset_group=offset_group,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
        dilations=[1, 3],
    )
