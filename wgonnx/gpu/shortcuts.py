"""The only code that reaches into wgpu-py's private parts. It saves host time, and nothing else.

Each shortcut checks that those parts are as expected, and otherwise leaves wgpu-py alone.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any


@cache
def speed_up_type_lookup() -> None:
    """Spare cffi most of its C parsing, which otherwise takes a third of a cold start.

    To read a type name such as "WGPUBufferDescriptor *", cffi declares all of wgpu's typedefs
    anew and parses them: 15 ms for each of some fifty names. It needs only those in the name.
    """
    try:
        from cffi.cparser import Parser
        from wgpu.backends.wgpu_native._ffi import ffi

        declarations, parse_in_full = ffi._parser._declarations, ffi._parser.parse_type
    except (ImportError, AttributeError):
        return

    def parse_type(text: str) -> Any:
        words = re.findall(r"\w+", text)
        if not {"struct", "union", "enum"}.isdisjoint(words):
            return parse_in_full(text)
        parser = Parser()
        keys = (f"typedef {word}" for word in words)
        parser._declarations = {key: declarations[key] for key in keys if key in declarations}
        return parser.parse_type(text)

    ffi._parser.parse_type = parse_type
