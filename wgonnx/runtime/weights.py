"""The weights of a session on its device. Each lives for as long as a plan holds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from weakref import WeakValueDictionary

from wgonnx.progress import progress
from wgonnx.runtime.transfers import Transfers
from wgonnx.runtime.values import Lease
from wgonnx.tensor import Tensor
from wgonnx.tensor.boxes import pieces
from wgonnx.tensor.core import fingerprint
from wgonnx.tensor.views import is_arrangement
from wgonnx.wgsl.storage import Storage


class WeightCache:
    def __init__(self) -> None:
        self._leases: WeakValueDictionary[Hashable, Lease] = WeakValueDictionary()

    def load(
        self, weights: Sequence[Storage], transfers: Transfers, compute: Callable[[Tensor], Lease]
    ) -> dict[Storage, Lease]:
        """The buffers of constants, each of which is uploaded or computed the first time."""
        leases = {}
        with progress("Loading weights", sum(int(storage.bytes) for storage in weights)) as advance:
            for storage in weights:
                key, size, done = fingerprint(storage.tensor), int(storage.bytes), 0
                if (lease := self._leases.get(key)) is None and is_arrangement(storage.tensor):
                    lease = Lease(transfers.buffers(transfers.split(size)))
                    for start, elements in pieces(storage.tensor):
                        piece = storage.encode(elements)
                        transfers.upload(lease.buffers, piece, start * storage.bits // 8)
                        done += piece.nbytes
                        advance(piece.nbytes)
                leases[storage] = self._leases[key] = lease or compute(storage.tensor)
                advance(size - done)
        return leases
