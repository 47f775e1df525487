"""The linear algebra that converters write where the standard has none."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.elimination import inverse
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.reduce import total
from wgonnx.model.limits import MAX_ELEMENTS
from wgonnx.ops.checks import require_floats, require_rank
from wgonnx.ops.matrices import square_matrices
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dim, functions

FEW_FEATURES = 32
"""Up to here, distances come from differences. Beyond, a matrix product is much less work."""


@op(domain=DOMAIN)
def Inverse(x: Tensor) -> Tensor:
    return inverse(square_matrices(x).widened()).cast(x.dtype).reshape(x.shape)


@op(domain=DOMAIN)
def CDist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    """Limits: the metrics `euclidean` and `sqeuclidean`, as in ONNX Runtime."""
    is_known = metric in ("euclidean", "sqeuclidean")
    require(is_known, f"the metric must be euclidean or sqeuclidean, not {metric!r}")
    require_floats(a, b)
    require_rank(a, "A", 2)
    require_rank(b, "B", 2)
    require_fit(a.shape[1] == b.shape[1], f"A has {a.shape[1]} features, and B {b.shape[1]}")
    if dim.hint(a.shape[1]) <= FEW_FEATURES and a.shape[0] * b.size <= MAX_ELEMENTS:
        gaps = a.unsqueeze(1) - b
        squares = total(gaps * gaps, [2])
    else:
        lengths = total(a * a, [1], keep=True) + total(b * b, [1])
        squares = functions.maximum(lengths - 2 * matmul(a, b.swap(0, 1)), 0)
    return functions.sqrt(squares) if metric == "euclidean" else squares
