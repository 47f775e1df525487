"""Operators of your own. docs/extending.md has the whole of it.

>>> @op(domain="my")
... def Twice(x: Tensor) -> Tensor:
...     return x + x
>>> wgonnx.Session("model.onnx", ops=[Twice])
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, overload

from wgonnx.compiler.trace import Environment, Tracer
from wgonnx.errors import InputError, require
from wgonnx.model import Graph, Node, ValueInfo
from wgonnx.ops.own import MARK
from wgonnx.ops.registry import BUILT_IN
from wgonnx.tensor import Out, Tensor, Value, constant, launch_all
from wgonnx.tensor.core import ORIGIN
from wgonnx.tensor.launches import OwnTemplate

__all__ = ["Out", "Tensor", "builtin", "constant", "launch", "op", "require"]

F = TypeVar("F", bound=Callable[..., Any])


@overload
def op(function: F, /) -> F: ...
@overload
def op(*, domain: str = ..., name: str = ..., since: int = ...) -> Callable[[F], F]: ...
def op(function: Any = None, /, *, domain: str = "", name: str = "", since: int = 1) -> Any:
    """Mark a function as an operator. Only the sessions that are given it will use it.

    Its positional parameters take the node's inputs, and its keyword-only ones the attributes.
    name: the operator's, if that is not the function's.
    since: the first version of the domain that it serves.
    """

    def mark(function: F) -> F:
        if not callable(function):
            raise InputError(f'op takes keywords, as in @op(domain="my"), not {function!r}')
        setattr(function, MARK, (name or function.__name__, _domain(domain), since))
        return function

    return mark if function is None else mark(function)


def launch(template: str | os.PathLike[str], /, **arguments: Any) -> Any:
    """Run a WGSL template, given as text or as a path. Gives a Tensor for each `Out`.

    A Tensor `x` gives the template `load_x`, and an `Out` named `y` gives it `store_y`. Other
    arguments are its variables, but for `items`, `workgroups`, `lanes`, `reread` and `work`.
    """
    if isinstance(template, str) and "{" in template:
        own = OwnTemplate("own", template)
    else:
        path = Path(template)
        own = OwnTemplate(path.stem, path.read_text(encoding="utf-8-sig"))
    first, *others = results = launch_all(own, in_range=False, **arguments)
    hash(first.sources[0].details)  # A variable that cannot be a key fails here, in its op.
    return tuple(results) if others else first


def builtin(
    name: str,
    /,
    *inputs: Tensor | None,
    domain: str = "",
    opset: int = 23,
    outputs: int = 1,
    **attributes: Any,
) -> Any:
    """Call one of wgonnx's operators, as in `builtin("Softmax", x, axis=-1)`."""
    names = tuple("" if x is None else f"input {n}" for n, x in enumerate(inputs))
    made = tuple(f"output {n}" for n in range(outputs))
    given = {key: tuple(x) if isinstance(x, list) else x for key, x in attributes.items()}
    node = Node(name, _domain(domain), opset, "".join(ORIGIN.get()), names, made, given)
    graph = Graph(name, (), tuple(map(ValueInfo, made)), (node,), {})
    if not all(isinstance(x, Tensor | None) for x in inputs):
        raise TypeError(f"the inputs of {name} must be Tensors: `constant` makes one of an array")
    BUILT_IN.require_supported(graph)
    scope: dict[str, Value] = dict(zip(names, inputs, strict=True))
    results = Tracer(scope, Environment(BUILT_IN)).run(((graph, 0),))
    return results[0] if outputs == 1 else tuple(results)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
