"""Changes of element type."""

from __future__ import annotations

from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes


@op
def Cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return x.cast(dtypes.from_onnx(to))
