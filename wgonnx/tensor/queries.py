"""Asking for a tensor's elements while tracing, for the things that only the host can decide.

Constants and sizes are known at once. For anything else the trace asks its `Resolver`: a session
ends the plan there, runs it, and calls the op again with the answer. So an op may be called
several times for one node, and must ask the same questions in the same order each time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from wgonnx.errors import require
from wgonnx.model.graph import Graph
from wgonnx.model.limits import check_settings
from wgonnx.tensor import dim, dtypes
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dim import Dim
from wgonnx.tensor.dtypes import DType

Value: TypeAlias = Tensor | list["Value"] | None
"""What flows along an edge of the graph: a tensor, a sequence, or an empty optional."""

ResultType: TypeAlias = tuple[DType, tuple[Dim | None, ...]]
"""The type and shape of a result that is not known yet; None for a size that depends on data."""


T = TypeVar("T")


class Loop(NamedTuple):
    """ONNX's Loop. Its body takes scalars for the counter and the condition."""

    body: Graph
    trips: Tensor | None
    going: Tensor | None
    carried: Sequence[Value]
    extras: Mapping[str, Value] = {}
    """What the body sees besides the values around the node."""

    @property
    def limit(self) -> Dim | None:
        """The trip count, if it is given and known."""
        return only_element(self.trips)

    @property
    def starts(self) -> bool:
        """Whether the first condition is known to hold."""
        return self.going is None or only_element(self.going) is True


def trip_inputs(body: Graph, counter: T, true: T, carried: Iterable[T]) -> dict[str, T]:
    """The inputs of a Loop's body for one trip, by name."""
    return {info.name: x for info, x in zip(body.inputs, (counter, true, *carried), strict=True)}


def only_element(x: object) -> Dim | None:
    if isinstance(x, Tensor) and x.elements is not None and x.elements.size == 1:
        element: Dim = x.elements.item()
        return element
    return None


class Resolver(Protocol):
    """Answers an op's questions about data. That of a session has data, and `prepare`'s none."""

    def integers(self, x: Tensor) -> list[Dim]:
        """The elements of an integer or bool tensor, as symbols where they may vary."""

    def common_value(self, x: Tensor) -> Dim | None:
        """The value that all these integers have, if it is known without waiting for the GPU."""

    def array(self, x: Tensor) -> NDArray[Any]:
        """The elements of any tensor. The plan then holds for these values alone."""

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        """A size that the GPU has computed. Use the returned `keep`, or their work is redone."""

    def apply(
        self,
        function: Callable[..., Sequence[Any]],
        xs: Sequence[Tensor],
        types: Sequence[ResultType],
    ) -> list[Tensor]:
        """Call a function from arrays to arrays on every run. For strings, never arithmetic."""

    def loop(self, loop: Loop) -> list[Value]:
        """The last carried values, and the scan outputs."""


_resolver: ContextVar[Resolver] = ContextVar("resolver")


def resolver() -> Resolver:
    return _resolver.get()


@contextmanager
def resolving(owner: Resolver) -> Iterator[None]:
    token = _resolver.set(owner)
    try:
        yield
    finally:
        _resolver.reset(token)


def dims_of(x: Tensor) -> list[Dim]:
    require(dtypes.is_whole(x.dtype), f"expected integers, but got {dtypes.name(x.dtype)} values")
    check_settings(dim.hint(x.size))
    values = resolver().integers(x) if x.elements is None else x.elements.ravel().tolist()
    return [int(value) if isinstance(value, bool) else value for value in values]


def floats_of(x: Tensor) -> list[float]:
    require(dtypes.is_number(x.dtype), f"expected numbers, but got {dtypes.name(x.dtype)} values")
    check_settings(dim.hint(x.size))
    return list(map(float, array_of(x).flat))


def pinned(x: Tensor) -> NDArray[Any]:
    """The elements of a tensor of sizes, as numbers. The plan then holds for these alone."""
    assert x.elements is not None
    return dtypes.wrapped(x.elements.flat, x.dtype).reshape(x.elements.shape)


def array_of(x: Tensor) -> NDArray[Any]:
    return x.elements if x.elements is not None and x.constant else resolver().array(x)
