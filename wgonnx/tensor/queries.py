"""Asking for a tensor's elements while tracing, for the things that only the host can decide.

Constants and sizes are known at once. For anything else the trace asks its `Host`: a session
ends the plan there, runs it, and calls the op again with the answer. So an op may be called
several times for one node, and must ask the same questions in the same order each time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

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

Blank: TypeAlias = tuple[DType, tuple[Dim | None, ...]]
"""The type and shape of a result that is not known yet; None for a size that depends on data."""


class Host(Protocol):
    """What a trace offers to ops: a session's has data, and that of `prepare` has none."""

    def integers(self, x: Tensor) -> list[Dim]:
        """The elements of an integer or bool tensor, as symbols where they may vary."""

    def array(self, x: Tensor) -> NDArray[Any]:
        """The elements of any tensor. The plan then holds for these values alone."""

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        """A size that the GPU has computed. Use the returned `keep`, or their work is redone."""

    def apply(
        self, function: Callable[..., Sequence[Any]], xs: Sequence[Tensor], blanks: Sequence[Blank]
    ) -> list[Tensor]:
        """Call a function from arrays to arrays on every run. For strings, never arithmetic."""

    def loop(
        self,
        body: Graph,
        trips: Tensor | None,
        going: Tensor | None,
        carried: Sequence[Value],
        scope: Mapping[str, Value] | None = None,
    ) -> list[Value]:
        """ONNX's Loop. The body sees the values around the node, and those of `scope`."""


_host: ContextVar[Host] = ContextVar("host")


def host() -> Host:
    return _host.get()


@contextmanager
def hosted_by(owner: Host) -> Iterator[None]:
    token = _host.set(owner)
    try:
        yield
    finally:
        _host.reset(token)


def dims_of(x: Tensor) -> list[Dim]:
    require(not dtypes.is_float(x.dtype), f"expected integers, but got {x.dtype} values")
    check_settings(dim.hint(x.size))
    return host().integers(x) if x.host is None else list(x.host.ravel().tolist())


def floats_of(x: Tensor) -> list[float]:
    check_settings(dim.hint(x.size))
    return list(map(float, array_of(x).flat))


def array_of(x: Tensor) -> NDArray[Any]:
    return x.host if x.host is not None and x.constant else host().array(x)
