"""Conv in all its forms, on every kernel that can serve it."""

import numpy as np
import pytest

import wgonnx
from support import Counting, assert_same, check, check_node, one_node, ort_oracle, parse, random

FORMS = [
    ((2, 3, 9, 11), (5, 3, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((1, 8, 9, 11), (33, 8, 1, 1), {"strides": [2, 2]}),
    ((1, 4, 9, 11), (6, 4, 3, 2), {"dilations": [2, 3], "pads": [0, 2, 1, 0], "strides": [1, 2]}),
    ((2, 6, 7, 7), (9, 2, 3, 3), {"group": 3, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ((2, 5, 7, 6), (10, 1, 3, 3), {"group": 5, "auto_pad": "SAME_UPPER"}),
    ((2, 5, 23), (7, 5, 4), {"pads": [3, 0], "dilations": [2]}),
    ((1, 4, 90), (4, 1, 41), {"group": 4, "auto_pad": "VALID"}),
    ((1, 2, 5, 6, 7), (3, 2, 2, 3, 3), {"pads": [1, 0, 1, 0, 1, 1]}),
    ((1, 4, 5, 6, 7), (4, 1, 2, 3, 3), {"group": 4, "pads": [1, 0, 1, 0, 1, 1]}),
    ((0, 3, 5, 5), (4, 3, 3, 3), {}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), FORMS)
def test_forms(family, x, w, attributes):
    inputs = [random(*x), random(*w), random(w[0])]
    constants = [1, 2] if family == "gpu" else []
    check_node("Conv", inputs, constants=constants, atol=1e-4, **attributes)


@pytest.mark.parametrize("attributes", [{"strides": [2, 2]}, {"dilations": [2, 2]}])
def test_every_depthwise_variant(each_variant, attributes):
    inputs = [random(2, 7, 11, 13), random(7, 1, 3, 5)]
    for _ in each_variant("depthwise"):
        check_node("Conv", inputs, constants=[1], group=7, pads=[1, 2, 1, 2], **attributes)


def test_every_3x3_variant(each_variant):
    inputs = [random(2, 5, 9, 7), random(7, 5, 3, 3), random(7)]
    for _ in each_variant("conv3x3"):
        check_node("Conv", inputs, constants=[1, 2], pads=[1, 0, 1, 1], atol=2e-4)


def test_new_image_sizes_need_no_new_pipeline(family):
    model = parse(
        """g (float[n, 4, h, w] x) => (y) {
            a = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, full)
            y = Conv<pads=[1, 1, 1, 1], group=8>(a, depthwise)
        }""",
        full=random(8, 4, 3, 3),
        depthwise=random(8, 1, 3, 3),
    )
    session = check(model, {"x": random(2, 4, 9, 12)}, atol=1e-4)
    with Counting() as made:
        for shape in [(3, 4, 16, 7), (2, 4, 5, 31)]:
            feeds = {"x": random(*shape)}
            assert_same(session.run(feeds)["y"], ort_oracle(model).run(None, feeds)[0], atol=1e-4)
    assert made["pipelines"] == 0


@pytest.mark.parametrize("fill", [0.0, 1.5])
def test_explicit_padding(fill):
    model = parse(
        "g (float[1, 4, 6, 6] x) => (y) { p = Pad(x, pads, fill) y = Conv<strides=[2, 2]>(p, w) }",
        pads=[0, 0, 0, 1, 0, 0, 1, 2],
        fill=np.float32(fill),
        w=random(4, 4, 3, 3),
    )
    check(model, {"x": random(1, 4, 6, 6)}, atol=1e-4)


def test_wrong_channels_are_named():
    model, feeds = one_node("Conv", [random(1, 3, 5, 5), random(4, 2, 3, 3)])
    with pytest.raises(wgonnx.ModelError, match="has 3 channels, not 2"):
        wgonnx.Session(model).run(feeds)


def test_a_body_that_onnx_builds_only_for_known_sizes():
    model = parse("""g (float[b, c, n] x, float[c, ?, k] w) => (y, state) {
        y, state = CausalConvWithState(x, w)
    }""")
    model.opset_import[0].version = 27
    session = wgonnx.Session(model)
    for channels, taps in [(3, 2), (2, 4)]:
        x, w = random(2, channels, 5), random(channels, 1, taps)
        padded = np.pad(x, [(0, 0), (0, 0), (taps - 1, 0)])
        want = sum(w[..., tap] * padded[..., tap : tap + 5] for tap in range(taps))
        assert_same(session.run({"x": x, "w": w})["y"], want)


def test_windows_on_every_variant_of_the_product(each_variant):
    inputs = [random(2, 12, 9, 7), random(37, 12, 3, 2)]
    for _ in each_variant("gemm"):
        check_node("Conv", inputs, constants=[1], pads=[1, 0, 2, 1], strides=[2, 1], atol=1e-4)


@pytest.mark.parametrize("taps", [31, 16, 200])
def test_a_long_depthwise_window(taps):
    inputs = [random(2, 6, 450), random(6, 1, taps)]
    options = {"group": 6, "pads": [taps // 2, 1], "strides": [3], "dilations": [2]}
    check_node("Conv", inputs, constants=[1], atol=1e-4, **options)
