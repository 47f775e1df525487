"""What kernels do on each kind of GPU until they are tuned, and the evidence for it.

"Compiled" evidence was read from the compiler in Mesa's driver for that GPU, with nothing
executing. No entry has been timed on hardware yet: `wgonnx report` gives such figures.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from wgonnx.tensor import Target

BUSY_WORKGROUPS = 128
"""A GPU wants about so many, which matters more than how large they are."""
BUSY_LANES = 16384
"""And about so many lanes in all, to hide its waits for memory."""


@dataclass(frozen=True)
class Defaults:
    adapters: str
    """A pattern that is looked for in the adapter's name."""
    sums: int
    """The most that a lane of a matrix product holds in registers."""
    rolled: bool
    """Whether loops over workgroup memory must stay rolled, lest the compiler spill."""
    subgroups: bool
    """Whether the lanes that share a row pool their sums with subgroup operations."""
    integer_dots: bool
    """Whether products of bytes use `dot4I8Packed`."""
    evidence: str


# fmt: off
TABLE = (
    Defaults("AMD|Radeon", sums=64, rolled=False, subgroups=True, integer_dots=True, evidence=""),
    Defaults("NVIDIA|NVK", sums=64, rolled=False, subgroups=True, integer_dots=True, evidence=""),
    Defaults("Intel", sums=16, rolled=True, subgroups=True, integer_dots=True, evidence=""),
    Defaults("Apple", sums=32, rolled=False, subgroups=True, integer_dots=False, evidence=""),
    Defaults("", sums=32, rolled=False, subgroups=True, integer_dots=True, evidence=""),
)
# fmt: on


def defaults_for(target: Target) -> Defaults:
    found = next(entry for entry in TABLE if re.search(entry.adapters, target.adapter))
    # DX12's old compiler, which also lacks subgroups, spells each dot product out. So does a CPU.
    is_fxc = "(D3D12" in target.adapter and "subgroup" not in target.features
    return replace(found, integer_dots=False) if is_fxc or target.family == "cpu" else found
