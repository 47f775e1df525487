"""Keeps a software adapter from allocating past a cap on the address space, such as `ulimit -v`.

lavapipe reports success for memory that it could not map, and the first write to it then crashes.
"""

from __future__ import annotations

import mmap
import sys

BLOCK_BYTES = 128 << 20
"""When wgpu's blocks of memory are full, it asks the driver for another of this size or more."""
SURE_BYTES = 16 << 20
"""So much fits into the first block, which is there from the start, however it is scattered."""


def has_room(size: int) -> bool:
    """Whether the driver could map a new block for a buffer of this size."""
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            try:
                mmap.mmap(-1, max(size, BLOCK_BYTES) + SURE_BYTES, prot=0).close()
            except OSError:
                return False
    return True
