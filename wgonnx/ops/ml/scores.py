"""What the classifiers and regressors share: their input, their labels, and their last steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wgonnx.errors import require, require_fit
from wgonnx.kernels.lookup import looked_up
from wgonnx.kernels.reduce import reduce, total
from wgonnx.kernels.rows import softmax
from wgonnx.tensor import Tensor, arange, concat, constant, dtypes, functions, maths, where
from wgonnx.tensor.dtypes import DType

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order in which TreeEnsemble numbers them."""
NEARLY_ZERO = 1e-7
WINITZKI = 0.147
"""The constant of the approximation to the inverse of erf by which other runtimes define PROBIT."""


def samples(x: Tensor, features: int | None = None) -> Tensor:
    """The input as a matrix of floats with a row for each sample."""
    require_fit(x.rank in (1, 2), f"the input must have 1 or 2 axes, but has {x.rank}")
    if features is not None:
        fault = f"the model takes {features} features, but the input has {x.shape[-1]}"
        require_fit(x.shape[-1] == features, fault)
    return (x.unsqueeze(0) if x.rank == 1 else x).widened()


def matrix(values: Sequence[float], rows: int, name: str) -> Tensor:
    require(rows > 0 and values and len(values) % rows == 0, f"{name} must fill {rows} rows")
    return constant(values, dtypes.FLOAT32).reshape([rows, -1])


def offset(scores: Tensor, values: Sequence[float], name: str) -> Tensor:
    """The scores, plus one value or one for each column."""
    columns = scores.shape[1]
    require(len(values) in (0, 1, columns), f"{name} has {len(values)} values, not {columns}")
    return scores + constant(values, scores.dtype) if len(values) else scores


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Tensor:
    require(bool(integers) != bool(strings), "it needs class labels: integers or strings")
    return constant(strings, dtypes.STRING) if strings else constant(integers, dtypes.INT64)


def best_label(labels: Tensor, scores: Tensor, tie: float = 0) -> Tensor:
    """The label of the first of each row's highest scores, which may differ by the share `tie`."""
    classes = scores.shape[1]
    require(labels.size == classes, f"it has {labels.size} labels for {classes} classes")
    best = reduce(scores, functions.maximum, [1], keep=True)
    if tie:
        best = best - functions.absolute(best) * tie
    candidates = where(scores >= best, arange(classes), classes - 1)
    return looked_up(labels, reduce(candidates, functions.minimum, [1]))


def both_sides(margin: Tensor) -> Tensor:
    """The scores of two classes, from the column by which the second leads."""
    return concat([-margin, margin], 1)


def transformed(scores: Tensor, transform: str, dtype: DType = dtypes.FLOAT32) -> Tensor:
    """Most of these ops give float32, whatever they were computed in."""
    require(transform in TRANSFORMS, f"{transform!r} is no post_transform")
    return _transformed(scores, transform).cast(dtype)


def _transformed(scores: Tensor, transform: str) -> Tensor:
    if transform == "LOGISTIC":
        return maths.sigmoid(scores)
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:  # As elsewhere, a lone score stays as it is.
        return scores
    if transform == "SOFTMAX":
        return softmax(scores, [1])
    powers = functions.exp(scores - reduce(scores, functions.maximum, [1], keep=True))
    powers = where(functions.absolute(scores) > NEARLY_ZERO, powers, 0)
    return powers / total(powers, [1], keep=True)


def _probit(p: Tensor) -> Tensor:
    x = 2 * p - 1
    log = functions.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * WINITZKI) + log / 2
    square = functions.sqrt(middle * middle - log / WINITZKI) - middle
    return maths.sign(x) * functions.sqrt(2 * functions.maximum(square, 0))
