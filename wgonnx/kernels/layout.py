"""What kernels need to know, and arrange, about where their inputs lie in memory."""

from __future__ import annotations

from collections.abc import Callable

from wgonnx.tensor import Operand, Shape, Tensor, dim, dtypes, functions, views
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.core import postorder
from wgonnx.tensor.dim import Atom, Expr
from wgonnx.tensor.division import ravel
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.joins import Pad
from wgonnx.tensor.leaves import MAX_FOLDED, Constant

MAX_LOOKS = 10
"""How many steps back to look for a broadcast."""
_DEQUANTISING = (functions.add, functions.subtract, functions.multiply)


def is_contiguous(x: Tensor) -> bool:
    """Whether neighbours along the last axis are neighbours in the tensor that `x` is a view of."""
    if dim.hint(x.size) == 0:
        return True
    return _address(x, (*[0] * (x.rank - 1), 1)) - _address(x, (0,) * x.rank) == 1


def _address(x: Tensor, place: tuple[int, ...]) -> int:
    """Where an element lies at today's sizes. Symbolic answers can double with each view."""
    while isinstance(x, views.Mapping):
        place = tuple(map(dim.hint, x.locate(place)))
        x = x.source
    return dim.hint(ravel(place, x.shape))


def unrepeated(x: Tensor) -> Tensor:
    """`x` cut to one element along each axis on which it is seen only to repeat."""
    places = tuple(dim.index(f"axis{axis}", size) for axis, size in enumerate(x.shape))
    used = _indices_used(x, places, MAX_LOOKS)
    for axis, place in enumerate(places):
        if isinstance(place, Expr) and place.atom not in used:
            x = x.slice(axis, 0, 1)
    return x


def _indices_used(x: Tensor, place: Shape, looks: int) -> set[Atom]:
    if looks and isinstance(x, views.Mapping):
        return _indices_used(x.source, x.locate(place), looks - 1)
    if looks and isinstance(x, Map):
        return set().union(*(_indices_used(source, place, looks - 1) for source in x.sources))
    return set().union(*map(dim.indices_in, place))


def contiguous(x: Tensor) -> Tensor:
    """`x`, copied if need be so that its last axis runs along memory."""
    return x if is_contiguous(x) or dim.same(x.shape[-1], 1) else x.stored()


def in_quads(x: Tensor, axis: int = -1) -> Tensor:
    """`x` with zeros added to make an axis a multiple of four."""
    return x.pad_to(axis, dim.ceil_div(x.shape[axis], 4) * 4)


def in_pieces(x: Tensor, axis: int, length: int, fill: Operand = 0) -> Tensor:
    """Replace an axis by two, [pieces, length]. The last piece is padded."""
    axis = x.axis(axis)
    pieces = dim.ceil_div(x.shape[axis], length)
    shape = [*x.shape[:axis], pieces, length, *x.shape[axis + 1 :]]
    return x.pad_to(axis, pieces * length, fill).reshape(shape)


def packed(weights: Tensor, layout: Callable[[Tensor], Tensor]) -> Tensor:
    """`layout(weights)`, stored that way once and for all.

    Weights that are widened or dequantised on their way here stay narrow on the device: the
    layout is applied to what they are made from, and the kernel's load does the rest.
    """
    steps = postorder([weights])
    narrow = any(
        isinstance(x, Constant) and x.size > MAX_FOLDED and dtypes.packed_bits(x.dtype)
        for x in steps
    )
    if narrow and all(map(_keeps_zeros, steps)):
        return _packed_inside(weights, layout)
    return layout(weights).stored()


def _keeps_zeros(x: Tensor) -> bool:
    """Whether padding may as well be added ahead of this step, as zeros in all its sources."""
    if isinstance(x, Map):
        return x.function in _DEQUANTISING or is_cast(x)
    return x.adds_zeros if isinstance(x, Pad) else isinstance(x, Constant | views.View)


def _packed_inside(x: Tensor, layout: Callable[[Tensor], Tensor]) -> Tensor:
    base = views.under(x, views.Mapping, Pad)
    if isinstance(base, Map) and base is not x:
        return _packed_inside(x.sources[0], lambda source: layout(_seen_through(x, source)))
    if isinstance(x, Map):
        return x.over([_packed_inside(source, layout) for source in x.sources])
    repeats = any(
        isinstance(step, views.Strided) and step.size > step.source.size for step in postorder([x])
    )
    return layout(x) if repeats else layout(x).stored()


def _seen_through(view: Tensor, source: Tensor) -> Tensor:
    """The same view of another source, which may be of another type."""
    if isinstance(view, Pad):
        sizes = zip(view.before, source.shape, view.shape, strict=True)
        return source.pad([(before, whole - before - size) for before, size, whole in sizes])
    return source.stored() if isinstance(view, views.Stored) else view.rebuilt([source])
