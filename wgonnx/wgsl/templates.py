"""Renders the Jinja templates of shaders/.

`{{ value }}` prints a Python value as WGSL: an int as `64u`, a float as an exact literal, and a
symbolic size as a uniform. So one text serves both fixed and varying sizes.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from numbers import Integral
from typing import Any

import jinja2
import numpy as np

from wgonnx.tensor import dtypes
from wgonnx.tensor.dim import Dim, Expr
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.launches import Code, Kernel, OwnTemplate
from wgonnx.wgsl.library import SHADERS, without_comments
from wgonnx.wgsl.numbers import Number, size_word
from wgonnx.wgsl.unrolling import unrolled

_ACCESSOR = re.compile(r"\b(apply4?|load4?|store4?|atomic[A-Z][A-Za-z]+)_(\w+)\(")
_ALIAS = re.compile(r"^alias (\w+) = ([^;]+);\n", re.MULTILINE)
_SIZES = "sizes used"


@dataclass(frozen=True)
class Rendered:
    text: str
    numbers: tuple[Number, ...]
    """The text calls these `sizes.s0`, `sizes.s1`..."""
    accessors: tuple[tuple[str, str], ...]
    """The generated functions that it calls, such as ('load4', 'x')."""

    def reads_back(self, output: str) -> bool:
        return any(name == output and "store" not in verb for verb, name in self.accessors)


class _Choice:
    """A string that may have come from a model. It can be compared, but is never code."""

    def __init__(self, value: str) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return self._value == other

    def __hash__(self) -> int:
        return hash(self._value)

    def __str__(self) -> str:
        raise TypeError("a template may print a string only if it is marked as Code")


@dataclass(frozen=True)
class _Uniform:
    """A size that prints as a mark of its own, whatever its value."""

    name: str
    number: Number = field(compare=False)


def render(kernel: Kernel) -> Rendered:
    sizes: dict[Expr | _Uniform, int] = {}
    variables = {name: _shielded(value) for name, value in kernel.parameters}
    for names, kind in ((kernel.shareable, size_word), (kernel.unbaked, Number)):
        variables.update({name: _marked(name, variables[name], kind) for name in names})
    template = _compiled(kernel.template)
    text = without_comments(template.render({**variables, "lanes": kernel.lanes, _SIZES: sizes}))
    text = unrolled(f"const LANES = {kernel.lanes}u;\n\n{_without_aliases(text).strip()}")
    tensors = {*kernel.inputs, *(name for name, _, _ in kernel.outputs)}
    accessors = {(verb, name): None for verb, name in _ACCESSOR.findall(text) if name in tensors}
    values = tuple(size.number if isinstance(size, _Uniform) else Number(size) for size in sizes)
    return Rendered(text, values, tuple(accessors))


def literal(value: Any, dtype: DType) -> str:
    """One element of this type."""
    match dtypes.kind(dtype):
        case "f32":
            number = float(dtypes.convert(np.asarray(value), np.float32))
            if math.isfinite(number) and (abs(number) >= 2**-126 or str(number) == "0.0"):
                return f"{re.sub(r'[.]?0*p', 'p', number.hex())}f"
            return f"from_bits({struct.unpack('I', struct.pack('f', number))[0]:#x}u)"
        case "f64":
            return literal(np.float64(value).view(np.uint64), dtypes.UINT64)
        case "i32":
            return f"i32({int(value)})"
        case "u32" | "bool":
            return f"{int(value)}u"
        case _:
            return f"vec2u({int(value) % 2**32}u, {int(value) % 2**64 >> 32}u)"


def _without_aliases(text: str) -> str:
    """wgpu takes an alias for a type of its own, and gives DX12 the same function once for each."""
    while alias := _ALIAS.search(text):
        text = re.sub(rf"\b{alias[1]}\b", alias[2], text.replace(alias[0], ""))
    return text


def _marked(name: str, value: Any, kind: Callable[[Dim], Number]) -> Any:
    if isinstance(value, tuple):
        return tuple(_Uniform(f"{name} {number}", kind(size)) for number, size in enumerate(value))
    return _Uniform(name, kind(value))


def _shielded(value: Any) -> Any:
    if isinstance(value, tuple) and type(value) is tuple:
        return tuple(map(_shielded, value))
    return _Choice(value) if isinstance(value, str) and not isinstance(value, Code) else value


@jinja2.pass_context
def _as_wgsl(context: jinja2.runtime.Context, value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Integral):
        return f"{int(value) % 2**32}u"
    if isinstance(value, float | np.floating):
        return f"({literal(value, dtypes.FLOAT32)})"
    if isinstance(value, Expr | _Uniform):
        sizes = context[_SIZES]
        return f"sizes.s{sizes.setdefault(value, len(sizes))}"
    return dtypes.wgsl(value) if isinstance(value, np.dtype) else value


@lru_cache(maxsize=256)
def _compiled(template: str | OwnTemplate) -> jinja2.Template:
    if isinstance(template, OwnTemplate):
        return _environment().from_string(template.text)
    return _environment().get_template(template)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHADERS),
        undefined=jinja2.StrictUndefined,
        finalize=_as_wgsl,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
