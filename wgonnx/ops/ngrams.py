"""Counts n-grams. The known ones form a trie, which a shader descends from every position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.kernels.lookup import Index
from wgonnx.kernels.scatter import accumulate
from wgonnx.model import Node
from wgonnx.model.limits import check_shape, check_table
from wgonnx.ops.memo import once
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, arange, concat, constant, coordinates, dim, full, functions, where
from wgonnx.tensor.dtypes import FLOAT32, INT32, INT64, STRING


@op(lazy_strings=True)
def TfIdfVectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
    node: Node,
) -> Tensor:
    """Host: strings are looked up on the host, and counted on the device."""
    require(mode in ("TF", "IDF", "TFIDF"), f"mode cannot be {mode!r}")
    require(0 < min_gram_length <= max_gram_length, "the range of gram lengths is empty")
    require(max_skip_count >= 0, "max_skip_count is negative")
    require(bool(pool_int64s) != bool(pool_strings), "it needs a pool: integers or strings")
    require_fit(x.rank in (1, 2), f"the input must have 1 or 2 axes, but has {x.rank}")
    trie = once(node, lambda: _Trie.of(pool_strings or pool_int64s, ngram_counts, ngram_indexes))
    longest = min(max_gram_length, len(ngram_counts))
    require(min_gram_length <= longest, "the pool has no n-grams of these lengths")

    tokens = trie.tokens.find(x).reshape([dim.product(x.shape[:-1]), x.shape[-1]])
    rows, length = tokens.shape
    hits = [trie.columns.take(0, tokens)] if min_gram_length == 1 else []
    gaps = dim.minimum(max_skip_count + 1, length)
    row, skip, start = coordinates([rows, gaps, length])
    places = tokens.unsqueeze(1)
    for depth in range(1, longest):
        position = start + (skip + 1) * depth
        token = tokens.pick(row, functions.minimum(position, length - 1))
        places = trie.descend(places, where(position < length, token, trie.tokens.size))
        if depth >= min_gram_length - 1:
            hits.append(trie.columns.take(0, places).reshape([rows, gaps * length]))

    width = max(ngram_indexes) + 1
    counts = _histogram(concat(hits, 1), width).cast(FLOAT32).reshape([*x.shape[:-1], width])
    counts = functions.minimum(counts, 1) if mode == "IDF" else counts
    if mode == "TF" or not weights:
        return counts
    require(len(weights) == len(ngram_indexes), f"it needs {len(ngram_indexes)} weights")
    check_table(width)
    by_column = np.zeros(width, FLOAT32)
    by_column[list(ngram_indexes)] = weights
    return counts * constant(by_column)


def _histogram(x: Tensor, bins: int) -> Tensor:
    """For each row, how often it holds each number below `bins`. A -1 counts for none."""
    rows = x.shape[0]
    slots = (arange(rows).unsqueeze(1) * bins + functions.maximum(x, 0)).flatten()
    ones = (x >= 0).cast(INT32).reshape([x.size, 1])
    return accumulate(full([rows * bins, 1], 0, INT32), slots, ones, functions.add)


@dataclass(frozen=True)
class _Trie:
    """Its places are the tokens, a dead end, the edges, and the dead end of a missing edge."""

    tokens: Index
    edges: Index
    columns: Tensor
    """For each place, the output column of the n-gram that ends there, or -1."""

    @classmethod
    def of(cls, pool: Sequence[Any], starts: Sequence[int], columns: Sequence[int]) -> _Trie:
        grams = []
        for size, (start, stop) in enumerate(pairwise([*starts, len(pool)]), 1):
            fits = 0 <= start <= stop <= len(pool) and (stop - start) % size == 0
            require(fits, f"ngram_counts does not cut the pool into {size}-grams")
            grams += [pool[first : first + size] for first in range(start, stop, size)]
        require(len(grams) == len(columns), f"ngram_indexes must list {len(grams)} columns")
        require(min(columns) >= 0, "ngram_indexes holds a negative number")
        check_shape([max(columns) + 1], "a row of its result")

        tokens = {token: number for number, token in enumerate(dict.fromkeys(pool))}
        base = len(tokens) + 1
        edges: dict[int, int] = {}
        ends = []
        for first, *others in grams:
            place = tokens[first]
            for token in others:
                place = edges.setdefault(place * base + tokens[token], base + len(edges))
            ends.append(place)
        table = np.full(base + len(edges) + 1, -1, INT32)
        table[ends] = columns
        keys = np.array(list(tokens), STRING if isinstance(pool[0], str) else INT64)
        return cls(Index(keys), Index(np.array(list(edges), INT64)), constant(table))

    def descend(self, places: Tensor, tokens: Tensor) -> Tensor:
        base = self.tokens.size + 1
        return self.edges.find(places.cast(INT64) * base + tokens.cast(INT64)) + base
