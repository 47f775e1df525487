"""Where GroupQueryAttention puts new keys: right behind each sequence's own last one.

A cache with a window drops its oldest keys to make room. Where the host knows that no sequence is
padded, all this is slices and a concatenation, which can happen in place. Otherwise each element
works out on the device where it comes from.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgonnx.errors import require, require_fit
from wgonnx.kernels.caches import history, retained
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import (
    Dim,
    Tensor,
    checked,
    concat,
    coordinates,
    dim,
    dtypes,
    functions,
    resolver,
    where,
)
from wgonnx.tensor.dtypes import INT32

_MISFIT = "seqlens_k does not fit the length of the cache"


@dataclass(frozen=True)
class Step:
    """The sizes of one call."""

    count: Dim
    """The queries of each sequence, padding included."""
    appends: bool
    """Whether they bring keys. If not, the past has theirs already."""
    past: Dim
    total: Dim
    window: int
    """The keys that a cache of fixed size must hold on to, or 0 if it keeps all."""
    is_prompt: bool

    @property
    def capacity(self) -> Dim:
        return self.past if self.window else dim.maximum(self.total, self.past)

    @property
    def stride(self) -> Dim:
        """How many keys drop out of a full window together."""
        return self.past - self.window + 1


class EvenLayout:
    """For sequences that all have this length after the step."""

    def __init__(self, step: Step, length: Dim) -> None:
        self._step = step
        self.length, self.start = length, length - step.count
        """`start` is the position of the first query."""
        self._before = self.start if step.appends else length
        self.first = self._dropped(self._before)
        """The position of the first key that attention sees."""
        require_fit(self._before - self.first <= step.past, _MISFIT)
        require_fit(step.window or length <= step.capacity, _MISFIT)
        require_fit(not step.is_prompt or self.start == 0, _MISFIT)

    def _dropped(self, length: Dim) -> Dim:
        step = self._step
        if not step.window:
            return 0
        excess = length - step.past
        # 0 or 1. A comparison would leave a guard, and so need a new plan when the window fills.
        is_full = (excess + MAX_ELEMENTS) // MAX_ELEMENTS
        return dim.ceil_div(excess * is_full, step.stride) * step.stride

    def extended(self, past: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        """What attention sees, and the cache for the next step."""
        step, count = self._step, self._before - self.first
        if not step.window and count == step.past and self.length == step.capacity:
            whole = concat([past, new], 2)
            return whole, whole
        if not step.appends:
            whole = past.slice(2, 0, count)
            return whole, whole.pad_to(2, step.capacity)
        whole = history(past, new, count, self.first)
        return whole, retained(whole, self._dropped(self.length) - self.first, step.capacity)


class RaggedLayout:
    """For lengths that only the device knows. `valid` counts the queries that are not padding."""

    def __init__(self, step: Step, lengths: Tensor, valid: Tensor | None) -> None:
        self._step = step
        least = 1 if step.is_prompt or valid is not None else step.count
        if valid is not None:
            fits = (valid >= 0) & (valid <= functions.minimum(lengths, step.count))
            valid = checked(valid, fits, "query_seqlens does not fit seqlens_k and the queries")
        else:
            valid = functions.minimum(lengths, step.count)
        start = lengths - valid
        fits = (lengths >= least) & (start <= 0) if step.is_prompt else lengths >= least
        if not step.window:
            before = start if step.appends else lengths
            fits &= (before <= step.past) & (lengths <= step.capacity)
        # Stored, so that the check is made once for all layers.
        self.start = checked(start, fits, _MISFIT).stored()
        self.length = lengths
        self.first: Tensor | int = self._dropped(self.start) if step.window else 0

    def _dropped(self, length: Tensor) -> Tensor:
        stride = self._step.stride
        return (functions.maximum(length - self._step.past, 0) + (stride - 1)) / stride * stride

    def extended(self, past: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        step = self._step
        room = step.past + step.count if step.window else step.capacity
        batch, head, place, feature = coordinates([*past.shape[:2], room, past.shape[3]])
        position = place + self.first
        if not step.appends:
            whole = where(position < self.length, past.pad_to(2, room), 0)
        elif step.is_prompt and not step.window:
            whole = new.pad_to(2, room)
        else:
            offset = functions.clamp(position - self.start, 0, step.count - 1)
            fresh = where(position < self.length, new.pick(batch, head, offset, feature), 0)
            whole = where(position < self.start, past.pad_to(2, room), fresh)
        if not step.window:
            return whole, whole
        moved = place.slice(2, 0, step.past) + (self._dropped(self.length) - self.first)
        return whole, whole.pick(batch, head, functions.minimum(moved, room - 1), feature)


Layout = EvenLayout | RaggedLayout


def layout_of(step: Step, batch: Dim, seqlens: Tensor, query_seqlens: Tensor | None) -> Layout:
    def column(x: Tensor, name: str) -> Tensor:
        require(dtypes.is_integer(x.dtype), f"{name} must be integers")
        require_fit(x.size == batch, f"{name} needs a value for each of {batch} sequences")
        return x.cast(INT32).reshape([batch, 1, 1, 1])

    lengths = column(seqlens, "seqlens_k") + 1
    valid = None if query_seqlens is None else column(query_seqlens, "query_seqlens")
    last = resolver().common_value(seqlens)
    is_whole = query_seqlens is None or resolver().common_value(query_seqlens) == step.count
    if last is not None and is_whole and last + 1 >= step.count:
        return EvenLayout(step, last + 1)
    return RaggedLayout(step, lengths, valid)
