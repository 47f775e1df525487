"""Austin Appleby's MurmurHash3, in its 32-bit form, with which pipelines hash their features."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wgonnx.errors import require
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.ops.strings import Array, matchable
from wgonnx.tensor import Tensor, bits, dtypes, full, maths, resolver
from wgonnx.tensor.dtypes import INT32, STRING, UINT32, UINT64


@op(domain=DOMAIN, lazy_strings=True)
def MurmurHash3(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    """Host: strings are hashed on the host."""
    seed %= 2**32
    if x.dtype == STRING:
        (hashes,) = resolver().apply(partial(_of_strings, seed=seed), [x], [(UINT32, x.shape)])
        hashes = hashes.reshape(x.shape)
    else:
        words = _words(x)
        hashes = _hash(full(x.shape, seed, UINT32), words, 4 * len(words), maths.shift_right)
    return hashes if positive else hashes.cast(INT32)


def _words(x: Tensor) -> list[Tensor]:
    """The bits of each number, lowest word first."""
    width = dtypes.bits(x.dtype)
    require(width in (32, 64), f"it takes strings, or numbers of 32 or 64 bits, not {x.dtype}")
    if width == 32:
        return [bits.reinterpret(x, UINT32)]
    both = bits.reinterpret(x, UINT64)
    return [both.cast(UINT32), maths.shift_right(both, 32).cast(UINT32)]


def _of_strings(texts: Array, *, seed: int) -> list[Array]:
    """Strings of one length are hashed side by side."""
    keys = [matchable(text).encode() for text in texts.flat]
    by_length = defaultdict(list)
    for position, key in enumerate(keys):
        by_length[len(key)].append(position)
    hashes = np.full(len(keys), seed, UINT32)
    for length, positions in by_length.items():
        padded = b"".join(keys[position] + bytes(-length % 4) for position in positions)
        words = np.frombuffer(padded, "<u4").reshape(len(positions), -(-length // 4))
        hashes[positions] = _hash(hashes[positions], list(words.T), length, np.right_shift)
    return [hashes.reshape(texts.shape)]


def _hash(state: Any, words: Sequence[Any], length: int, shift_right: Callable[..., Any]) -> Any:
    """For uint32 tensors or arrays, and keys of `length` bytes. The state begins as the seed."""

    def rotated(word: Any, count: int) -> Any:
        return word * 2**count | shift_right(word, 32 - count)

    for number, word in enumerate(words):
        state = state ^ rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        if number < length // 4:
            state = rotated(state, 13) * 5 + 0xE6546B64
    state = state ^ length
    for count, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = (state ^ shift_right(state, count)) * factor
    return state ^ shift_right(state, 16)
