"""Expands `@unroll for (var n = 0u; n < COUNT; n++) { ... }`, our one addition to WGSL.

An array stays in registers only if all its indices are constants. Drivers unroll by rules of their
own, and not at all where wgpu has added its loop counter, so kernels cannot leave it to them.
"""

from __future__ import annotations

import re
from functools import lru_cache

from wgonnx.wgsl.constants import definitions_in, value_of

_HEAD = re.compile(r"@unroll for \(var (\w+) = 0u; \1 < ([^;]+); \1\+\+\) \{")
_BRACE = re.compile(r"[{}]")


@lru_cache(maxsize=256)  # Layers of different sizes have the same text.
def unrolled(source: str) -> str:
    """Each pass becomes a block in which the counter is a `const`."""
    definitions = definitions_in(source)
    for head in reversed(list(_HEAD.finditer(source))):  # Inner loops come first.
        end = _block_end(source, head.end())
        count, body = value_of(head[2], definitions), source[head.end() : end]
        passes = " ".join(f"{{ const {head[1]} = {n}u;{body}" for n in range(count))
        source = source[: head.start()] + passes + source[end:]
    return source


def _block_end(source: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(source, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise AssertionError("an unrolled loop has no end")
