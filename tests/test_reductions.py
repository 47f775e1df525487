"""Reductions and running totals."""

import numpy as np
import pytest

import wgonnx
from support import assert_same, check, check_node, one_node, parse, random, reference_oracle

FOLDS = ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]
INF, NAN = np.inf, np.nan


def run(op, *inputs, **options):
    model, feeds = one_node(op, inputs, **options)
    return wgonnx.Session(model).run(feeds)["y0"]


@pytest.mark.parametrize("fold", FOLDS)
def test_every_fold(fold):
    x = random(3, 4, 5, low=0.1)
    check_node(f"Reduce{fold}", [x, np.int64([0, -1])], keepdims=0)
    check_node(f"Reduce{fold}", [x], axes=[1], opset=11)
    check_node(f"Reduce{fold}", [x], noop_with_empty_axes=1, oracle=reference_oracle)


@pytest.mark.parametrize("fold", ["Sum", "Prod", "Max", "Min", "L2", "LogSumExp"])
def test_an_empty_axis_gives_the_neutral_value(fold):
    check_node(f"Reduce{fold}", [random(2, 0), np.int64([1])])


@pytest.mark.parametrize(
    ("fold", "dtype"),
    [
        *[(fold, "int64") for fold in ("Sum", "Prod", "Max", "Min", "L1")],
        *[(fold, dtype) for fold in ("Max", "Min") for dtype in ("bool", "uint8", "int8")],
        ("Sum", "uint32"),
    ],
)
def test_integers_are_exact(fold, dtype):
    scale = 2 ** min(8 * np.dtype(dtype).itemsize - 2, 50)
    x = random(4, 3, dtype=dtype, low=-scale, high=scale)
    check_node(f"Reduce{fold}", [x, np.int64([1])], oracle=reference_oracle)


@pytest.mark.parametrize(
    ("fold", "expected"),
    [
        ("Max", [1000, -INF, INF, NAN]),
        ("Min", [1000, -INF, 1, NAN]),
        ("LogSumExp", [1000 + np.log(2), -INF, INF, NAN]),
    ],
)
def test_extreme_values(fold, expected):
    x = np.float32([[1000, 1000], [-INF, -INF], [1, INF], [NAN, 1]])
    assert_same(run(f"Reduce{fold}", x, np.int64([1]), keepdims=0), np.float32(expected))


@pytest.mark.parametrize("shape", [(70, 5), (3, 200), (2, 5000)])
def test_every_reduce_variant(shape, each_variant):
    for _ in each_variant("reduce"):
        check_node("ReduceSum", [random(*shape), np.int64([1])], atol=1e-3)


def test_millions_in_one_row(family):
    x = random(3_000_000, low=0)
    assert_same(run("ReduceMean", x, keepdims=0), np.float32(x.mean(dtype=np.float64)))


@pytest.mark.parametrize(("shape", "axis"), [((70, 5), 1), ((2, 1500, 3), -2)])
@pytest.mark.parametrize("backwards", [0, 1])
def test_every_scan_variant(shape, axis, backwards, each_variant):
    inputs = [random(*shape, dtype=np.int64, low=-(2**40), high=2**40), np.int32(axis)]
    for _ in each_variant("scan"):
        check_node("CumSum", inputs, exclusive=backwards, reverse=backwards)


def test_a_scan_of_millions(family):
    check_node("CumSum", [random(3_000_000, dtype=np.int32), np.int64(0)])


def test_scans_of_any_length():
    model = parse("g (float[b, n] x) => (y) { y = CumSum(x, axis) }", axis=np.int64(1))
    shapes = [(2, 7), (3, 1025), (1, 1), (2, 0), (2, 2048)]
    check(model, *({"x": random(*shape)} for shape in shapes), atol=1e-3)


def test_running_products():
    x = random(3, 1100, low=0.9, high=1.1)
    assert_same(run("CumProd", x, np.int64(1), opset=26), np.cumprod(x, 1))


def test_running_log_sum_exp(family):
    x = random(4, 1100, low=-90, high=90) + np.float32([[1000], [0], [0], [0]])
    x[1, :70], x[2, 500], x[3, 1050] = -INF, INF, NAN
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.float64), 1).astype(np.float32)
    assert_same(run("LogCumSumExp", x, axis=1, opset=29), expected)
