"""Text for people. Names come from untrusted files, so they must never steer a terminal."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_HARMLESS = "\xa0\u200c\u200d\u3000"
"""Spaces and joiners that ordinary writing needs, though Python does not call them printable."""


def plain(text: object) -> str:
    """One printable line: control characters are spelled out as in Python, such as '\\x1b'."""
    return "".join(c if c.isprintable() or c in _HARMLESS else ascii(c)[1:-1] for c in str(text))


def plain_lines(text: object) -> str:
    return "\n".join(map(plain, str(text).split("\n")))


def byte_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_UNITS[power]}" if power else f"{count} B"


def shape_text(shape: Iterable[object] | None) -> str:
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: str = "") -> str:
    """Aligned columns that never cut or wrap a cell, so that names can be copied and searched.

    `right` lists, with commas, the headers whose columns hold numbers.
    """
    from rich.cells import cell_len

    cells = [list(headers), *([plain(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = [header in right.split(",") for header in headers]

    def padded(cell: str, width: int, to_right: bool) -> str:
        space = " " * (width - cell_len(cell))
        return space + cell if to_right else cell + space

    return "\n".join("  ".join(map(padded, row, widths, numeric)).rstrip() for row in cells)


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[object]], numbers: slice) -> str:
    """A table for GitHub. `numbers` are the columns to align right. Short rows are filled up."""
    right = range(len(headers))[numbers]
    lines = [headers, ["--:" if n in right else "---" for n in range(len(headers))], *rows]

    def line(cells: Sequence[object]) -> str:
        texts = [plain(cell).replace("|", r"\|") for cell in cells]
        return f"| {' | '.join(texts + [''] * (len(headers) - len(texts)))} |"

    return "\n".join(map(line, lines))


def html_table(headers: Sequence[str], rows: Iterable[Sequence[object]], caption: str) -> str:
    """A table for a notebook, in which no cell can be taken for markup."""

    def element(tag: str, content: object) -> str:
        # Jupyter typesets whatever stands between dollar signs, unless they lie in two elements.
        escaped = html.escape(plain(content)).replace("$", "<span>$</span>")
        return f"<{tag}>{escaped}</{tag}>"

    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(element(tag, cell) for cell in cells)}</tr>"

    body = "\n".join(row("td", cells) for cells in rows)
    return (
        f"<table>\n{element('caption', caption)}\n"
        f"<thead>{row('th', headers)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
    )
