"""ConvTranspose and Col2Im against other runtimes."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, parse, random, reference_oracle

TRANSPOSED = [
    ((1, 8, 9), (8, 4, 16), {"strides": [8], "pads": [4, 4]}),
    ((2, 6, 7), (6, 1, 3), {"strides": [2], "pads": [1, 1], "output_padding": [1], "group": 6}),
    ((1, 3, 9), (3, 2, 2), {"strides": [3], "pads": [7, 5], "output_padding": [2]}),
    ((1, 3, 5), (3, 5, 3), {"dilations": [2], "pads": [1, 0]}),
    ((2, 4, 4, 5), (4, 3, 3, 2), {"strides": [2, 3], "dilations": [3, 2], "group": 2}),
    ((1, 5, 4, 3), (5, 4, 2, 2), {"strides": [2, 2]}),
    ((1, 2, 4, 3), (2, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
    ((1, 2, 4, 3), (2, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 4, 3), (2, 3, 3, 4), {"strides": [2, 3], "output_shape": [6, 11]}),
    ((1, 2, 3, 2, 3), (2, 2, 2, 3, 3), {"strides": [2, 1, 2], "pads": [0, 1, 1, 1, 0, 1]}),
]


@pytest.mark.parametrize(("x", "w", "options"), TRANSPOSED)
def test_conv_transpose(x, w, options, family):
    bias = random(w[1] * options.get("group", 1))
    constants = [1, 2] if family == "gpu" else []
    check_node("ConvTranspose", [random(*x), random(*w), bias], constants=constants, **options)


def test_a_new_length_needs_no_new_pipeline():
    model = parse(
        "g (float[1, 8, n] x) => (y) { y = ConvTranspose<strides=[4], pads=[2, 2]>(x, w, b) }",
        w=random(8, 4, 8),
        b=random(4),
    )
    session = check(model, *({"x": random(1, 8, n)} for n in (21, 1, 30)))
    with Counting() as made:
        session.run({"x": random(1, 8, 25)})
    assert (made["pipelines"], made["dispatches"]) == (0, 3)  # A transpose on either side.


def test_pads_may_not_crop_everything():
    model, feeds = one_node("ConvTranspose", [random(1, 1, 2), random(1, 1, 2)], pads=[2, 2])
    with pytest.raises(wgonnx.ModelError, match="would get the size -1"):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize(
    ("image", "block", "blocks", "options"),
    [
        ([8, 12], [4, 4], 6, {"strides": [4, 4]}),
        ([7, 6], [2, 3], 20, {"strides": [2, 1], "pads": [1, 2, 0, 1], "dilations": [1, 2]}),
        ([11], [2], 3, {"strides": [3], "dilations": [2]}),
        ([3, 4, 3], [2, 2, 1], 18, {}),
    ],
)
def test_col2im(image, block, blocks, options):
    columns = random(2, 3 * int(np.prod(block)), blocks)
    check_node(
        "Col2Im", [columns, np.array(image), np.array(block)], oracle=reference_oracle, **options
    )


def test_col2im_sums_all_64_bits():
    columns = random(1, 4, 4, dtype=np.int64, high=1 << 50)
    check_node("Col2Im", [columns, np.array([3, 3]), np.array([2, 2])], oracle=reference_oracle)
