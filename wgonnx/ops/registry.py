"""Finds the function for a node, and hands it the node's inputs and attributes.

An op is a function with the ONNX name. Inputs are positional and attributes are keyword-only:

    @op
    def Tile(x: Tensor, repeats: Ints) -> Tensor: ...

An input that is left out is `None`, or the parameter's default. A positional parameter that gets
no input takes the attribute of its name, so `axes` arrives alike at every opset. An annotation
such as `Ints` asks for the value on the host. The keywords `outputs` and `node` are no
attributes: they give the number of outputs that the node lists, and the node itself.

An op returns a value, a tuple of values, or a `Graph` that is traced in its place.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any, TypeGuard, TypeVar, get_type_hints, overload
from weakref import WeakKeyDictionary

from wgonnx import ops
from wgonnx.errors import ModelError, UnsupportedError, require
from wgonnx.model import Graph, Node, ValueInfo, expand_function, has_function
from wgonnx.ops.attributes import Converter, converter, takes_sequences
from wgonnx.ops.refusals import REFUSED, refuse_complex
from wgonnx.ops.string_views import Moves, has_varying_strings, on_every_run
from wgonnx.tensor import Dim, Tensor, Value, constant, dtypes
from wgonnx.tensor.leaves import Input
from wgonnx.tensor.queries import array_of, dims_of, floats_of
from wgonnx.tensor.sequences import is_sequence

F = TypeVar("F", bound=Callable[..., Any])

_IGNORED_ATTRIBUTES = frozenset({"consumed_inputs"})
"""A hint to allocators, from the first opsets."""


def _dims(value: Any) -> tuple[Dim, ...]:
    return tuple(dims_of(value) if isinstance(value, Tensor) else value)


def _ints(value: Any) -> tuple[int, ...]:
    return tuple(map(int, _dims(value)))


def _floats(value: Any) -> tuple[float, ...]:
    return tuple(floats_of(value) if isinstance(value, Tensor) else value)


def _single(convert: Callable[[Any], Sequence[Any]]) -> Callable[[Any], Any]:
    def single(value: Any) -> Any:
        values = convert(value)
        require(len(values) == 1, f"expected a single value, but got {len(values)}")
        return values[0]

    return single


Dims = Annotated[tuple[Dim, ...], _dims]
"""Integers that stay symbolic, so that new values need no new plan: sizes and positions."""
Size = Annotated[Dim, _single(_dims)]
Ints = Annotated[tuple[int, ...], _ints]
"""Integers on whose very values the plan depends: axes, steps."""
Int = Annotated[int, _single(_ints)]
Floats = Annotated[tuple[float, ...], _floats]
Float = Annotated[float, _single(_floats)]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    lazy_strings: bool
    """Whether it takes fed strings as they come. Others get them as constants of the plan."""
    moves_strings: Moves | None
    """Set for an op that only moves or compares elements: see `string_views`."""
    further_attributes: Mapping[str, Any]
    """The types of those that it hands on through `**keywords`, or reads from its node."""

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def attributes(self) -> frozenset[str]:
        """The names that it accepts."""
        named = (p.name for p in self.parameters if p.kind != p.VAR_KEYWORD)
        return _IGNORED_ATTRIBUTES.union(named, self.further_attributes)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return {**self.further_attributes, **get_type_hints(self.function, include_extras=True)}

    @cached_property
    def _converters(self) -> dict[str, Converter | None]:
        return {name: converter(name, hint) for name, hint in self._hints.items()}

    def __call__(self, node: Node, inputs: Sequence[Value]) -> Any:
        self._refuse_stray_sequences(node, inputs)
        if self.lazy_strings:
            return self._call(node, inputs)
        if self.moves_strings and has_varying_strings(inputs, self.moves_strings):
            return on_every_run(partial(self._call, node), inputs)
        return self._call(node, [constant(array_of(x)) if _is_fed_string(x) else x for x in inputs])

    def _refuse_stray_sequences(self, node: Node, inputs: Sequence[Value]) -> None:
        for position, x in enumerate(inputs):
            if is_sequence(x):
                ahead = [p for p in self.parameters[: position + 1] if p.kind < p.KEYWORD_ONLY]
                fits = ahead and takes_sequences(self._hints[ahead[-1].name])
                require(fits, f"{node.inputs[position]!r} is a sequence, where it takes a tensor")

    def _call(self, node: Node, inputs: Sequence[Value]) -> Any:
        given = {**node.attributes, "outputs": len(node.outputs), "node": node}
        pending = list(inputs)
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in self.parameters:
            if parameter.kind == parameter.VAR_POSITIONAL:
                positional += pending
                pending = []
            elif parameter.kind == parameter.VAR_KEYWORD:
                further = self.further_attributes.keys() & node.attributes.keys()
                keywords |= {name: self._converted(name, given[name]) for name in further}
            elif parameter.kind == parameter.KEYWORD_ONLY:
                keywords[parameter.name] = self._bound(parameter, given.get(parameter.name))
            else:
                value = pending.pop(0) if pending else None
                value = node.attributes.get(parameter.name) if value is None else value
                positional.append(self._bound(parameter, value))
        if any(value is not None for value in pending):
            raise ModelError(f"it has {len(inputs)} inputs, but takes {len(positional)}")
        return self.function(*positional, **keywords)

    def _converted(self, name: str, value: Any) -> Any:
        convert = self._converters.get(name)
        return convert(value) if convert else value

    def _bound(self, parameter: inspect.Parameter, value: Any) -> Any:
        if value is not None:
            return self._converted(parameter.name, value)
        if parameter.default is parameter.empty:
            if str(parameter.annotation).endswith("| None"):
                return None  # An optional input ahead of a required one cannot have a default.
            role = "attribute" if parameter.kind == parameter.KEYWORD_ONLY else "input"
            raise ModelError(f"it lacks the {role} {parameter.name!r}")
        return parameter.default


def _is_fed_string(x: Value) -> TypeGuard[Tensor]:
    return isinstance(x, Input) and x.dtype == dtypes.STRING


_registered: dict[tuple[str, str], list[Op]] = {}


@overload
def op(function: F, /) -> F: ...
@overload
def op(
    *,
    name: str = ...,
    domain: str = ...,
    since: int = ...,
    lazy_strings: bool = ...,
    moves_strings: Moves | None = ...,
    attributes: Mapping[str, Any] = ...,
) -> Callable[[F], F]: ...
def op(
    function: Any = None,
    /,
    *,
    name: str = "",
    domain: str = "",
    since: int = 1,
    lazy_strings: bool = False,
    moves_strings: Moves | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> Any:
    """Register an op. Give `since` only where an opset changed its meaning.

    `attributes` are those that it accepts without having a parameter for each, with their types.
    """

    def register(function: F) -> F:
        entry = Op(
            name or function.__name__,
            domain,
            since,
            function,
            lazy_strings,
            moves_strings,
            attributes or {},
        )
        versions = _registered.setdefault((domain, entry.name), [])
        assert all(v.since != since for v in versions), f"{entry.name} is registered twice"
        versions.append(entry)
        versions.sort(key=lambda version: -version.since)
        return function

    return register if function is None else register(function)


def attributes_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The attributes of an op and their types, for another that hands them on to it."""
    parameters = inspect.signature(function).parameters.values()
    hints = get_type_hints(function, include_extras=True)
    return {p.name: hints[p.name] for p in parameters if p.kind == p.KEYWORD_ONLY}


