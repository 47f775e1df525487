"""Hands a node's inputs and attributes to the function of its op.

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

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeGuard, get_type_hints

from wgonnx.errors import ModelError, require
from wgonnx.model import Node
from wgonnx.ops.attributes import Converter, converter, takes_sequences
from wgonnx.ops.string_views import Moves, has_varying_strings, on_every_run
from wgonnx.tensor import Tensor, Value, constant, dtypes
from wgonnx.tensor.leaves import Input
from wgonnx.tensor.queries import array_of
from wgonnx.tensor.sequences import is_sequence

_IGNORED_ATTRIBUTES = frozenset({"consumed_inputs"})
"""A hint to allocators, from the first opsets."""


class Needed(NamedTuple):
    """The type of a further attribute that a node must have."""

    hint: Any


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    domain: str
    since: int
    function: Callable[..., Any]
    lazy_strings: bool = False
    """Whether it takes fed strings as they come. Others get them as constants of the plan."""
    moves_strings: Moves | None = None
    """Set for an op that only moves or compares elements: see `string_views`."""
    further_attributes: Mapping[str, Any] = field(default_factory=dict)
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
        further = {
            k: x.hint if isinstance(x, Needed) else x for k, x in self.further_attributes.items()
        }
        return further | get_type_hints(self.function, include_extras=True)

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
                fits = ahead and takes_sequences(self._hints.get(ahead[-1].name))
                require(fits, f"{node.inputs[position]!r} is a sequence, where it takes a tensor")

    def _call(self, node: Node, inputs: Sequence[Value]) -> Any:
        given = {**node.attributes, "outputs": len(node.outputs), "node": node}
        pending = list(inputs)
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in self.parameters:
            if parameter.kind == parameter.VAR_POSITIONAL:
                if None in pending and self._hints.get(parameter.name) is Tensor:
                    raise ModelError(
                        f"its input {len(positional) + pending.index(None)} is missing"
                    )
                positional += pending
                pending = []
            elif parameter.kind == parameter.VAR_KEYWORD:
                for name, hint in self.further_attributes.items():
                    if name in node.attributes:
                        keywords[name] = self._converted(name, given[name])
                    elif isinstance(hint, Needed):
                        raise ModelError(f"it lacks the attribute {name!r}")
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
