"""Finds the keys that a mask hides, so that attention can pass them by.

Nothing is assumed about the mask's shape. Causal masks, windows, padding and the unused part of a
cache all show in the same way: as a first and a last key for each query.
"""

from __future__ import annotations

from wgonnx.kernels.layout import unrepeated
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import Out, Tensor, dim, functions, launch, views, where
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.core import postorder
from wgonnx.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT32
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.launches import on_holes

_HIDING = {FLOAT32: -1e30, FLOAT64: -1e30, BFLOAT16: -1e30, FLOAT16: -65504.0}
"""A mask this low leaves a key no weight beside any that is visible."""
MIN_KEYS = 129
"""With fewer keys, finding the hidden ones costs more than it saves."""
MAX_MASK_STEPS = 12
"""How far back from the softmax to look for masks."""


def reach_of(scores: Tensor) -> Tensor | None:
    """For scores [..., keys] that are built on a `Hole`, what attention/reach.wgsl gives: [..., 2].

    Layers with the same mask make the same launch, and so share it. With fewer than
    `MIN_KEYS` it is not dispatched.
    """
    length = scores.shape[-1]
    # 0 or 1. A comparison would leave a guard, and so need new pipelines as sequences grow.
    is_long = (length - MIN_KEYS + MAX_ELEMENTS) // MAX_ELEMENTS
    if dim.same(is_long, 0):
        return None
    if (hidden := _hidden(scores, on_holes(postorder([scores])), MAX_MASK_STEPS)) is None:
        return None
    hidden = unrepeated(hidden)
    if dim.same(hidden.shape[-1], 1):
        return None
    rows = dim.product(hidden.shape[:-1])
    reach = launch(
        "attention/reach.wgsl",
        workgroups=rows * is_long,
        work=hidden.size,
        hidden=hidden.reshape([rows, length]),
        y=Out([rows, 2], UINT32),
        length=length,
    )
    return reach.reshape([*hidden.shape[:-1], 2]).expand([*scores.shape[:-1], 2])


def _hidden(x: Tensor, tied: set[Tensor], steps: int) -> Tensor | None:
    """Where `x` is sure to be as low as a mask. None is nowhere."""
    if not steps or x.dtype not in _HIDING:
        return None
    if x not in tied:
        return x <= _HIDING[x.dtype]
    if isinstance(x, views.Reshape | views.Strided):
        found = _hidden(x.source, tied, steps - 1)
        return None if found is None else x.rebuilt([found])
    if is_cast(x):
        return _hidden(x.sources[0], tied, steps - 1)
    if not isinstance(x, Map) or x.function not in (functions.add, functions.maximum, where):
        return None
    a, b = (_hidden(source, tied, steps - 1) for source in x.sources[-2:])
    if x.function is functions.add:
        return a if b is None else b if a is None else a | b
    if x.function is functions.maximum:
        return None if a is None or b is None else a & b
    if x.sources[0] in tied or (a is None and b is None):
        return None
    return where(x.sources[0], False if a is None else a, False if b is None else b)