@cache
def registered() -> dict[tuple[str, str], list[Op]]:
    """Every op by its domain and name, newest version first."""
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _registered


def find(node: Node) -> Op | None:
    versions = registered().get((node.domain, node.op), ())
    return next((version for version in versions if version.since <= node.opset), None)


def call(node: Node, inputs: Sequence[Value]) -> list[Value] | Graph:
    entry = find(node)
    if entry is None:
        return _standard_body(node, inputs)
    result = entry(node, inputs)
    if isinstance(result, Graph):
        return result
    return list(result) if isinstance(result, tuple) else [result]


_bodies: WeakKeyDictionary[Node, dict[Hashable, Graph | None]] = WeakKeyDictionary()


def _standard_body(node: Node, inputs: Sequence[Value]) -> Graph:
    """ONNX's own definition of the op. It is kept, since plans are cached by their graph."""
    bodies = _bodies.setdefault(node, {})
    for pins in (False, True):  # ONNX can build some bodies only from known sizes.
        types = tuple(map(partial(_declared, pins=pins), node.inputs, inputs))
        if types not in bodies:
            bodies[types] = expand_function(node, types)
        if (body := bodies[types]) is not None:
            require_supported(body)
            return body
    raise UnsupportedError("wgonnx does not have this operator")


def _declared(name: str, value: Value, *, pins: bool) -> ValueInfo | None:
    if not isinstance(value, Tensor):
        return None
    shape = tuple(int(size) if pins or isinstance(size, int) else None for size in value.shape)
    return ValueInfo(name, value.dtype, shape)


def input_names(node: Node) -> list[str]:
    """What the op calls each of the node's inputs."""
    entry = find(node)
    parameters = entry.parameters if entry else []
    names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    return [names[n] if n < len(names) else f"input {n}" for n in range(len(node.inputs))]


def unsupported(graph: Graph) -> Iterator[tuple[Node, str]]:
    """The nodes that we cannot run, each with what it is that we lack."""
    for node in graph.walk():
        name = f"{node.domain}.{node.op}".lstrip(".")
        entry = find(node)
        if reason := REFUSED.get((node.domain, node.op)):
            yield node, f"{name} ({reason})"
        elif entry is None:
            if not has_function(node):
                yield node, f"{name} (opset {node.opset})"
        else:
            for attribute in node.attributes.keys() - entry.attributes:
                yield node, f"{name} with the attribute {attribute!r}"


def require_supported(graph: Graph) -> None:
    refuse_complex(graph)
    found = list(unsupported(graph))
    if found:
        counts = Counter(lack for _, lack in found)
        first = {lack: node for node, lack in reversed(found)}
        lines = [
            f"\n  {lack}: node {first[lack].label!r}"
            + (f" and {count - 1} more" if count > 1 else "")
            for lack, count in sorted(counts.items())
        ]
        raise UnsupportedError(
            f"the model uses operators that wgonnx does not have:{''.join(lines)}"
        )
