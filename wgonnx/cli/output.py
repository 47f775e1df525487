"""What commands print: tables for people, and JSON for programs."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wgonnx import text

if TYPE_CHECKING:
    from wgonnx.model import ValueInfo

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def complain(kind: str, message: object) -> None:
    print(f"wgonnx: {kind}: {text.plain_lines(message)}", file=sys.stderr)


def print_now(piece: str) -> None:
    """What a model has written. A pipe gets it as it is, and a terminal no control characters."""
    if sys.stdout.isatty():
        piece = _CONTROL.sub(lambda found: text.plain(found[0]), piece)
    print(piece, end="", flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: str = "") -> None:
    """A table and a blank line, or nothing if there are no rows. See `wgonnx.text.table`."""
    from rich.console import Console  # `--help` imports this module, and should not wait for it.
    from rich.text import Text

    head, _, body = text.table(headers, rows, right).partition("\n")
    if body:
        Console().print(Text(head, style="bold"), soft_wrap=True)
        print(body, end="\n\n")


def print_facts(facts: Mapping[str, object]) -> None:
    """One `name: value` a line, and a blank line. Empty values are left out."""
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        if value != "":
            print(f"{name + ':':{width}}{text.plain(value)}")
    print()


def type_text(info: ValueInfo) -> str:
    """Such as 'float32 [batch, 10]', or ONNX's spelling for a sequence, an optional or a map."""
    if info.dtype is None or not info.type.startswith("tensor"):
        return info.type or "unknown"
    return f"{_element(info)} {text.shape_text(info.shape)}"


def value_as_json(info: ValueInfo) -> dict[str, Any]:
    return {"name": info.name, "type": info.type, "dtype": _element(info), "shape": info.shape}


def _element(info: ValueInfo) -> str | None:
    return None if info.dtype is None else info.dtype.name.replace("object", "string")


def print_json(report: object) -> None:
    print(json.dumps(_standard(report), indent=2, allow_nan=False))


def _standard(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers, so these become strings."""
    if isinstance(value, dict):
        return {key: _standard(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_standard(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return str(value) if isinstance(value, complex) else value
