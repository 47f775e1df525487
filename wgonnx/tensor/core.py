"""The lazy tensor that ops compute with.

A `Tensor` is a node in a graph of work still to be done. It knows its type and its shape, and
building one costs no GPU work. Small tensors made from constants and sizes are worked out at
once, on the host, which is how shape arithmetic vanishes from a plan.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from itertools import accumulate
from typing import Any, Self, TypeAlias

from numpy.typing import DTypeLike, NDArray

from wgonnx import stops
from wgonnx.errors import EXPECTED, as_bug, require, require_fit
from wgonnx.tensor import dim, dtypes
from wgonnx.tensor.dim import Dim, Shape
from wgonnx.tensor.dtypes import DType
from wgonnx.text import shape_text

ORIGIN: ContextVar[tuple[str, ...]] = ContextVar("origin", default=())
"""The ONNX nodes on whose behalf tensors are being made, for profiles and plans."""


class OnBehalfOf:
    """While this is entered, new tensors and any bug are attributed to these nodes."""

    def __init__(self, origin: tuple[str, ...]) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        stops.check()
        self._token = ORIGIN.set(self._origin)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        ORIGIN.reset(self._token)
        if isinstance(error, Exception) and not isinstance(error, EXPECTED):
            raise as_bug(error, nodes_text(self._origin)) from error


def nodes_text(origin: Sequence[str]) -> str:
    return f"node{'s' * (len(origin) > 1)} {', '.join(map(repr, origin))}" if origin else ""


class Tensor:
    """Subclasses say where the elements come from."""

    elements: NDArray[Any] | None = None
    """The elements, if the host knows them. Symbolic sizes come as an array of `Dim` objects."""

    __array_ufunc__ = None  # Makes `numpy_scalar * tensor` call our operators.

    def __init__(self, shape: Iterable[Dim], dtype: DType, sources: Sequence[Tensor] = ()) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype = dtype
        self.sources = tuple(sources)
        self.origin = ORIGIN.get()
        self.constant: bool = all(s.constant for s in sources) and dim.is_fixed(self.shape)
        """Whether it is the same in every run."""

    @property
    def details(self) -> Hashable:
        """What sets it apart from other tensors of its class, shape, type and sources."""
        return ()

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        """The same step on other sources. Subclasses simplify on the way."""
        return self._with(sources)

    def retyped(self, sources: Sequence[Tensor], dtype: DType) -> Tensor:
        """The same step on sources of other types, which give it this one."""
        if dtype == self.dtype and tuple(sources) == self.sources:
            return self
        twin = self._with(sources)
        twin.dtype = dtype
        return twin

    def _with(self, sources: Sequence[Tensor]) -> Self:
        twin = copy.copy(self)
        twin.sources = tuple(sources)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dtypes.name(self.dtype)} {shape_text(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("a lazy tensor has no truth value; test `is None`, or use `where`")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Dim:
        return dim.product(self.shape)

    def axis(self, axis: int, extra: int = 0) -> int:
        """An axis counted from the front. `extra` is the number of axes about to be added."""
        rank = self.rank + extra
        require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    # Views: none of them moves any data.

    def reshape(self, shape: Iterable[Dim]) -> Tensor:
        """One size may be -1."""
        return views.reshape(self, tuple(shape))

    def flatten(self) -> Tensor:
        return self.reshape([self.size])

    def unsqueeze(self, axis: int) -> Tensor:
        axis = self.axis(axis, extra=1)
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def append_axes(self, count: int) -> Tensor:
        """With so many more axes of size 1 at the end, so that it broadcasts along those."""
        return self.reshape([*self.shape, *[1] * count])

    def squeeze(self, axis: int) -> Tensor:
        axis = self.axis(axis)
        return self.reshape(self.shape[:axis] + self.shape[axis + 1 :])

    def permute(self, order: Iterable[int]) -> Tensor:
        return views.permute(self, [self.axis(axis) for axis in order])

    def swap(self, first: int, second: int) -> Tensor:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def move(self, axis: int, to: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(to), order.pop(self.axis(axis)))
        return self.permute(order)

    def expand(self, shape: Iterable[Dim]) -> Tensor:
        """Broadcast to exactly this shape."""
        return views.expand(self, tuple(shape))

    def repeat(self, axis: int, times: Dim) -> Tensor:
        """NumPy's `repeat`: each element of an axis, so many times in a row."""
        axis = self.axis(axis)
        before, size, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        copies = self.unsqueeze(axis + 1).expand([*before, size, times, *after])
        return copies.reshape([*before, size * times, *after])

    def slice(self, axis: int, start: Dim, count: Dim, step: int = 1) -> Tensor:
        """`count` elements along an axis, all of which must lie inside the tensor."""
        return views.take_range(self, self.axis(axis), start, count, step)

    def split(self, axis: int, counts: Sequence[Dim]) -> list[Tensor]:
        """Consecutive slices that make up an axis."""
        size = self.shape[self.axis(axis)]
        fits = all(count >= 0 for count in counts) and sum(counts) == size
        require_fit(fits, f"cannot split an axis of size {size} into {shape_text(counts)}")
        starts = accumulate(counts, initial=0)
        return [self.slice(axis, start, n) for start, n in zip(starts, counts, strict=False)]

    def at(self, axis: int, position: Dim) -> Tensor:
        """One position of an axis, which is dropped."""
        return self.slice(axis, position, 1).squeeze(axis)

    def flip(self, axis: int) -> Tensor:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def windows(self, axis: int, count: Dim, size: Dim, step: int = 1, gap: int = 1) -> Tensor:
        """Replace an axis by two, [count, size], where [i, j] is element `i*step + j*gap`."""
        return views.windows(self, self.axis(axis), count, size, step, gap)

    def pad(self, widths: Sequence[tuple[Dim, Dim]], fill: Operand = 0) -> Tensor:
        """Add (before, after) elements to each axis. A negative width crops."""
        return joins.pad(self, widths, fill)

    def pad_to(self, axis: int, size: Dim, fill: Operand = 0) -> Tensor:
        widths: list[tuple[Dim, Dim]] = [(0, 0)] * self.rank
        widths[axis] = (0, size - self.shape[axis])
        return self.pad(widths, fill)

    def pick(self, *coordinates: Tensor) -> Tensor:
        """NumPy's `x[i, j, ...]`: an integer tensor for each axis, in range, broadcast together."""
        return joins.pick(self, coordinates)

    def take(self, axis: int, indices: Tensor) -> Tensor:
        """NumPy's `take`, with indices that are in range."""
        return joins.take(self, self.axis(axis), indices)

    def stored(self) -> Tensor:
        """Insist on a row-major buffer. For a view of weights, this packs them once, at upload."""
        return views.Stored(self)

    # Elementwise work. `==` stays identity, so that tensors can be keys: see `equal`.

    def cast(self, dtype: DTypeLike) -> Tensor:
        return casts.cast(self, dtype)

    def widened(self) -> Tensor:
        """As float32, unless it is float64."""
        return self.cast(dtypes.working(self.dtype))

    def equal(self, other: Operand) -> Tensor:
        return functions.equal(self, other)

    def __add__(self, other: Operand) -> Tensor:
        return functions.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return functions.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return functions.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return functions.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return functions.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return functions.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers are truncated towards zero, as in ONNX."""
        return functions.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return functions.divide(other, self)

    def __neg__(self) -> Tensor:
        return functions.negate(self)

    def __lt__(self, other: Operand) -> Tensor:
        return functions.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return functions.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return functions.less(other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return functions.less_equal(other, self)

    def __and__(self, other: Operand) -> Tensor:
        return functions.bit_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return functions.bit_or(self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return functions.bit_xor(self, other)

    def __invert__(self) -> Tensor:
        return functions.invert(self)


Operand: TypeAlias = Tensor | float | Dim


def postorder(roots: Iterable[Tensor], skip: Container[Tensor] = ()) -> list[Tensor]:
    """The tensors under `roots`, each after its sources. Graphs are too deep for recursion."""
    stops.check()  # Every pass over a graph starts here.
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        tensor, finished = stack.pop()
        if finished:
            order.append(tensor)
        elif tensor not in seen and tensor not in skip:
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend((source, False) for source in reversed(tensor.sources))
    return order


def fingerprint(tensor: Tensor) -> tuple[Any, ...]:
    """Equal for tensors that are computed alike, in whichever trace."""
    number: dict[Tensor, int] = {}
    steps = []
    for step in postorder([tensor]):
        number[step] = len(number)
        sources = tuple(number[source] for source in step.sources)
        steps.append((type(step), step.shape, step.dtype, step.details, sources))
    return tuple(steps)


class Rewriter:
    """Rebuilds a graph from the leaves up through a rule, and merges tensors that are alike."""

    def __init__(
        self, rule: Callable[[Tensor], Tensor], replacements: Mapping[Tensor, Tensor] | None = None
    ) -> None:
        self._rule, self._replacements = rule, replacements or {}
        self._done: dict[Tensor, Tensor] = {}
        self._alike: dict[tuple[Any, ...], Tensor] = {}

    def substitute(self, old: Tensor, new: Tensor) -> None:
        """Have whatever is rewritten from now on read `new` in the place of `old`."""
        self._done[old] = new

    def __call__(self, roots: Sequence[Tensor]) -> list[Tensor]:
        """A rule may call this on what it builds, to have that rewritten too."""
        for old in postorder(roots, skip=self._done):
            if old in self._replacements:
                self._done[old] = self([self._replacements[old]])[0]
                continue
            sources = tuple(self._done[source] for source in old.sources)
            key = (type(old), old.shape, old.dtype, old.details, sources)
            if (new := self._alike.get(key)) is None:
                with OnBehalfOf(old.origin):
                    new = self._rule(old if sources == old.sources else old.rebuilt(sources))
                self._alike[key] = self._done[new] = new
            self._done[old] = new
        return [self._done[root] for root in roots]


from wgonnx.tensor import casts, functions, joins, views  # noqa: E402 (they subclass Tensor)
