"""Counts a shader's workgroup memory. wgpu never does, and drivers misbehave past the limit."""

from __future__ import annotations

import re

from wgonnx.wgsl.constants import definitions_in, value_of

_VARIABLE = re.compile(r"var<workgroup>\s*\w+\s*:\s*([^;]+);")
_SCALAR_BYTES = {"f16": 2, "h": 2, "u64": 8, "i64": 8}


def workgroup_bytes(source: str) -> int:
    """As WebGPU counts it: each variable rounded up to 16 bytes."""
    types = _VARIABLE.findall(source)
    definitions = definitions_in(source) if types else {}
    return sum(-(-_bytes(text, definitions) // 16) * 16 for text in types)


def _bytes(text: str, definitions: dict[str, str]) -> int:
    text = definitions.get(text, text)
    if array := re.fullmatch(r"array<(.+),\s*(.+)>", text):
        return _bytes(array[1], definitions) * value_of(array[2], definitions)
    if vector := re.fullmatch(r"vec([234])<?(\w+)>?", text):
        return (2 if vector[1] == "2" else 4) * _SCALAR_BYTES.get(vector[2], 4)
    assert re.fullmatch(r"[fiu]\d\d|bool|atomic<.32>", text), f"cannot tell the size of {text}"
    return _SCALAR_BYTES.get(text, 4)
