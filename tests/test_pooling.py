"""Pools, their inverse and LRN against ONNX Runtime."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, parse, random, reference_oracle

WINDOWS = [
    ((2, 3, 17), {"kernel_shape": [4], "strides": [3], "pads": [1, 2]}),
    ((1, 8, 9, 7), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    ((1, 5, 6, 7), {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    ((2, 1, 9, 8), {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 0, 1]}),
    ((1, 4, 7, 6), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 6, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2], "auto_pad": "SAME_UPPER"}),
    ((1, 2, 1, 5), {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ((1, 6, 14, 15), {"kernel_shape": [14, 14], "pads": [0, 1, 0, 0]}),
    ((1, 2, 300, 300), {"kernel_shape": [280, 280], "strides": [20, 20]}),
]


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_windows(op, options, shape, window):
    check_node(op, [random(*shape, low=-3, high=1)], **window, **options)


@pytest.mark.parametrize(("shape", "window"), WINDOWS[:2] + WINDOWS[3:6])
@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_name_the_first_of_equal_peaks(shape, window, storage_order):
    x = random(*shape, dtype=np.int8, low=-9, high=-6)
    check_node("MaxPool", [x], outputs=2, storage_order=storage_order, **window)


@pytest.mark.parametrize("op", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 6, 7, 7)])
def test_global_pools(op, shape):
    check_node(op, [random(*shape)])


@pytest.mark.parametrize(("shape", "size"), [((2, 8, 3, 3), 5), ((1, 7, 4), 4)])
def test_lrn(shape, size):
    check_node("LRN", [random(*shape)], size=size, alpha=0.5, bias=2.0, oracle=reference_oracle)


def test_a_pool_is_one_dispatch_at_any_size():
    model = parse("""g (float[n, 8, h, w] x) => (y) {
        p = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)
        y = Transpose<perm=[0, 2, 3, 1]>(p)
    }""")
    session = check(model, {"x": random(2, 8, 12, 9)}, {"x": random(3, 8, 7, 15)})
    with Counting() as made:
        session.run({"x": random(2, 8, 10, 11)})
    assert (made["dispatches"], made["pipelines"]) == (1, 0)


def test_averages_of_varying_sizes():
    model = parse("""g (float[n, 3, h, w] x) => (y) {
        y = AveragePool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1>(x)
    }""")
    check(model, *({"x": random(n, 3, h, w)} for n, h, w in [(1, 8, 9), (2, 5, 4), (0, 3, 3)]))


def test_unpooling_restores_the_peaks():
    model = parse("""g (float[n, 3, h, 6] x) => (y) {
        peaks, places = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)
        y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(peaks, places)
    }""")
    check(model, {"x": random(2, 3, 4, 6)}, {"x": random(1, 3, 8, 6)})


def test_unpooling_refuses_a_stray_index():
    inputs = [random(1, 1, 2), np.array([[[0, 4]]])]
    model, feeds = one_node("MaxUnpool", inputs, kernel_shape=[2], strides=[2])
    with pytest.raises(wgonnx.InputError, match="outside the output"):
        wgonnx.Session(model).run(feeds)
