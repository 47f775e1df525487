"""Makes ops of the functions that a user has marked with `wgonnx.extend.op`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeAlias

from wgonnx.errors import InputError
from wgonnx.model import Weight
from wgonnx.ops.calling import Op
from wgonnx.ops.registry import Operators
from wgonnx.tensor import Tensor
from wgonnx.tensor.leaves import Constant

OwnOps: TypeAlias = Iterable[Callable[..., Any]]
MARK = "_wgonnx_op"
"""The attribute of a marked function that holds its name, domain and first opset."""


def as_tuple(ops: OwnOps) -> tuple[Callable[..., Any], ...]:
    if not isinstance(ops, Iterable) or isinstance(ops, str):
        raise InputError(f"ops must be a list of functions, not {ops!r}")
    return tuple(dict.fromkeys(map(_marked, ops)))


def operators_with(ops: OwnOps) -> Operators:
    entries: dict[tuple[str, str, int], Op] = {}
    for function in as_tuple(ops):
        name, domain, since = mark = getattr(function, MARK)
        if mark in entries:
            raise InputError(f"ops has two functions for {f'{domain}.{name}'.lstrip('.')}")
        entries[mark] = Op(name, domain, since, _on_tensors(function))
    return Operators(entries.values())


def _marked(function: Callable[..., Any]) -> Callable[..., Any]:
    if not hasattr(function, MARK):
        raise InputError(f"{function!r} is no op: put @wgonnx.extend.op(domain=...) above it")
    return function


def _on_tensors(function: Callable[..., Any]) -> Callable[..., tuple[Tensor, ...]]:
    """A user's op sees no `Weight`, and may give nothing but tensors."""

    @wraps(function)
    def call(*inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
        tensors = {name: Constant(x) for name, x in attributes.items() if isinstance(x, Weight)}
        result = function(*inputs, **attributes | tensors)
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        for x in results:
            if not isinstance(x, Tensor):
                raise TypeError(f"{function.__name__} must return Tensors, not {type(x).__name__}")
        return results

    return call
