"""Work that needs a shader of its own: `launch` runs a WGSL template on tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from wgonnx.tensor import dim
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dim import Dim, Expr
from wgonnx.tensor.dtypes import BOOL, FLOAT32, FLOAT64, DType
from wgonnx.tensor.leaves import Hole

LANES = 64
"""Invocations in a workgroup unless a kernel says otherwise: a whole wave on every vendor."""


class Code(str):
    """WGSL of our own. Any other string can be compared in a template, but never printed."""

    __slots__ = ()


class Out:
    """An output of a launch. With `start` it begins as a copy of that tensor."""

    def __init__(self, shape: Iterable[Dim], dtype: DTypeLike, start: Tensor | None = None) -> None:
        self.shape, self.dtype, self.start = tuple(shape), np.dtype(dtype), start


class OwnTemplate(NamedTuple):
    """A user's template. One of ours goes by its path in shaders/."""

    name: str
    text: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Kernel:
    """Everything about a launch but its tensors."""

    template: str | OwnTemplate
    inputs: tuple[str, ...]
    outputs: tuple[tuple[str, tuple[Dim, ...], DType], ...]
    workgroups: Dim
    lanes: int = LANES
    parameters: tuple[tuple[str, Any], ...] = ()
    started: tuple[str, ...] = ()
    """The outputs whose first contents follow the inputs among the launch's sources."""
    reread: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    unbaked: tuple[str, ...] = ()
    shareable: tuple[str, ...] = ()
    steps: Dim = 1
    work: Dim = 0
    in_range: bool = False


class Launch(Tensor):
    """A kernel on its inputs. It has no elements itself: its outputs are `Result`s."""

    def __init__(self, kernel: Kernel, sources: Sequence[Tensor]) -> None:
        super().__init__((), BOOL, sources)
        self.kernel = kernel
        self.constant &= not is_symbolic((kernel.workgroups, kernel.parameters, kernel.outputs))

    @property
    def details(self) -> Hashable:
        return self.kernel


class Result(Tensor):
    """One output of a launch."""

    def __init__(self, launch: Launch, name: str, shape: Iterable[Dim], dtype: DType) -> None:
        super().__init__(shape, dtype, [launch])
        self.name = name

    @property
    def launch(self) -> Launch:
        (launch,) = self.sources
        assert isinstance(launch, Launch)
        return launch

    @property
    def details(self) -> Hashable:
        return self.name


def launch_all(
    template: str | OwnTemplate,
    /,
    *,
    workgroups: Dim | None = None,
    items: Dim | None = None,
    lanes: int = LANES,
    reread: Sequence[str] = (),
    summed: Sequence[str] = (),
    unbaked: Sequence[str] = (),
    shareable: Sequence[str] = (),
    steps: Dim = 1,
    work: Dim = 0,
    in_range: bool = False,
    takes_float64: bool = False,
    **arguments: Any,
) -> list[Tensor]:
    """Run a template, and return a tensor for each `Out` among the arguments.

    A tensor argument `x` gives the template `load_x(coordinates)`, and an `Out` named `y` gives
    it `store_y(coordinates, value)`. Other arguments are template variables; they must be
    hashable. docs/architecture.md lists all that a template can use.

    workgroups: call `kernel(group, lane)` for this many workgroups of `lanes` invocations.
    items: or call `kernel(item)` once for each number below this.
    reread: inputs whose elements are loaded many times, so that they are computed beforehand.
    summed: inputs of a sum, a softmax or a norm. Of float16, they keep the range of float32.
    unbaked: sizes to pass as uniforms even when fixed, as the strides of its tensors then are too.
        Layers of different sizes then share one pipeline, which is slow to compile.
    shareable: sizes that become uniforms only where that lets launches share a pipeline.
    steps: run it this many times in turn; `step_number()` counts them.
    work: about how many multiply-adds a step takes, where that is far more than its outputs.
    in_range: all its indices and loops are bounded by sizes alone, so wgpu need not check them.
    takes_float64: the template can work on its two words. Any other gets float32 in its place.
    """
    declared = [x.dtype for x in arguments.values() if isinstance(x, Out)]
    if not takes_float64:
        arguments = {name: _without_float64(x) for name, x in arguments.items()}
    inputs = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    outputs = {name: x for name, x in arguments.items() if isinstance(x, Out)}
    starts = {name: x.start.expand(x.shape) for name, x in outputs.items() if x.start is not None}
    parameters = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in arguments.items()
        if name not in inputs and name not in outputs
    }
    if workgroups is None:
        assert items is not None, "a launch needs `workgroups` or `items`"
        workgroups, parameters["items"] = dim.ceil_div(items, lanes), items
    kernel = Kernel(
        template,
        inputs=tuple(inputs),
        outputs=tuple((name, out.shape, out.dtype) for name, out in outputs.items()),
        workgroups=workgroups,
        lanes=lanes,
        parameters=tuple(parameters.items()),
        started=tuple(starts),
        reread=tuple(reread),
        summed=tuple(summed),
        unbaked=tuple(unbaked),
        shareable=tuple(shareable),
        steps=steps,
        work=work,
        in_range=in_range,
    )
    call = Launch(kernel, [*inputs.values(), *starts.values()])
    results = (Result(call, *output) for output in kernel.outputs)
    return [result.cast(dtype) for result, dtype in zip(results, declared, strict=True)]


def _without_float64(x: Any) -> Any:
    if isinstance(x, Tensor) and x.dtype == FLOAT64:
        return x.cast(FLOAT32)
    if isinstance(x, Out) and x.dtype == FLOAT64:
        return Out(x.shape, FLOAT32, _without_float64(x.start))
    return FLOAT32 if isinstance(x, np.dtype) and x == FLOAT64 else x


def launch(template: str, **arguments: Any) -> Tensor:
    """`launch_all` for a kernel with one output."""
    (result,) = launch_all(template, **arguments)
    return result


def on_holes(order: Sequence[Tensor]) -> set[Tensor]:
    """The work that is built on a value in a kernel's registers, and so cannot be stored."""
    tied: set[Tensor] = set()
    for x in order:
        if isinstance(x, Hole) or not (isinstance(x, Launch) or tied.isdisjoint(x.sources)):
            tied.add(x)
    return tied


def is_symbolic(value: object) -> bool:
    return isinstance(value, Expr) or (isinstance(value, tuple) and any(map(is_symbolic, value)))
