"""Sorting, and finding the least of many.

Values of every type are first turned into keys: one or more uint32 words, compared in turn. The
keys of a matrix have the shape [rows, width, words]. Among equal keys the earlier comes first.
"""

from __future__ import annotations

from wgonnx.kernels.layout import in_pieces
from wgonnx.kernels.reduce import reduce
from wgonnx.kernels.scan import tally
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import (
    Dim,
    Function,
    Out,
    Primitive,
    Target,
    Tensor,
    arange,
    coordinates,
    dim,
    dtypes,
    launch,
    launch_all,
    stack,
    where,
)
from wgonnx.tensor.dtypes import FLOAT64, INT32, UINT32, UINT64
from wgonnx.tensor.functions import maximum, minimum

FIRST_RUN = 32
"""Runs of this length are sorted by counting, before any are merged."""
SHARE = 8
"""Entries that one invocation makes in a step."""
MAX_WORDS = 64
"""The longest key that the shader compares within old lavapipe's loop budget."""
GROUP = 32
"""When few keys are wanted of many, groups of this size compete by their least key first."""
LAST_KEY = 2**32 - 1

_leading_word = Function(
    "sorting",
    f32="sort_key_f32({0})",
    i32="bitcast<u32>({0}) ^ 0x80000000u",
    u32="{0}",
    i64="{0}.y ^ 0x80000000u",
    u64="{0}.y",
    bool="{0}",
    result=UINT32,
)
_ordered_bits = Function("sorting", f64="sort_key_f64({0})", result=UINT64)
join_words = Function("join_words", u32="vec2u({1}, {0})", result=UINT64)
"""A high word and a low word as one integer."""


def sort_keys(x: Tensor, *, descending: bool = False) -> Tensor:
    """`x` as keys, with a new last axis for their words. NaN counts as the greatest value."""
    x = _ordered_bits(x) if x.dtype == FLOAT64 else x
    words = [_leading_word(x)]
    if dtypes.kind(x.dtype) in ("i64", "u64"):
        words.append(x.cast(UINT32))
    return stack([~word if descending else word for word in words], -1)


def least(keys: Tensor, *, last: bool = False) -> Tensor:
    """Where in each row the least key lies: the first such place, or the last."""
    _, width, words = keys.shape
    place = arange(width).cast(UINT32)
    place = ~place if last else place
    key = keys.at(2, 0)
    if words == 2:
        whole = join_words(key, keys.at(2, 1))
        key = (whole > reduce(whole, minimum, [1], keep=True)).cast(UINT32)
    found = reduce(join_words(key, place), minimum, [1]).cast(UINT32)
    return (~found if last else found).cast(INT32)


def argsort(keys: Tensor, count: Dim | None = None) -> Tensor:
    """The places of the `count` least keys of each row, or of all, in order."""
    rows, width, _ = keys.shape
    count = width if count is None else count
    return _sorted([rows, count], INT32, keys, count=count)


@Primitive
def _sorted(target: Target, keys: Tensor, *, count: Dim) -> Tensor:
    _, width, words = keys.shape
    if words > MAX_WORDS:
        return argsort(_shortened(keys), count)
    if dim.same(count, 1) and words <= 2:
        return least(keys).unsqueeze(1)
    if words == 1 and width >= 4 * GROUP * count:
        return _among_best_groups(keys.squeeze(2), count)
    return _merge_sort(keys, count)


def _merge_sort(keys: Tensor, count: Dim) -> Tensor:
    rows, width, words = keys.shape
    shares = dim.ceil_div(width, SHARE)
    order, _ = launch_all(
        "indexing/sort.wgsl",
        items=rows * shares,
        steps=1 + doublings(FIRST_RUN, width),
        work=keys.size * FIRST_RUN,
        reread=["keys"],
        keys=keys,
        order=Out([rows, count], INT32),
        runs=Out([2, rows, width], UINT64),
        first_run=FIRST_RUN,
        share=SHARE,
        shares=shares,
        width=width,
        words=words,
        count=count,
    )
    return order


def doublings(start: int, size: Dim) -> Dim:
    """How often `start` must double to reach `size`. It leaves no guard on a symbolic size."""
    reached = (start << times for times in range(MAX_ELEMENTS.bit_length()))
    # Each term is 1 if `size` is greater, and otherwise 0.
    return sum(dim.ceil_div(size - low, 2 * MAX_ELEMENTS) for low in reached if low < MAX_ELEMENTS)


def _among_best_groups(keys: Tensor, count: Dim) -> Tensor:
    """The least `count` keys all lie in the `count` groups whose own least keys are least."""
    grouped = in_pieces(keys, 1, GROUP, LAST_KEY)
    rows, groups, _ = grouped.shape
    padded = grouped.reshape([rows, groups * GROUP])
    champions = reduce(grouped, minimum, [2])
    best = argsort(champions.unsqueeze(2), count)
    places = (best.unsqueeze(2) * GROUP + arange(GROUP)).reshape([rows, count * GROUP])
    finalists = stack([along_rows(padded, places), places.cast(UINT32)], 2)
    return along_rows(places, argsort(finalists, count))


def _shortened(keys: Tensor) -> Tensor:
    """Keys in the same order, in which one word stands for each stretch of `MAX_WORDS`."""
    short = in_pieces(keys, 2, MAX_WORDS)
    rows, width, stretches, _ = short.shape
    order, is_new = runs_of_equals(short.reshape([rows * width * stretches, MAX_WORDS]))
    ranks = tally(is_new).take(0, inverted(order))
    return ranks.cast(UINT32).reshape([rows, width, stretches])


def runs_of_equals(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The order of a list of keys, and whether each, in that order, differs from the last."""
    order = argsort(keys.unsqueeze(0)).flatten()
    place = arange(keys.shape[0])
    previous = order.take(0, maximum(place - 1, 0))
    differs = reduce(~keys.take(0, order).equal(keys.take(0, previous)), maximum, [1])
    return order, where(place.equal(0), True, differs)


def inverted(order: Tensor) -> Tensor:
    """The permutation that undoes this one."""
    inverse = Out(order.shape, INT32)
    return launch("indexing/invert.wgsl", items=order.size, order=order, inverse=inverse)


def along_rows(x: Tensor, places: Tensor) -> Tensor:
    """From each row of a matrix, the elements at the places in the same row of another."""
    return x.pick(coordinates(places.shape)[0], places)
