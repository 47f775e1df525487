"""Finds the op for a node: among a session's own, wgonnx's, and ONNX's function bodies."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar, get_type_hints, overload
from weakref import WeakKeyDictionary

from wgonnx import ops
from wgonnx.errors import UnsupportedError, catching_bugs
from wgonnx.model import Graph, Node, ValueInfo, expand_function, has_function
from wgonnx.ops.calling import Needed, Op
from wgonnx.ops.microsoft.refused import advice
from wgonnx.ops.refusals import REFUSED, refuse_complex
from wgonnx.ops.string_views import Moves
from wgonnx.tensor import Tensor, Value

F = TypeVar("F", bound=Callable[..., Any])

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
    named = (p for p in parameters if p.kind == p.KEYWORD_ONLY)
    return {p.name: Needed(hints[p.name]) if p.default is p.empty else hints[p.name] for p in named}


@cache
def registered() -> dict[tuple[str, str], list[Op]]:
    """Every op by its domain and name, newest version first."""
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _registered


class Operators:
    """The ops that one session has: its user's own, and behind those wgonnx's."""

    def __init__(self, own: Iterable[Op] = ()) -> None:
        self.own: dict[tuple[str, str], list[Op]] = {}
        for entry in sorted(own, key=lambda entry: -entry.since):
            self.own.setdefault((entry.domain, entry.name), []).append(entry)

    def find(self, node: Node) -> Op | None:
        key = node.domain, node.op
        versions = (*self.own.get(key, ()), *registered().get(key, ()))
        return next((version for version in versions if version.since <= node.opset), None)

    def call(self, node: Node, inputs: Sequence[Value]) -> list[Value] | Graph:
        with catching_bugs():
            entry = self.find(node)
            result = self._standard_body(node, inputs) if entry is None else entry(node, inputs)
        if isinstance(result, Graph):
            return result
        return list(result) if isinstance(result, tuple) else [result]

    def input_names(self, node: Node) -> list[str]:
        """What the op calls each of the node's inputs."""
        entry = self.find(node)
        parameters = entry.parameters if entry else []
        names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        return [names[n] if n < len(names) else f"input {n}" for n in range(len(node.inputs))]

    def lacks(self, node: Node) -> list[str]:
        """What is missing for this node, its subgraphs aside."""
        name = f"{node.domain}.{node.op}".lstrip(".")
        if (entry := self.find(node)) is not None:
            unknown = sorted(node.attributes.keys() - entry.attributes)
            return [f"{name} with the attribute {attribute!r}" for attribute in unknown]
        if reason := REFUSED.get((node.domain, node.op)) or advice(node.domain, node.op):
            return [f"{name} ({reason})"]
        return [] if has_function(node) else [f"{name} (opset {node.opset})"]

    def unsupported(self, graph: Graph) -> dict[str, list[str]]:
        """All that is missing, each with the labels of the nodes that need it."""
        found: dict[str, list[str]] = defaultdict(list)
        for node in graph.walk():
            for lack in self.lacks(node):
                found[lack].append(node.label)
        return dict(sorted(found.items()))

    def require_supported(self, graph: Graph) -> None:
        refuse_complex(graph)
        listing = "".join(
            f"\n  {lack}: node {first!r}" + f" and {len(others)} more" * bool(others)
            for lack, (first, *others) in self.unsupported(graph).items()
        )
        if listing:
            raise UnsupportedError(f"the model uses operators that wgonnx does not have:{listing}")

    def _standard_body(self, node: Node, inputs: Sequence[Value]) -> Graph:
        """ONNX's own definition of the op. It is kept, since plans are cached by their graph."""
        bodies = _bodies.setdefault(node, {})
        for pins in (False, True):  # ONNX can build some bodies only from known sizes.
            types = tuple(map(partial(_declared, pins=pins), node.inputs, inputs))
            if types not in bodies:
                bodies[types] = expand_function(node, types)
            if (body := bodies[types]) is not None:
                self.require_supported(body)
                return body
        raise UnsupportedError("wgonnx does not have this operator")


BUILT_IN = Operators()

_bodies: WeakKeyDictionary[Node, dict[Hashable, Graph | None]] = WeakKeyDictionary()


def _declared(name: str, value: Value, *, pins: bool) -> ValueInfo | None:
    if not isinstance(value, Tensor):
        return None
    shape = tuple(int(size) if pins or isinstance(size, int) else None for size in value.shape)
    return ValueInfo(name, value.dtype, shape)
