"""Lends out the buffers of results, and takes them back when their leases end."""

from __future__ import annotations

import heapq
import itertools
import weakref
from collections import deque
from collections.abc import Sequence

from wgonnx.gpu.device import Buffer
from wgonnx.runtime.pool import ScratchPool
from wgonnx.runtime.values import Lease

_Entry = tuple[int, tuple[Buffer, ...]]
"""Buffers, after the number that orders them by age."""


class Ring:
    """The buffers for one result. They come round again, so their bind groups stay of use.

    It keeps as many as one run holds at once, such as the items that a loop puts in a sequence.
    The oldest free ones are lent first, so a repeated run gets the same buffers in the same order.
    """

    SPARES = 2
    """How many buffers that earlier runs' results still hold are kept for reuse."""

    def __init__(self, pool: ScratchPool, *, halved: bool = False) -> None:
        self._pool, self._halved = pool, halved
        self._ages = itertools.count()
        self._free: list[_Entry] = []
        """A heap."""
        self._lent: dict[tuple[Buffer, ...], _Loan] = {}
        # A lease may end, and an Array may call `forget`, on any thread and at any time.
        self._returned: deque[_Loan] = deque()
        self._trimmed_in = -1
        self._first: Sequence[int] = ()

    def take(self, needed: Sequence[int]) -> Lease:
        """Free buffers of these sizes at least."""
        age, buffers = self._reuse(needed) or self._make(needed)
        lease = Lease(buffers, None, weakref.ref(self), self._halved)
        loan = _Loan(lease, self._returned.append)
        loan.age, loan.buffers, loan.run = age, buffers, self._pool.runs
        self._lent[buffers] = loan
        return lease

    def forget(self, buffers: tuple[Buffer, ...]) -> None:
        self._lent.pop(buffers, None)

    def _reuse(self, needed: Sequence[int]) -> _Entry | None:
        """If none of the free buffers is large enough, all are dropped."""
        while self._returned:
            loan = self._returned.pop()
            if self._lent.pop(loan.buffers, None) is not None:
                heapq.heappush(self._free, (loan.age, loan.buffers))
        small: list[_Entry] = []
        while self._free:
            _, buffers = entry = heapq.heappop(self._free)
            if len(buffers) == len(needed) and buffers[-1].size >= needed[-1]:
                for other in small:
                    heapq.heappush(self._free, other)
                return entry
            small.append(entry)
        return None

    def _make(self, sizes: Sequence[int]) -> _Entry:
        if (run := self._pool.runs) != self._trimmed_in:
            self._trimmed_in = run
            earlier = [loan for loan in self._lent.copy().values() if loan.run != run]
            for loan in earlier[: -self.SPARES]:
                self.forget(loan.buffers)
        self._first = self._first or sizes
        if sizes != self._first:  # A size that has changed once will change again.
            sizes = list(map(self._pool.roomy, sizes))
        return next(self._ages), tuple(map(self._pool.device.buffer, sizes))


class _Loan(weakref.ref[Lease]):
    """A weak reference to a lease. The defaults make one harmless that was left half made."""

    age = run = -1
    buffers: tuple[Buffer, ...] = ()
