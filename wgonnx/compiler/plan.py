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
from wgonnx.tensor import Dim, Shape, Tensor, Value, dim, dtypes
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.leaves import Input, Sizes
from wgonnx.tensor.primitives import Advisor
from wgonnx.tensor.sequences import leaves_of, map_leaves

Kept: TypeAlias = tuple[int, ...] | None
"""The positions of the outputs that stay on the device. None if they do not go to the user."""


class Passed(NamedTuple):
    """An argument that comes out as it went in."""

    argument: int


class Made(NamedTuple):
    """An output on the device. The slice is of `Ending.dims`."""

    dtype: DType
    shape: slice
    labels: Labels
    output: int


class WorkedOut(NamedTuple):
    """A value that the host has from the sizes alone: sizes, or an empty tensor."""

    dtype: DType
    shape: slice
    labels: Labels
    elements: slice
    is_sizes: bool


Recipe: TypeAlias = Fixed | Passed | Made | WorkedOut


@dataclass(frozen=True)
class Ending:
    """How a run comes by its values: each is a Recipe, None, or a list."""

    results: Sequence[Any] = ()
    """The graph's outputs or, at a pause, what its action works on."""
    alive: Mapping[str, Any] = field(default_factory=dict)
    """What the plans after the pause may need."""
    dims: tuple[Dim, ...] = ()
    pause: Pause | None = None


class VariantChoices:
    """The kernels whose sizes vary. At other sizes, tuning may have chosen other variants."""

    def __init__(
        self, asked: Iterable[tuple[str, Shape]], advisor: Advisor | None, checker: Checker
    ) -> None:
        self._kernels = []
        for kernel, sizes in asked:
            if advisor and not dim.is_fixed(sizes):
                evaluate = checker.evaluator(sizes)
                self._kernels.append((kernel, evaluate, advisor(kernel, evaluate(*checker.traced))))

    def are_overruled(self, advisor: Advisor, symbols: tuple[int, ...]) -> bool:
        return any(
            advisor(kernel, evaluate(*symbols)) not in (None, taken or "")
            for kernel, evaluate, taken in self._kernels
        )


@dataclass(frozen=True, eq=False)
class Plan:
    memory: MemoryPlan
    ending: Ending
    checker: Checker
    choices: VariantChoices


def split(
    results: list[Value], alive: Mapping[str, Value], pause: Pause | None, kept: Kept
) -> tuple[Computation, Ending]:
    """Divide a trace's values between the device and the host."""
    dims: list[Dim] = []
    spans: dict[tuple[Dim, ...], slice] = {}
    outputs: list[Tensor] = []
    for_user = kept is not None and pause is None

    def span(values: Iterable[Dim]) -> slice:
        if (run := tuple(values)) not in spans:
            spans[run] = slice(len(dims), len(dims) + len(run))
            dims.extend(run)
        return spans[run]

    def result(x: Tensor) -> Recipe:
        # The host's actions copy buffers about, so they get a word for each element.
        widens = not for_user and isinstance(x, Input) and x.halved and not x.on_host
        return recipe(x.stored() if widens else x)

    def survivor(x: Tensor) -> Recipe:
        # Constants cross a pause as they are, to be fused and packed where they are used.
        return Fixed.of(x) if x.constant else recipe(x)

    def recipe(x: Tensor) -> Recipe:
        if x.constant and x.elements is not None:
            return Fixed.of(x)
        if isinstance(x, Input):
            return Passed(x.number)
        labels = tuple(None if isinstance(size, int) else str(size) for size in x.shape)
        if isinstance(x, Sizes):
            return WorkedOut(x.dtype, span(x.shape), labels, span(x.elements.flat), is_sizes=True)
        if x.size == 0:
            return WorkedOut(x.dtype, span(x.shape), labels, span(()), is_sizes=False)
        dtypes.kind(x.dtype)  # Refuses strings, with the reason.
        outputs.append(x)
        return Made(x.dtype, span(x.shape), labels, len(outputs) - 1)

    recipes = map_leaves(result, results)
    survivors = {name: map_leaves(survivor, value) for name, value in alive.items()}
    lasting = set(leaves_of([results[number] for number in kept or ()] if for_user else []))
    work = Computation(
        tuple(outputs),
        kept=frozenset(number for number, x in enumerate(outputs) if x in lasting),
        halved=frozenset(range(len(outputs)) if for_user else ()),
    )
    return work, Ending(recipes, survivors, tuple(dims), pause)
