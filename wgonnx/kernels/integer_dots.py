"""Products of two tensors of 8-bit codes, with four multiplications in one instruction.

MatMulInteger, ConvInteger, their QLinear kin and a product of two DequantizeLinear all come down
to `(a - a_zero) * a_scale` times the like for b. The kernel multiplies the bare codes, and the
zero points are then taken out of its exact sums.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from wgonnx.kernels.defaults import defaults_for
from wgonnx.kernels.gemm import gemm, in_panels, in_stacks
from wgonnx.kernels.layout import in_quads, unrepeated
from wgonnx.tensor import (
    Dim,
    Function,
    Out,
    Target,
    Tensor,
    constant,
    dim,
    dtypes,
    full,
    functions,
    launch,
    views,
)
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.dtypes import FLOAT32, INT8, INT32, UINT8, UINT32, DType
from wgonnx.tensor.elementwise import Map

_SIGNS = 0x80808080


@dataclass(frozen=True)
class Codes:
    """`(codes - zero) * scale`. The zero point is int32, and it and the scale broadcast."""

    codes: Tensor
    zero: Tensor
    scale: Tensor | None = None

    def with_parameters(self, view: Callable[[Tensor], Tensor]) -> Codes:
        return Codes(self.codes, view(self.zero), None if self.scale is None else view(self.scale))

    def is_even_along(self, axes: Iterable[int]) -> bool:
        """Whether one zero point and one scale serve all along these axes."""
        shapes = [x.shape for x in (self.zero, self.scale) if x is not None]
        return all(dim.same(shape[axis], 1) for axis in axes for shape in shapes)

    @property
    def signed_zero(self) -> Tensor:
        """The zero point of its `signed_words`."""
        return self.zero - _middle(self.codes)


def _middle(codes: Tensor) -> int:
    return 128 if codes.dtype == UINT8 else 0


def codes_of(x: Tensor) -> Codes | None:
    """What `x` dequantises, if that is all it does."""
    if x.constant and x.elements is not None:
        return _folded_codes(x)
    scale = None
    if x.dtype == FLOAT32 and (operands := _operands(x, functions.multiply)):
        x, scale = operands
    x, zero = _operands(x, functions.subtract) or (x, full(x.shape, 0, x.dtype))
    if x.dtype not in (INT32, FLOAT32) or (codes := _bytes_under(x)) is None:
        return None
    if (whole := _zero_point(zero, codes.dtype)) is None:
        return None
    return Codes(codes, whole, None if scale is None else unrepeated(scale))


def _folded_codes(x: Tensor) -> Codes | None:
    """Small weights have had their zero point taken away on the host. Integers can get one back."""
    assert x.elements is not None
    if x.dtype != INT32 or x.size == 0 or int(x.elements.max()) - int(x.elements.min()) > 255:
        return None
    zero = min(max(0, -128 - int(x.elements.min())), 127 - int(x.elements.max()))
    if not -128 <= zero <= 127:
        return None
    return Codes(constant(x.elements + zero, INT8), constant(zero, INT32).reshape([1] * x.rank))


def _operands(x: Tensor, function: Function) -> list[Tensor]:
    """Those of which `x` is this function, arranged as `x` is. There are none if it is not."""
    base = views.under(x, views.Reshape, views.Strided)
    if isinstance(base, Map) and base.function is function:
        return [views.transplanted(x, base, source) for source in base.sources]
    return []


def _bytes_under(x: Tensor) -> Tensor | None:
    base = views.under(x, views.Reshape, views.Strided)
    if is_cast(base) and base.sources[0].dtype in (INT8, UINT8):
        return views.transplanted(x, base, base.sources[0])
    return None


def _zero_point(x: Tensor, dtype: DType) -> Tensor | None:
    """As int32, if each of its values is a code of this type."""
    base = views.under(x, views.Reshape, views.Strided)
    if base.constant and (values := base.elements) is not None:
        if not values.size or not (values == values.clip(*dtypes.limits(dtype)).round()).all():
            return None
        if (values == values.flat[0]).all():
            return constant(values.flat[0], INT32).reshape([1] * x.rank)
        return unrepeated(views.transplanted(x, base, constant(values, INT32)))
    codes = _bytes_under(x)
    return None if codes is None or codes.dtype != dtype else unrepeated(codes).cast(INT32)


def wants_dots(target: Target, kernel: str, sizes: Iterable[Dim]) -> bool:
    methods = ["dots", "widened"] if defaults_for(target).integer_dots else ["widened", "dots"]
    return bool(target.choose(kernel, list(sizes), methods) == "dots")


def byte_product(target: Target, a: Tensor, b: Tensor) -> Tensor | None:
    """`a @ b` from their codes, if they have such, and the device is the quicker for it."""
    left, right = codes_of(a), codes_of(b)
    if not (left and right and left.is_even_along([-1]) and right.is_even_along([-2])):
        return None
    k = a.shape[-1]
    if not wants_dots(target, "byte product", [dim.product(a.shape[:-1]), k, b.shape[-1]]):
        return None
    padded = left.codes.pad_to(-1, dim.ceil_div(k, 4) * 4, _middle(left.codes))
    words = replace(left, codes=signed_words(padded), zero=left.signed_zero)
    return product_of_words(target, words, right, k, a.dtype)


def signed_words(codes: Tensor, layout: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    """Four codes of the last axis to a word, as signed bytes, and stored in some layout.

    The layout's padding may hold anything.
    """
    if codes.constant and views.is_arrangement(codes):
        words = layout(views.Words(codes)).stored()
        return words ^ _SIGNS if _middle(codes) else words
    words = launch(
        "pack_bytes.wgsl",
        items=codes.size // 4,
        x=codes.flatten(),
        y=Out([codes.size // 4], UINT32),
        middle=_middle(codes),
    )
    return layout(words.reshape([*codes.shape[:-1], codes.shape[-1] // 4])).stored()


def four_of(code: Tensor) -> Tensor:
    """A word that holds this signed byte four times."""
    return (code.cast(UINT32) & 0xFF) * 0x01010101


def product_of_words(target: Target, a: Codes, b: Codes, depth: Dim, dtype: DType) -> Tensor:
    """Words of signed bytes [..., m, k / 4], which are 0 past `depth`, times codes [..., k, n]."""

    def times(words: Tensor, panels: Tensor, n: Dim) -> Tensor:
        stacks, rows, panels = in_stacks(words, panels)
        y = gemm(target, in_quads(rows), panels, n, is_packed=True, dots=True)
        return y.reshape([*stacks, words.shape[-2], n])

    columns, n = in_quads(b.codes.swap(-1, -2)), b.codes.shape[-1]
    panels = signed_words(columns, lambda words: in_panels(words.swap(-1, -2)))
    ones = signed_words(in_quads(full([1, depth], 1, INT8)))
    sums = times(a.codes, panels, n)
    # Broadcast first, this arithmetic joins the product's store and takes no dispatches.
    a_zero, b_zero = a.zero.expand(sums.shape), b.signed_zero.expand(sums.shape)
    if not _is_zero(a.zero):
        sums -= a_zero * times(ones, panels, n)
    if not _is_zero(b.signed_zero):
        a_sums = times(a.codes, in_panels(ones.swap(0, 1)).stored(), 1)
        sums -= b_zero * (a_sums - a_zero * depth)
    y = sums.cast(dtype)
    for scale in (a.scale, b.scale):
        y = y if scale is None else y * scale
    return y


def _is_zero(x: Tensor) -> bool:
    return x.constant and x.elements is not None and not x.elements.any()
