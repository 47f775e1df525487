"""A loaded model: plain data, checked and sorted, with no protobuf left to read.

The loader guarantees that nodes come in running order, that every name is defined before it is
read, and that no two values share a name, in whichever subgraph they live. So a branch can be
spliced into its parent as it is, and one dict serves as the scope of a whole trace.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor stored in the model. A large one stays on disk until `read` is called."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]
    """Return the whole array, which the caller must not change. Large ones are not kept."""
    read_rows: Callable[[int, int], NDArray[Any]] | None = None
    """How to get part of the first axis without the rest, where that is possible."""
    read_runs: Callable[[range, int], NDArray[Any]] | None = None
    """The same for so many elements from each of these places in the flattened array."""

    @classmethod
    def of(cls, array: NDArray[Any]) -> Weight:
        """Wrap an array that is already in memory, without copying it."""
        return cls(array.dtype, array.shape, lambda: array)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the elements, since its reader may not have the model's files."""
        return Weight.of, (self.read(),)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        """The same as `read()[start:stop]`, but only those rows are fetched."""
        if self.read_rows is None:
            return self.read()[start:stop]
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        return self.read_rows(start, max(start, stop))


@dataclass(frozen=True)
class ValueInfo:
    """What a model declares about an input or an output."""

    name: str
    dtype: np.dtype[Any] | None = None
    """The element type; `object` for strings, None if undeclared."""
    shape: tuple[int | str | None, ...] | None = None
    """A size, a name or None for each axis; None if even the rank is undeclared."""
    type: str = ""
    """As ONNX spells it: 'tensor(int64)', 'seq(tensor(float))', 'optional(seq(tensor(float)))'."""


@dataclass(frozen=True, eq=False)
class Node:
    """One operator call. An input or output that is left out has the empty name."""

    op: str
    domain: str
    """'' for the default domain, also where the file says 'ai.onnx'."""
    opset: int
    """The version of `domain` that this node was written against."""
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """int, float, str, Weight, Graph, ValueInfo (a type), or a tuple of one of them."""
    overload: str = ""
    """Tells local functions of one name apart. It means nothing once they are inlined."""

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and the values that its subgraphs take from outside."""
        captured = (name for graph in self.subgraphs for name in graph.captures)
        return tuple(dict.fromkeys(name for name in (*self.inputs, *captured) if name))

    @cached_property
    def label(self) -> str:
        """Its name or, since exporters often give none, that of its first output."""
        return self.name or next(filter(None, self.outputs), "")

    def __str__(self) -> str:
        return f"{self.op} node {self.label!r} (opset {self.opset})"


@dataclass(frozen=True, eq=False)
class Graph:
    """A main graph or a subgraph. An input that is also in `weights` has a default."""

    name: str
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]
    weights: Mapping[str, Weight]
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The file's name to ours, for the values of this graph that had to be made unique."""

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values of enclosing graphs that this one reads, or hands back as its outputs."""
        own = {info.name for info in self.inputs} | set(self.weights)
        own.update(name for node in self.nodes for name in node.outputs)
        return tuple(name for name in self.last_uses if name and name not in own)

    @cached_property
    def last_uses(self) -> dict[str, int]:
        """Each name that it reads, with the position of the last reader. Outputs come after all."""
        uses = {name: number for number, node in enumerate(self.nodes) for name in node.reads}
        return uses | {info.name: len(self.nodes) for info in self.outputs}

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()


@dataclass(frozen=True, eq=False)
class Model:
    """A main graph, with local functions inlined, and what the file says about itself."""

    graph: Graph
    opsets: Mapping[str, int]
    ir_version: int = 0
    producer_name: str = ""
    producer_version: str = ""
    domain: str = ""
    version: int = 0
    description: str = ""
    graph_description: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
