"""Reads elementwise work as sums and products, so that patterns need not care how it was nested."""

from __future__ import annotations

from typing import TypeGuard

from wgonnx.kernels.reduce import reduction
from wgonnx.tensor import Function, Primitive, Tensor, dim, dtypes, functions, views
from wgonnx.tensor.dim import Shape
from wgonnx.tensor.elementwise import Map, unrounded
from wgonnx.tensor.primitives import Call

MAX_IDIOM_NESTING = 3
"""No idiom nests its sums or products deeper, and a bound keeps matching linear."""


def is_map(x: Tensor, *kinds: Function) -> TypeGuard[Map]:
    return isinstance(x, Map) and x.function in kinds


def is_call(x: Tensor, primitive: Primitive) -> TypeGuard[Call]:
    return isinstance(x, Call) and x.primitive is primitive


def unbroadcast(x: Tensor) -> Tensor:
    """What `x` repeats, if it is a plain broadcast; otherwise `x`."""
    if isinstance(x, views.Strided) and x.rank >= x.source.rank:
        source, added = x.source, x.rank - x.source.rank
        plain = [views.STILL] * added
        for axis, size in enumerate(source.shape):
            plain.append(views.STILL if dim.same(size, 1) else (axis, 1))
        whole = all(
            dim.same(old, 1) or dim.same(old, new)
            for old, new in zip(source.shape, x.shape[added:], strict=True)
        )
        if whole and tuple(plain) == x.walks:
            return source
    return x


def number(x: Tensor) -> float | None:
    """The value of a constant whose elements are all one number."""
    base = unrounded(views.under(x, views.Mapping))
    if not base.constant or base.elements is None or base.elements.size == 0:
        return None
    first = base.elements.flat[0]
    return float(first) if base.elements.size == 1 or (base.elements == first).all() else None


def factors(x: Tensor, depth: int = MAX_IDIOM_NESTING) -> tuple[list[Tensor], list[Tensor]]:
    """`x` as a product over a product, up to broadcasting. Ones are left out."""
    x = unbroadcast(x)
    if not depth or not is_map(x, functions.multiply, functions.divide):
        return [] if number(x) == 1 else [x], []
    (over, under), second = (factors(source, depth - 1) for source in x.sources)
    more, fewer = second if x.function is functions.multiply else second[::-1]
    return over + more, under + fewer


def terms(x: Tensor, depth: int = MAX_IDIOM_NESTING) -> list[tuple[int, Tensor]]:
    """`x` as a sum of signed terms, up to broadcasting."""
    x = unbroadcast(x)
    if not depth or not is_map(x, functions.add, functions.subtract, functions.negate):
        return [(1, x)]
    signs = {functions.add: (1, 1), functions.subtract: (1, -1), functions.negate: (-1,)}
    return [
        (outer * sign, term)
        for outer, source in zip(signs[x.function], x.sources, strict=True)
        for sign, term in terms(source, depth - 1)
    ]


def unclamped(x: Tensor, floor: float) -> Tensor:
    """`y`, if `x` is `maximum(y, floor)` up to broadcasting; otherwise `x`."""
    x = unbroadcast(x)
    if is_map(x, functions.maximum):
        for kept, other in (x.sources, x.sources[::-1]):
            if number(other) == floor:
                return kept
    return x


def with_axes_kept(x: Tensor) -> Tensor | None:
    """JAX drops the axes that it folds, works on the result, and then puts them back."""
    if isinstance(x, views.Reshape) and isinstance(x.source, Map):
        return _on_reductions(x.source, x.shape, 2 * MAX_IDIOM_NESTING)
    return None


def _on_reductions(x: Tensor, shape: Shape, depth: int) -> Tensor | None:
    """`x` in this shape, if it is work on numbers and on reductions that have that shape."""
    if is_call(base := views.under(x, views.Reshape), reduction):
        return base if dim.same_shape(base.shape, shape) else None
    if not isinstance(x, Map):
        return None if number(x) is None else x.reshape(shape)
    found: dict[Tensor, Tensor] = {}
    for source in dict.fromkeys(x.sources):
        if not depth or (new := _on_reductions(source, shape, depth - 1)) is None:
            return None
        found[source] = new
    moved = x.over([found[source] for source in x.sources])
    moved.origin = x.origin
    return moved


def reduced(x: Tensor, function: Function) -> tuple[Tensor, tuple[int, ...]] | None:
    """If `x` folds a tensor with `function` and keeps its axes: that tensor, and the axes."""
    x = unbroadcast(x)
    if is_call(x, reduction) and x.options["function"] is function:
        return x.sources[0], x.options["axes"]
    return None


def mean_of(x: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """The same for a mean, whether ReduceMean made it or a scaled sum."""
    x = unbroadcast(x)
    if not dtypes.is_float(x.dtype):
        return None
    if is_map(x, functions.divide_by):
        return reduced(x.sources[1], functions.add)
    over, under = factors(x, depth=1)
    sums = [found for factor in over if (found := reduced(factor, functions.add))]
    scales = [number(f) for f in over if not reduced(f, functions.add)]
    divisors = [number(factor) for factor in under]
    if len(sums) != 1 or len(scales + divisors) != 1 or not (given := (scales + divisors)[0]):
        return None
    source, axes = sums[0]
    count = dim.product(source.shape[axis] for axis in axes)
    claimed = given if divisors else 1 / given
    return sums[0] if isinstance(count, int) and abs(claimed - count) <= 1e-6 * count else None


def base_of_square(x: Tensor) -> Tensor | None:
    """The tensor of which `x` is the square."""
    x = unbroadcast(x)
    return x.sources[0] if is_map(x, functions.multiply) and x.sources[0] is x.sources[1] else None
