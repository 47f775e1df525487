"""The text form of what each stage of the compiler makes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from wgonnx.compiler.computation import Computation
from wgonnx.compiler.fuse import Schedule
from wgonnx.compiler.generate import Shaders
from wgonnx.compiler.memory import MemoryPlan, Part
from wgonnx.compiler.trace import SHOWN_VALUES
from wgonnx.tensor import Tensor, dtypes, views
from wgonnx.tensor.core import postorder
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.launches import Launch, Result
from wgonnx.tensor.leaves import Constant, Input, Sizes
from wgonnx.tensor.primitives import Call
from wgonnx.text import plain, plain_lines, shape_text
from wgonnx.wgsl.shader import Dispatch
from wgonnx.wgsl.storage import Storage


def as_text(value: object) -> str:
    match value:
        case Computation():
            lines = _computation(value)
        case Schedule():
            lines = _schedule(value)
        case Shaders():
            lines = _shaders(value)
        case MemoryPlan():
            lines = _memory(value)
        case _:
            raise TypeError(f"no stage makes a {type(value).__name__}")
    return plain_lines("\n".join(lines))


def _computation(work: Computation) -> Iterator[str]:
    names: dict[Tensor, str] = {}
    for x in postorder(work.outputs):
        names[x] = f"t{len(names)}"
        kind = "" if isinstance(x, Launch) else f": {_type(x)}"
        call = f"({', '.join(names[source] for source in x.sources)})" * bool(x.sources)
        yield f"{names[x]}{kind} = {_step(x)}{call}{_comment(() if x.constant else x.origin)}"
    yield f"return {', '.join(names[x] for x in work.outputs)}"


def _step(x: Tensor) -> str:
    match x:
        case Input():
            return f"argument {x.number}"
        case Constant() | Sizes() if x.elements is not None and x.elements.size <= SHOWN_VALUES:
            return str(x.elements.tolist())
        case Map():
            return x.function.name
        case Call():
            options = (f" {k}={getattr(v, 'name', v)}" for k, v in x.options.items())
            return x.primitive.lower.__name__ + "".join(options) + " " * bool(x.options)
        case Launch():
            return f"launch {x.kernel.template}"
        case Result():
            return f"result {x.name}"
        case views.Strided() if x.order is not None:
            return f"permute {x.order} "
    return type(x).__name__.lower()


def _schedule(schedule: Schedule) -> Iterator[str]:
    names = _buffer_names(schedule)
    for storage, name in names.items():
        yield f"{name}: {_type(storage.tensor)}{' weight' * storage.weight}"
    for dispatch in schedule.dispatches:
        writes = ", ".join(names[output.storage] for output in dispatch.outputs.values())
        reads = ", ".join(names[storage] for storage in _reads(dispatch, schedule.storages))
        yield f"{writes} = {dispatch.name}({reads}){_comment(dispatch.origin)}"
    yield f"return {', '.join(names[storage] for storage in schedule.outputs)}"


def _reads(dispatch: Dispatch, storages: Mapping[Tensor, Storage]) -> list[Storage]:
    """What it loads, and what its epilogue does."""
    own = {x for output in dispatch.outputs.values() for x in (output.result, output.value)}
    ends = [*dispatch.inputs.values()]
    for output in dispatch.outputs.values():
        if output.value is not output.result:
            ends += output.value.sources
    ends += dispatch.opened.sources if dispatch.opened is not None else ()
    steps = [source for x in postorder(ends, skip=storages) for source in x.sources]
    stored = (x for x in (*ends, *steps) if x in storages and x not in own | {dispatch.opened})
    return [storages[x] for x in dict.fromkeys(stored)]


def _shaders(shaders: Shaders) -> Iterator[str]:
    for number, (dispatch, shader) in enumerate(shaders.steps, 1):
        yield f"// Dispatch {number}: {dispatch.name}{_comment(dispatch.origin)}"
        yield shader.source


def _memory(memory: MemoryPlan) -> Iterator[str]:
    schedule = memory.shaders.schedule
    names = _buffer_names(schedule)

    def listed(parts: Iterable[Part]) -> str:
        return ", ".join(f"{names[s]} ({s.part_size(part)} bytes)" for s, part in parts)

    for number, slot in enumerate(memory.slots):
        yield f"scratch {number}: {listed(slot)}"
    groups = {"weights": memory.weights, "borrowed": memory.borrowed, "results": schedule.outputs}
    for role, storages in groups.items():
        if storages:
            yield f"{role}: {listed((s, part) for s in storages for part in range(s.parts))}"


def _buffer_names(schedule: Schedule) -> dict[Storage, str]:
    """In the order of their first use."""
    used = (
        storage
        for dispatch in schedule.dispatches
        for storage in (
            *_reads(dispatch, schedule.storages),
            *(output.storage for output in dispatch.outputs.values()),
        )
    )
    return {storage: f"b{number}" for number, storage in enumerate(dict.fromkeys(used))}


def _type(x: Tensor) -> str:
    return f"{dtypes.name(x.dtype)} {shape_text(x.shape)}"


def _comment(origin: Sequence[str]) -> str:
    return f"  // {plain(', '.join(origin))}" if origin else ""
