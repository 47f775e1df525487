"""What the host does between two plans. This is data, which `runtime/pauses.py` interprets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from wgonnx.compiler.signature import Labels
from wgonnx.compiler.trace import Cursor
from wgonnx.model import Graph, Node
from wgonnx.tensor.dtypes import DType


class Download(NamedTuple):
    """Read the first result back. The others stay where they are."""


class HostCall(NamedTuple):
    """Read all results back, and call a function from arrays to arrays of these types."""

    function: Callable[..., Sequence[Any]]
    types: Sequence[tuple[DType, Labels]]


class RunLoop(NamedTuple):
    """The results are the trip count, the condition, the carried values, and those of `extras`."""

    body: Graph
    extras: Sequence[str]


class EditSequence(NamedTuple):
    """Call this method of `HeldSequence` on the first result. Only references to buffers move."""

    method: Literal["item", "replaced", "gathered"]


Action: TypeAlias = Download | HostCall | RunLoop | EditSequence


class Pause(NamedTuple):
    """The next plan starts at `cursor`, and finds what the action gave under the name `answer`."""

    cursor: Cursor
    answer: str
    action: Action

    @property
    def node(self) -> Node:
        graph, position = self.cursor[-1]
        return graph.nodes[position]
