"""float64 in float32: because the user has asked for speed, or because an op has no other way."""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.tensor import Tensor, Value, views
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.core import OnBehalfOf, postorder
from wgonnx.tensor.dtypes import FLOAT32, FLOAT64
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.primitives import Call
from wgonnx.tensor.sequences import leaves_of


def in_float32(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The same outputs, with their arithmetic done in float32. What is only moved stays exact.

    Each tensor gets two twins, of its own type and with float32 for float64. Its readers take the
    one that they need, and so the other is never computed.
    """
    wide: dict[Tensor, Tensor] = {}
    narrow: dict[Tensor, Tensor] = {}
    for x in postorder(outputs):
        dtype = FLOAT32 if x.dtype == FLOAT64 else x.dtype
        narrowed = [narrow[source] for source in x.sources]
        with OnBehalfOf(x.origin):
            if _is_arithmetic(x):
                narrow[x] = narrowed[0].cast(dtype) if is_cast(x) else x.retyped(narrowed, dtype)
                wide[x] = narrow[x].cast(x.dtype)
            else:
                wide[x] = x.retyped([wide[source] for source in x.sources], x.dtype)
                is_view = isinstance(x, views.View) and dtype != x.dtype
                narrow[x] = x.retyped(narrowed, dtype) if is_view else wide[x].cast(dtype)
    return [wide[x] for x in outputs]


def _is_arithmetic(x: Tensor) -> bool:
    """What is left is views, launches, and work on the bits of a float64."""
    if isinstance(x, Map):
        return x.function.f32 is not None
    return isinstance(x, Call)


def went_through_float32(results: Sequence[Value], inputs: Sequence[Value]) -> bool:
    """Whether an op has made float64 out of float32 that it computed itself."""
    doubles = [x for x in results if isinstance(x, Tensor) and x.dtype == FLOAT64]
    if not doubles:
        return False
    tensors = [x for x in leaves_of(list(inputs)) if isinstance(x, Tensor)]
    given = {*tensors, *(views.under(x, views.Mapping) for x in tensors)}
    made = postorder(doubles, skip=given)
    widened = (x.sources[0] for x in made if is_cast(x) and x.dtype == FLOAT64)
    return any(x.dtype == FLOAT32 and views.under(x, views.Mapping) not in given for x in widened)
