"""Keeps a table once where a model both looks rows up in it and multiplies by it.

A language model's embedding is often its last layer too. The product needs its own layout, and a
lookup can read any, so it reads the product's through the views that undo that layout.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from wgonnx.tensor import Function, Tensor, arange, dtypes, views
from wgonnx.tensor.core import Rewriter, postorder
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.joins import Pad, Pick
from wgonnx.tensor.leaves import Constant


def share_tables(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrite the lookups of a lowered graph."""
    order = postorder(outputs)
    bases = {views.under(x.source, views.Mapping) for x in order if isinstance(x, Pick)}
    tables = {x for x in bases if isinstance(x, Constant) and x.elements is None}
    copies: dict[Tensor, Tensor] = {}
    for x in order:
        if isinstance(x, views.Stored):
            table = views.under(x, views.Mapping, Pad, views.Words)
            if table in tables and (copy := _restored(x)) is not None:
                copies[table] = copy
    if not copies:
        return list(outputs)

    def rule(x: Tensor) -> Tensor:
        if isinstance(x, Pick) and (table := views.under(x.source, views.Mapping)) in copies:
            return x.rebuilt([views.transplanted(x.source, table, copies[table]), *x.sources[1:]])
        return x

    return Rewriter(rule)(outputs)


def _restored(stored: views.Stored) -> Tensor | None:
    """The weight that this is an arrangement of, as a view of it, if all of it is there."""
    x: Tensor = stored
    view = stored.source
    while isinstance(view, views.View):
        source = view.source
        if isinstance(view, Pad):
            for axis, (start, size) in enumerate(zip(view.before, source.shape, strict=True)):
                x = x.slice(axis, start, size)
        elif isinstance(view, views.Words):
            x = _byte(source.dtype)(arange(4), x.unsqueeze(-1)).reshape(source.shape)
        elif views.is_rearrangement(view):
            x = views.undone(view, x)
        else:
            return None
        view = source
    return x


@cache
def _byte(dtype: DType) -> Function:
    code = f"extractBits({dtypes.wgsl(dtype)}({{1}}), 8u * u32({{0}}), 8u)"
    return Function("byte", u32=code, result=dtype, free=1)
