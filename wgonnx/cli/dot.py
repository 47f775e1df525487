"""Writes GraphViz text. Identifiers are our own numbers: a model's names appear only in labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from wgonnx.text import plain

MAX_LINE = 200
"""GraphViz refuses very long strings, and nobody reads them."""
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


class Drawing:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._lines = ['  node [shape=box, fontname="sans-serif"]', "  edge [fontsize=10]"]
        self._edges: list[str] = []
        self._indent = "  "

    def node(self, key: Hashable, lines: Iterable[str], shape: str = "") -> None:
        style = f", shape={shape}" if shape else ""
        self._lines.append(f"{self._indent}{self._id(key)} [label={_label(lines)}{style}]")

    def edge(self, source: Hashable, target: Hashable, lines: Iterable[str]) -> None:
        # Edges come last, since naming a node inside a cluster would move it there.
        self._edges.append(f"  {self._id(source)} -> {self._id(target)} [label={_label(lines)}]")

    @contextmanager
    def cluster(self, title: str) -> Iterator[None]:
        outer, self._indent = self._indent, self._indent + "  "
        self._lines.append(f"{outer}subgraph cluster_{len(self._lines)} {{")
        self._lines.append(f"{self._indent}label={_label([title])}")
        yield
        self._lines.append(f"{outer}}}")
        self._indent = outer

    def __str__(self) -> str:
        return "\n".join(["digraph {", *self._lines, *self._edges, "}"])

    def _id(self, key: Hashable) -> str:
        return f"n{self._numbers.setdefault(key, len(self._numbers))}"


def _label(lines: Iterable[str]) -> str:
    """In ASCII, which survives any terminal's encoding and any shell's redirection."""
    cut = (line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]}..." for line in map(plain, lines))
    text = "\\n".join(line.translate(_ESCAPES) for line in cut if line)
    return f'"{text.encode("ascii", "xmlcharrefreplace").decode()}"'
