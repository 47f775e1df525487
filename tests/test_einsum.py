"""Einsum, determinants, grouped products and losses."""

import numpy as np
import pytest

import wgonnx
from support import assert_same, check, check_node, one_node, parse, random, reference_oracle


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("bhqd, bhkd -> bqhk", [(2, 3, 4, 8), (2, 3, 5, 8)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 1)]),
        ("iji->j", [(3, 2, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("bA", [(2, 3)]),
        ("i,j->ji", [(3,), (4,)]),
        ("bi,bi->b", [(3, 4), (3, 1)]),
        (",i", [(), (3,)]),
        ("ab,cd,bc,de->ea", [(2, 3), (4, 5), (3, 4), (5, 6)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(*shape) for shape in shapes]
    model, feeds = one_node("Einsum", operands, equation=equation)
    expected = np.einsum(equation, *operands)
    assert_same(wgonnx.Session(model).run(feeds)["y0"], expected, atol=1e-4)


def test_einsum_at_any_size():
    model = parse('g (int64[b, n, 4] x) => (y) { y = Einsum<equation = "bid,bjd->bij">(x, x) }')
    check(model, *({"x": random(b, n, 4, dtype=np.int64)} for b, n in [(2, 3), (1, 5), (3, 1)]))


@pytest.mark.parametrize(
    ("equation", "fault"),
    [
        ("ij", "has 1 terms, not 2"),
        ("ijk,jk", "does not fit a tensor of 2 axes"),
        ("ij,ij", "'i' has size 2 in one place and 3 in another"),
        ("ij,jk->iz", "a letter that no operand has"),
        ("ij,jk->ii", "repeats a letter"),
        ("i1,jk", "is not made of letters"),
    ],
)
def test_bad_equations(equation, fault):
    model, feeds = one_node("Einsum", [random(2, 3), random(3, 4)], equation=equation)
    with pytest.raises(wgonnx.ModelError, match=fault):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize(
    "x",
    [
        random(1, 1),
        random(2, 3, 4, 4),
        random(70, 70) / 4,
        np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]]]),
    ],
)
def test_determinants(x):
    check_node("Det", [x], rtol=1e-3)


@pytest.mark.parametrize(("tokens", "transposed"), [(2, 0), (20, 1)])
def test_grouped_products(tokens, transposed):
    weights = random(4, 6, 8) if transposed else random(4, 8, 6)
    chosen = random(tokens, 2, dtype=np.int64, low=0, high=3)
    inputs = [random(tokens, 8), weights, chosen, random(4, 6)]
    check_node("GroupedMatMul", inputs, transB=transposed, opset=29, oracle=reference_oracle)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_losses(op, reduction):
    labels = random(3, 4, dtype=np.int64, low=0, high=4)
    labels[1, :2] = -100
    inputs = [random(3, 5, 4), labels, random(5, low=0.5)]
    check_node(op, inputs, reduction=reduction, ignore_index=-100)
