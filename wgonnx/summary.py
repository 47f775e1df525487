"""How a session shows itself at the prompt and in a notebook."""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx import text
from wgonnx.model import Graph, ValueInfo

SHOWN_VALUES = 4
"""On one line. A decoder has two inputs and two outputs for each of its layers."""
_HEADERS = ("", "Name", "Type", "Shape")


def as_line(inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo], adapter: str) -> str:
    return text.plain(f"<Session ({_listed(inputs)}) -> ({_listed(outputs)}) on {adapter}>")


def as_html(graph: Graph, inputs: Sequence[ValueInfo], adapter: str) -> str:
    rows = [
        (role, info.name, _type(info), text.shape_text(info.shape))
        for role, infos in (("input", inputs), ("output", graph.outputs))
        for info in infos
    ]
    nodes = sum(1 for _ in graph.walk())
    caption = f"{graph.name or 'A model'}: {nodes:,} node{'s' * (nodes != 1)}, on {adapter}"
    return text.html_table(_HEADERS, rows, caption)


def _listed(infos: Sequence[ValueInfo]) -> str:
    words = [f"{i.name}: {_type(i)} {text.shape_text(i.shape)}" for i in infos[:SHOWN_VALUES]]
    if len(infos) > SHOWN_VALUES:
        words.append(f"{len(infos) - SHOWN_VALUES} more")
    return ", ".join(words)


def _type(info: ValueInfo) -> str:
    """A tensor of numbers goes by NumPy's name, and anything else by ONNX's."""
    if info.type.startswith("tensor(") and info.dtype is not None and not info.dtype.hasobject:
        return str(info.dtype)
    return info.type or "any type"
