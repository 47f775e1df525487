"""Random numbers, made in whichever shader reads them from a key and each element's position.

The host gives a node a new key each time it runs. The key is data, so the plan stays as it is.
"""

from __future__ import annotations

import itertools
import random
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.kernels.sort import least, sort_keys
from wgonnx.model import Node
from wgonnx.ops.attributes import Size
from wgonnx.ops.memo import once
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Function,
    Tensor,
    arange,
    checked,
    dim,
    dtypes,
    full,
    functions,
    resolver,
    where,
)
from wgonnx.tensor.dtypes import BOOL, FLOAT32, INT32, INT64, UINT64, DType
from wgonnx.text import shape_text

_uniform = Function("uniform", u64="uniform_of(threefry({0}, {1}).x)", result=FLOAT32)
_normal = Function("normal", u64="normal_of(threefry({0}, {1}))", result=FLOAT32)
_exponential = Function("exponential", u64="exponential_of(threefry({0}, {1}).x)", result=FLOAT32)


_rehearsing = ContextVar("rehearsing", default=False)
is_rehearsal = _rehearsing.get


@contextmanager
def rehearsal() -> Iterator[None]:
    """Runs meanwhile all draw the same numbers, and leave the sequences where they are."""
    token = _rehearsing.set(True)
    try:
        yield
    finally:
        _rehearsing.reset(token)


class _Keys:
    def __init__(self, seed: float | None) -> None:
        self._first = _first_key(seed)
        self._keys = itertools.count(self._first)

    def next(self) -> list[np.uint64]:
        return [np.uint64((self._first if is_rehearsal() else next(self._keys)) % 2**64)]


def _draw(distribution: Function, shape: Sequence[Dim], node: Node, seed: float | None) -> Tensor:
    require(all(size >= 0 for size in shape), f"the shape {shape_text(shape)} has a negative size")
    # The sequence belongs to the node, so that it goes on when a new shape needs a new plan.
    keys = once(node, lambda: _Keys(seed))
    (key,) = resolver().apply(keys.next, [], [(UINT64, ())])
    return distribution(key, arange(dim.product(shape)).reshape(shape).cast(UINT64))


_unseeded: list[random.Random] = [random.SystemRandom()]


def set_seed(seed: int) -> None:
    """Nodes that have no seed, and first run after this, draw the same numbers each time."""
    _unseeded[0] = random.Random(seed)


def _first_key(seed: float | None) -> int:
    """Seeds lie far apart, so that the keys which count up from them never meet."""
    if seed is None:
        return _unseeded[0].getrandbits(64)
    word = seed if isinstance(seed, int) else int.from_bytes(struct.pack(">f", seed))
    return (word ^ word >> 32) << 32


def _float_type(code: int | None, default: DType) -> DType:
    dtype = default if code is None else dtypes.from_onnx(code)
    require(dtypes.is_float(dtype), f"dtype must be a float type, not {dtypes.name(dtype)}")
    return dtype


@op
def RandomUniform(
    *,
    shape: Sequence[Dim],
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    result = _float_type(dtype, FLOAT32)
    return (_draw(_uniform, shape, node, seed) * (high - low) + low).cast(result)


@op
def RandomUniformLike(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    result = _float_type(dtype, x.dtype)
    return RandomUniform(shape=x.shape, low=low, high=high, seed=seed, node=node).cast(result)


@op
def RandomNormal(
    *,
    shape: Sequence[Dim],
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    result = _float_type(dtype, FLOAT32)
    return (_draw(_normal, shape, node, seed) * scale + mean).cast(result)


@op
def RandomNormalLike(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    result = _float_type(dtype, x.dtype)
    return RandomNormal(shape=x.shape, mean=mean, scale=scale, seed=seed, node=node).cast(result)


@op
def Bernoulli(
    x: Tensor, *, dtype: int | None = None, seed: float | None = None, node: Node
) -> Tensor:
    hits = _draw(_uniform, x.shape, node, seed) < x.cast(FLOAT32)
    return hits.cast(x.dtype if dtype is None else dtypes.from_onnx(dtype))


@op
def Multinomial(
    x: Tensor,
    *,
    dtype: int | None = None,
    sample_size: int = 1,
    seed: float | None = None,
    node: Node,
) -> Tensor:
    require(x.rank == 2, "the input must have the shape [batch, classes]")
    result = INT32 if dtype is None else dtypes.from_onnx(dtype)
    require(result in (INT32, INT64), f"dtype must be int32 or int64, not {dtypes.name(result)}")
    batch, classes = x.shape
    require_fit(classes > 0, "there are no classes to draw from")
    # Each class waits an exponential time at its own rate, and the first to finish is drawn.
    waits = _draw(_exponential, [batch, sample_size, classes], node, seed)
    times = functions.log(waits) - x.cast(FLOAT32).unsqueeze(1)
    winners = least(sort_keys(times.reshape([batch * sample_size, classes])))
    return winners.reshape([batch, sample_size]).cast(result)


@op(since=12)
def Dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Size = 0,
    *,
    seed: int | None = None,
    node: Node,
) -> tuple[Tensor, Tensor]:
    if training_mode == 0:
        return x, full(x.shape, True, BOOL)
    wide = x.widened()
    share = full([], 0.5, wide.dtype) if ratio is None else ratio.reshape([]).cast(wide.dtype)
    share = checked(share, (share >= 0) & (share < 1), "the ratio must be at least 0 and below 1")
    kept = _draw(_uniform, x.shape, node, seed) >= share.cast(FLOAT32)
    return where(kept, wide / (1 - share), 0).cast(x.dtype), kept


@op(name="Dropout")
def dropout_without_training(
    x: Tensor, *, ratio: float = 0.5, is_test: int = 0, node: Node
) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)
