"""Recognises the idioms that exporters spell out, and puts one primitive in the place of each.

Patterns are matched on lazy tensors, not on ONNX nodes. By then shape arithmetic has gone,
constants are folded, and opsets and exporters look alike. A pattern replaces only the tensor at
its root, so whoever else reads a value inside it still gets that value.

Elementwise idioms such as GELU, SiLU and BatchNorm need no pattern: fusion folds them into the
kernel before them as they stand. Nor does float64, for which the primitives have no kernels,
except where a pattern saves digits.
"""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.patterns import algebra, attention, rows
from wgonnx.patterns.siblings import merge_siblings
from wgonnx.tensor import Tensor, views
from wgonnx.tensor.core import Rewriter, postorder
from wgonnx.tensor.dtypes import FLOAT64
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.primitives import Call

PATTERNS = (
    algebra.with_axes_kept,
    rows.normalisation,
    rows.distributed_normalisation,
    rows.spelt_out_softmax,
    rows.spelt_out_log_softmax,
    attention.spelt_out_attention,
)
FLOAT64_PATTERNS = (rows.spelt_out_log_softmax,)


def recognise(outputs: Sequence[Tensor]) -> list[Tensor]:
    seen: set[Tensor] = set()

    def rule(x: Tensor) -> Tensor:
        seen.add(x)
        if isinstance(x, Map | Call | views.Reshape) and x.size != 0:
            for pattern in FLOAT64_PATTERNS if x.dtype == FLOAT64 else PATTERNS:
                if (found := pattern(x)) is not None:
                    _inherit_origins(found, x, seen)
                    return found
        return x

    return merge_siblings(Rewriter(rule)(outputs))


def _inherit_origins(new: Tensor, old: Tensor, seen: set[Tensor]) -> None:
    """Let a profile name all the nodes that a primitive stands for."""
    made = postorder([new], skip=seen)
    seen.update(made)
    kept = {views.under(source, views.Mapping) for x in made for source in x.sources}
    replaced = postorder([old], skip=kept)
    names = tuple(dict.fromkeys(n for x in replaced if not x.constant for n in x.origin))
    for x in made:
        if isinstance(x, Call):
            x.origin = names
