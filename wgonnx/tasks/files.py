"""Text and JSON as people save them, and the libraries that the extras bring."""

from __future__ import annotations

import codecs
import importlib
import json
import warnings
from pathlib import Path
from typing import Any

from wgonnx.errors import InputError, WgonnxError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        advice = f'Install it with: pip install "wgonnx[{extra}]"'
        raise WgonnxError(f"{purpose} needs the extra {extra!r}.\n  {advice}") from None


def read_text(path: Path) -> str:
    return decoded(path.read_bytes(), path)


def decoded(data: bytes, source: object) -> str:
    """UTF-8, UTF-16 or Windows' Western encoding, with any line ends."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        content = data.decode(encoding)
    except UnicodeDecodeError:
        encoding, content = "cp1252", data.decode("cp1252", errors="replace")
    if "\0" in content:
        raise InputError(
            f"{source} is not a text file, or is in an unknown encoding: save as UTF-8"
        )
    if encoding == "cp1252":
        message = f"{source} is not UTF-8, and was read as Windows-1252: save as UTF-8 to be sure"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return content.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def parse_json(content: str, source: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None
