"""Shape arithmetic that takes a detour through floats, such as `int(ceil(float(height) / 2))`.

Where float32 would be exact, the same steps on fractions give a symbolic size, and the run need
not wait for the GPU to learn it. Anything else is left to the device.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.tensor import casts, dim, dtypes, functions, switches
from wgonnx.tensor.core import Tensor, postorder
from wgonnx.tensor.dim import Dim
from wgonnx.tensor.dtypes import FLOAT32, FLOAT64, DType
from wgonnx.tensor.elementwise import Function, Map
from wgonnx.tensor.joins import Concat, Pick
from wgonnx.tensor.leaves import MAX_SIZES, sizes
from wgonnx.tensor.views import Mapping, Strided


class _InexactError(Exception):
    """Floats would round here, or the step is not one that sizes have."""


@dataclass(frozen=True)
class _Ratio:
    top: Dim
    bottom: int = 1

    @classmethod
    def of(cls, value: Any) -> _Ratio:
        if not isinstance(value, float):
            return cls(value)
        if not math.isfinite(value) or abs(value) > 2**24:
            raise _InexactError
        return cls(*value.as_integer_ratio()).exact()

    def exact(self) -> _Ratio:
        """Floats round any fraction but halves, quarters and so on. It can only be truncated."""
        if self.bottom.bit_count() != 1:
            raise _InexactError
        return self

    def truncated(self) -> Dim:
        return self.top if self.bottom == 1 else dim.truncated(self.top, self.bottom)


def _on_common_bottom(combine: Callable[[Dim, Dim], Dim]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    def combined(a: _Ratio, b: _Ratio) -> _Ratio:
        bottom = max(a.exact().bottom, b.exact().bottom)
        return _Ratio(combine(a.top * (bottom // a.bottom), b.top * (bottom // b.bottom)), bottom)

    return combined


def _multiply(a: _Ratio, b: _Ratio) -> _Ratio:
    return _Ratio(a.top * b.top, a.bottom * b.bottom).exact()


def _divide(a: _Ratio, b: _Ratio) -> _Ratio:
    if not isinstance(b.top, int) or b.top <= 0:
        raise _InexactError
    return _Ratio(a.exact().top * b.exact().bottom, a.bottom * b.top)


_STEPS: dict[Function, Callable[..., _Ratio]] = {
    functions.add: _on_common_bottom(operator.add),
    functions.subtract: _on_common_bottom(operator.sub),
    functions.minimum: _on_common_bottom(dim.minimum),
    functions.maximum: _on_common_bottom(dim.maximum),
    functions.multiply: _multiply,
    functions.divide: _divide,
    functions.divide_exactly: _divide,
    functions.negate: lambda a: _Ratio(-a.top, a.bottom),
    functions.floor: lambda a: _Ratio(a.top // a.bottom),
    functions.ceil: lambda a: _Ratio(dim.ceil_div(a.top, a.bottom)),
}


def as_sizes(x: Tensor, dtype: DType) -> Tensor | None:
    """`x.cast(dtype)` as symbolic integers, if `x` is made from sizes and simple constants."""
    if x.constant or not _is_candidate(x) or dtype not in (dtypes.INT32, dtypes.INT64):
        return None
    try:
        return sizes(_each(_Ratio.truncated, _ratios(x))).cast(dtype)
    except _InexactError:
        return None


def comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two operands that compare as these do: symbolic integers, if they are made from sizes.

    tf2onnx casts integers to floats before it compares them, in the condition of every loop.
    """
    single = all(_is_candidate(x) and x.size == 1 for x in (a, b))  # Each element costs a guard.
    if not single or a.dtype != b.dtype or (a.constant and b.constant):
        return a, b
    try:
        gaps = _each(_STEPS[functions.subtract], _ratios(a), _ratios(b))
    except _InexactError:
        return a, b
    return sizes(_each(lambda gap: gap.top, gaps), dtypes.INT64), sizes(0)


def _ratios(x: Tensor) -> NDArray[Any]:
    if not switches.is_on("sizes"):
        raise _InexactError
    known: dict[Tensor, NDArray[Any]] = {}
    for step in postorder([x]):
        known[step] = _evaluate(step, [known[source] for source in step.sources])
        if step.elements is None:
            limit = 2 ** dtypes.float_info(step.dtype).nmant
            if not all(dim.fits(ratio.top, -limit, limit) for ratio in known[step].flat):
                raise _InexactError
    return known[x]


def _is_candidate(x: Tensor) -> bool:
    return x.dtype in (FLOAT32, FLOAT64) and isinstance(x.size, int) and x.size <= MAX_SIZES


def _evaluate(x: Tensor, sources: list[NDArray[Any]]) -> NDArray[Any]:
    if x.elements is not None and x.dtype != dtypes.STRING:
        return _each(_Ratio.of, x.elements.astype(object))
    if not _is_candidate(x) or (isinstance(x, Strided) and not dim.is_fixed(x.starts)):
        raise _InexactError
    if isinstance(x, Pick) and x.sources[1].constant and len(sources) == 2:
        return x.arrange(sources[0], _each(_Ratio.truncated, sources[1]))
    if isinstance(x, Mapping | Concat):
        return x.arrange(*sources)
    if casts.is_cast(x):
        return sources[0]
    if isinstance(x, Map) and x.function in _STEPS:
        return _each(_STEPS[x.function], *sources)
    raise _InexactError


def _each(function: Callable[..., Any], *arrays: NDArray[Any]) -> NDArray[Any]:
    each: Any = np.frompyfunc(function, len(arrays), 1)
    return np.asarray(each(*arrays), object)
