"""Counts a shader's workgroup memory. wgpu never does, and drivers misbehave past the limit."""

from __future__ import annotations

import ast
import operator
import re

_VARIABLE = re.compile(r"var<workgroup>\s*\w+\s*:\s*([^;]+);")
_DEFINITION = re.compile(r"\b(?:const|alias)\s+(\w+)\s*(?::\s*\w+\s*)?=\s*([^;]+);")
_SCALAR_BYTES = {"f16": 2, "h": 2, "u64": 8, "i64": 8}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def workgroup_bytes(source: str) -> int:
    """As WebGPU counts it: each variable rounded up to 16 bytes."""
    types = _VARIABLE.findall(source)
    definitions = dict(_DEFINITION.findall(source)) if types else {}
    return sum(-(-_bytes(text, definitions) // 16) * 16 for text in types)


def _bytes(text: str, definitions: dict[str, str]) -> int:
    text = definitions.get(text, text)
    if array := re.fullmatch(r"array<(.+),\s*(.+)>", text):
        return _bytes(array[1], definitions) * _value(array[2], definitions)
    if vector := re.fullmatch(r"vec([234])<?(\w+)>?", text):
        return (2 if vector[1] == "2" else 4) * _SCALAR_BYTES.get(vector[2], 4)
    assert re.fullmatch(r"[fiu]\d\d|bool|atomic<.32>", text), f"cannot tell the size of {text}"
    return _SCALAR_BYTES.get(text, 4)


def _value(text: str, definitions: dict[str, str]) -> int:
    """Of a constant expression. Without its suffixes, WGSL's arithmetic parses as Python's."""

    def of(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return _value(definitions[name], definitions)
            case ast.BinOp(left=left, op=op, right=right):
                return int(_OPERATORS[type(op)](of(left), of(right)))
        raise AssertionError(f"cannot work out {text}")

    return of(ast.parse(re.sub(r"\b(\d+)[ui]\b", r"\1", text).strip(), mode="eval").body)
