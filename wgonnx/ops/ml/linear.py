"""Linear models and support vector machines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from wgonnx.errors import require
from wgonnx.kernels.coupling import couple
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.reduce import total
from wgonnx.model import Node
from wgonnx.model.limits import check_table
from wgonnx.ops.memo import once
from wgonnx.ops.ml import DOMAIN
from wgonnx.ops.ml.scores import (
    best_label,
    both_sides,
    class_labels,
    matrix,
    offset,
    samples,
    transformed,
)
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, constant, coordinates, functions, maths, where
from wgonnx.tensor.dtypes import FLOAT32, INT32

LEAST_CHANCE = 1e-7
"""LIBSVM keeps the probabilities of pairs this far from 0 and from 1."""


@op(domain=DOMAIN)
def LinearRegressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
    node: Node,
) -> Tensor:
    weights = once(node, lambda: matrix(coefficients, targets, "coefficients"))
    return transformed(offset(_products(x, weights), intercepts, "intercepts"), post_transform)


@op(domain=DOMAIN)
def LinearClassifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
    node: Node,
) -> tuple[Tensor, Tensor]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    rows = len(intercepts) or int(labels.size)
    weights = once(node, lambda: matrix(coefficients, rows, "coefficients"))
    scores = offset(_products(x, weights), intercepts, "intercepts")
    if labels.size == 1:  # One class against the rest: the answer is no or yes.
        answers = class_labels([0, 1], []) if classlabels_ints else class_labels([], ["0", "1"])
        return best_label(answers, both_sides(scores)), transformed(scores, post_transform)
    scores = both_sides(scores) if rows == 1 else scores
    return best_label(labels, scores), transformed(scores, post_transform)


@op(domain=DOMAIN)
def SVMRegressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
    one_class: int = 0,
    post_transform: str = "NONE",
    node: Node,
) -> Tensor:
    def tables() -> tuple[Tensor, Tensor | None]:
        vectors = matrix(support_vectors, n_supports, "support_vectors") if n_supports else None
        return matrix(coefficients, 1, "coefficients"), vectors

    weights, vectors = once(node, tables)
    if vectors is not None:
        x = _similarities(x, vectors, kernel_type, kernel_params)
    scores = offset(_products(x, weights), rho, "rho")
    return where(scores > 0, 1, -1) if one_class else transformed(scores, post_transform)


@op(domain=DOMAIN)
def SVMClassifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    node: Node,
) -> tuple[Tensor, Tensor]:
    """Every pair of classes holds a duel, and the class that wins most is the label.

    Limits: probabilities for at most 128 classes.
    """
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = int(labels.size)
    if not sum(vectors_per_class):
        weights = once(node, lambda: matrix(coefficients, classes, "coefficients"))
        scores = offset(_products(x, weights), rho[:1], "rho")
        return best_label(labels, scores), transformed(scores, post_transform)

    require(len(vectors_per_class) == classes > 1, "vectors_per_class must list every class")
    duels = once(node, lambda: _Duels.of(support_vectors, coefficients, vectors_per_class))
    similar = _similarities(x, duels.vectors, kernel_type, kernel_params)
    scores = offset(_products(similar, duels.weights), rho, "rho")
    wins = total(duels.table((scores > 0).cast(FLOAT32)), [2])
    if prob_a:
        pairs = scores.shape[1]
        require(len(prob_a) == len(prob_b) == pairs, f"prob_a and prob_b need {pairs} values")
        chances = maths.sigmoid(-offset(scores * constant(prob_a, scores.dtype), prob_b, "prob_b"))
        scores = couple(duels.table(functions.clamp(chances, LEAST_CHANCE, 1 - LEAST_CHANCE)))
    elif classes == 2:
        scores = both_sides(scores)
    return best_label(labels, wins), transformed(scores, post_transform)


@dataclass(frozen=True)
class _Duels:
    vectors: Tensor
    weights: Tensor
    """For each pair of classes, the weight of every support vector."""
    numbers: Tensor
    """For two classes in either order, the number of their pair."""

    @classmethod
    def of(
        cls, vectors: Sequence[float], coefficients: Sequence[float], counts: Sequence[int]
    ) -> _Duels:
        classes, count = len(counts), sum(counts)
        needed = (classes - 1) * count
        require(min(counts) >= 0, "vectors_per_class holds a negative number")
        require(len(coefficients) == needed, f"it needs {needed} coefficients")
        # A vector has a coefficient for each class but its own.
        against = np.reshape(coefficients, [classes - 1, count])
        check_table(classes**2 // 2 * max(count, 2))
        pairs = classes * (classes - 1) // 2
        weights, numbers = np.zeros([pairs, count], FLOAT32), np.zeros([classes] * 2, INT32)
        numbers[~np.tri(classes, dtype=bool)] = np.arange(pairs, dtype=INT32)
        numbers = numbers + numbers.T
        for label, end in enumerate(accumulate(counts)):
            own = slice(end - counts[label], end)
            weights[np.delete(numbers[label], label), own] = against[:, own]
        return cls(matrix(vectors, count, "support_vectors"), constant(weights), constant(numbers))

    def table(self, shares: Tensor) -> Tensor:
        """From the first class's share in each pair, that of class i against j at [row, i, j]."""
        i, j = coordinates(self.numbers.shape)
        first = shares.take(1, self.numbers)
        return where(i < j, first, where(i > j, 1 - first, 0))


def _products(x: Tensor, weights: Tensor) -> Tensor:
    x = samples(x, int(weights.shape[1]))
    return matmul(x, weights.swap(0, 1).cast(x.dtype))


def _similarities(x: Tensor, vectors: Tensor, kernel: str, parameters: Sequence[float]) -> Tensor:
    require(kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"{kernel!r} is no kernel_type")
    require(len(parameters) == 3, "kernel_params must be gamma, coef0 and degree")
    gamma, shift, degree = parameters
    if kernel == "RBF":
        # Multiplying the square out would be a matrix product, but cancels for unscaled features.
        x = samples(x, int(vectors.shape[1]))
        gaps = x.unsqueeze(1) - vectors.cast(x.dtype)
        return functions.exp(total(gaps * gaps, [2]) * -gamma)
    products = _products(x, vectors)
    if kernel == "LINEAR":
        return products
    inner = products * gamma + shift
    return maths.power(inner, degree) if kernel == "POLY" else maths.tanh(inner)
