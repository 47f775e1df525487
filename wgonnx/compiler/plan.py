"""A compiled stretch of a graph, from a cursor to the end or to where the host must step in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from wgonnx.compiler.computation import Computation
from wgonnx.compiler.guards import Checker
from wgonnx.compiler.memory import MemoryPlan
from wgonnx.compiler.pauses import Pause
from wgonnx.compiler.signature import Fixed, Labels
from wgonnx.tensor import Dim, Tensor, Value, dtypes
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.leaves import Input, Sizes
from wgonnx.tensor.sequences import leaves_of, map_leaves

Kept: TypeAlias = tuple[int, ...] | None
"""The positions of the outputs that stay on the device. None if they do not go to the user."""


class Passed(NamedTuple):
    """An argument that comes out as it went in."""

    argument: int


class Made(NamedTuple):
    """A value that a run makes. The slices are of `Ending.dims`."""

    dtype: DType
    shape: slice
    labels: Labels
    source: int | slice | None
    """The number of an output on the device, or its elements if they are sizes. None if empty."""


@dataclass(frozen=True)
class Ending:
    """How a run comes by its values: each is a Fixed, a Passed, a Made, None, or a list."""

    results: Sequence[Any] = ()
    """The graph's outputs or, at a pause, what its action works on."""
    alive: Mapping[str, Any] = field(default_factory=dict)
    """What the plans after the pause may need."""
    dims: tuple[Dim, ...] = ()
    pause: Pause | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    memory: MemoryPlan
    ending: Ending
    checker: Checker


def split(
    results: list[Value], alive: Mapping[str, Value], pause: Pause | None, kept: Kept
) -> tuple[Computation, Ending]:
    """Divide a trace's values between the device and the host."""
    dims: list[Dim] = []
    outputs: list[Tensor] = []
    for_user = kept is not None and pause is None

    def span(values: Iterable[Dim]) -> slice:
        start = len(dims)
        dims.extend(values)
        return slice(start, len(dims))

    def result(x: Tensor) -> Fixed | Passed | Made:
        # The host's actions copy buffers about, so they get a word for each element.
        widens = not for_user and isinstance(x, Input) and x.halved and not x.on_host
        return recipe(x.stored() if widens else x)

    def survivor(x: Tensor) -> Fixed | Passed | Made:
        # Constants cross a pause as they are, to be fused and packed where they are used.
        return Fixed.of(x) if x.constant else recipe(x)

    def recipe(x: Tensor) -> Fixed | Passed | Made:
        if x.constant and x.elements is not None:
            return Fixed.of(x)
        if isinstance(x, Input):
            return Passed(x.number)
        source: int | slice | None = None
        if isinstance(x, Sizes):
            source = span(x.elements.flat)
        elif x.size != 0:
            dtypes.kind(x.dtype)  # Refuses strings, with the reason.
            source = len(outputs)
            outputs.append(x)
        labels = tuple(None if isinstance(size, int) else str(size) for size in x.shape)
        return Made(x.dtype, span(x.shape), labels, source)

    recipes = map_leaves(result, results)
    survivors = {name: map_leaves(survivor, value) for name, value in alive.items()}
    lasting = set(leaves_of([results[number] for number in kept or ()] if for_user else []))
    work = Computation(
        tuple(outputs),
        kept=frozenset(number for number, x in enumerate(outputs) if x in lasting),
        halved=frozenset(range(len(outputs)) if for_user else ()),
    )
    return work, Ending(recipes, survivors, tuple(dims), pause)
