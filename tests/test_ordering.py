"""ArgMax, TopK and Unique, and the ops whose result has a size that depends on data."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, parse, random, reference_oracle
from wgonnx.errors import InputError, ModelError

WORDS = np.array(["pear", "fig", "", "pear", "date"], object)


def tied(*shape, dtype=np.float32):
    """Few distinct values, which for int64 differ in either word."""
    values = random(*shape, dtype=np.int64, low=-4, high=4)
    return values // 2 * 2**33 + values % 2 if dtype == np.int64 else values.astype(dtype)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -2}])
def test_hardmax(options, opset):
    check_node("Hardmax", [tied(3, 20, 2)], opset=opset, **options)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(
    ("x", "options"),
    [
        (tied(3, 20, 2), {"axis": 1}),
        (tied(3, 20, dtype=np.int64), {"axis": -1, "keepdims": 0, "select_last_index": 1}),
        (tied(20, 3, dtype=np.int32), {"select_last_index": 1}),
        (np.float32([[1, np.nan, 3, np.nan], [-0.0, 0, -0.0, 0]]), {"axis": 1}),
        (random(2, 150_000), {"axis": 1}),
    ],
)
def test_arg_extremes(op, x, options):
    check_node(op, [x], oracle=reference_oracle, **options)


@pytest.mark.parametrize(
    ("x", "k", "options"),
    [
        (tied(3, 20, 2), 4, {"axis": 1}),
        (tied(5, 100), 1, {"largest": 0}),
        (tied(5, 100), 0, {}),
        (tied(2, 777, dtype=np.int64), 40, {}),
        (tied(2, 777, dtype=np.int32), 777, {"largest": 0}),
        (tied(3, 5001), 7, {}),
        (np.full((1, 1001), -np.inf, np.float32), 3, {}),
        (random(2, 150_000), 50, {}),
        (random(150_000), 100_000, {}),
    ],
)
def test_top_k(x, k, options):
    check_node("TopK", [x, np.int64([k])], outputs=2, rtol=0, atol=0, **options)


def test_top_k_at_new_sizes_needs_no_new_pipelines():
    model = parse("g (float[b, n] x, int64[1] k) => (v, i) { v, i = TopK(x, k) }")
    feeds = [{"x": tied(2, n), "k": np.int64([k])} for n, k in [(9, 3), (33, 33), (300, 17)]]
    check(model, feeds[0])
    with Counting() as made:
        check(model, *feeds)
    assert made["pipelines"] == 0


@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize(
    ("x", "options"),
    [
        (tied(30, 7), {}),
        (tied(90, dtype=np.int64), {}),
        (tied(1), {}),
        (tied(2, 50), {"axis": -1}),
        (np.float32(random(40, 150, low=0, high=1) > 0.995), {"axis": 0}),
        (WORDS[:4].reshape(2, 2), {}),
    ],
)
def test_unique(x, options, ordered):
    check_node("Unique", [x], outputs=4, sorted=ordered, **options)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Unique", [random(0)], {"outputs": 4}),
        ("NonZero", [tied(3, 4, 5)], {}),
        ("NonZero", [np.zeros((2, 3), np.int64)], {}),
        ("NonZero", [random(2, 0)], {}),
        ("NonZero", [tied(2, 3)], {"constants": [0]}),
        ("NonZero", [random(1500, 2000, dtype=bool)], {}),
        ("Compress", [random(3, 4), random(9, dtype=bool)], {}),
        ("Compress", [random(3, 4), np.array([False, True, True])], {"axis": -1}),
        ("Compress", [random(3, 4), np.zeros(3, bool)], {"axis": 0}),
        ("Compress", [WORDS, np.array([True, False, False, True])], {}),
    ],
)
def test_selections(op, inputs, options):
    check_node(op, inputs, **options)


def detections(batch, classes, count, seed=0, field=100):
    corner = random(batch, count, 2, low=0, high=field, seed=seed)
    boxes = np.concatenate([corner, corner + random(batch, count, 2, low=-20, high=20)], 2)
    return boxes, random(batch, classes, count, low=0, high=1, seed=seed + 1)


@pytest.mark.parametrize(
    ("sizes", "limits", "options"),
    [
        ((2, 3, 600), (1000, 0.3, 0.2), {}),
        ((2, 3, 600), (7, 0.5, None), {}),
        ((1, 2, 90), (2**63 - 1, 0.1, 0.5), {"center_point_box": 1}),
        ((1, 2, 90), (5, None, None), {}),
        ((1, 2, 90), (5, 0.5, 2.0), {}),
        ((1, 2, 90), (0, 0.5, 0.0), {}),
        ((1, 1, 1), (5, 0.5, 0.0), {}),
        ((1, 80, 25_000), (100, 0.45, 0.98), {}),
        ((1, 1, 25_000), (25_000, 0.2, 0.0), {}),
    ],
)
def test_non_max_suppression(sizes, limits, options):
    most, *thresholds = limits
    scalars = [None if value is None else np.float32([value]) for value in thresholds]
    check_node("NonMaxSuppression", [*detections(*sizes), np.int64([most]), *scalars], **options)


def test_an_overlap_of_exactly_the_threshold_keeps_both_boxes():
    for width in (3, 7, 11):
        boxes = np.float32([[[0, 0, 1, width], [0, 0, 1, 1]]])
        limits = [np.int64([2]), np.float32([1 / width])]
        check_node("NonMaxSuppression", [boxes, np.float32([[[0.9, 0.8]]]), *limits])


def test_new_counts_need_no_new_pipelines():
    model = parse(
        """g (float[1, 900, 4] boxes, float[1, 3, 900] scores, float least) => (kept, hits) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            high = Greater(scores, least)
            hits = NonZero(high)
        }""",
        most=np.int64([50]),
        overlap=np.float32([0.5]),
    )
    boxes, scores = detections(1, 3, 900)
    feeds = [{"boxes": boxes, "scores": scores, "least": np.array(v, "f")} for v in (0.7, 0.9, 0.8)]
    session = check(model, *feeds[:2])
    with Counting() as made:
        session.run(feeds[2])
    assert (made["pipelines"], made["readbacks"]) == (0, 4)


@pytest.mark.parametrize(
    ("error", "op", "inputs", "fault"),
    [
        (InputError, "TopK", [random(3), np.int64([4])], "but the axis has 3 elements"),
        (ModelError, "ArgMax", [random(0, 2)], "axis 0 is empty"),
        (
            ModelError,
            "NonMaxSuppression",
            [random(1, 5, 4), random(1, 2, 6)],
            r"the shape \[1, 6, 4\]",
        ),
        (
            InputError,
            "NonMaxSuppression",
            [*detections(1, 1, 9), np.int64(3), np.float32(2)],
            "iou_threshold",
        ),
    ],
)
def test_refusals_name_the_fault(error, op, inputs, fault):
    model, feeds = one_node(op, inputs)
    with pytest.raises(error, match=fault):
        wgonnx.Session(model).run(feeds)


def test_a_mask_is_searched_once_however_often_it_is_used():
    model = parse("""g (bool[n] mask) => (y) {
        first = NonZero(mask)
        second = NonZero(mask)
        y = Add(first, second)
    }""")
    feeds = {"mask": random(9, dtype=bool)}
    session = check(model, feeds)
    with Counting() as made:
        session.run(feeds)
    assert made["readbacks"] == 2  # The count, then the result.
