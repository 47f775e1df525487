"""What kernels do on each kind of GPU until they are tuned, and the evidence for it.

"Compiled" evidence was read from the compiler in Mesa's driver for that GPU, with nothing
executing. With subgroups, those compilers spill nothing and a row's sum takes half the barriers.
No entry has been timed on hardware yet: `wgonnx report` gives such figures. wgpu does not tell a
GPU's architecture, so entries go by its name, and one for a single architecture can go first.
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


TABLE = (
    Defaults(
        "AMD|Radeon",
        sums=64,
        rolled=False,
        subgroups=True,
        integer_dots=True,
        evidence="Compiled for RDNA 3: 64 sums take 144 of 256 registers, with 3% of other work. "
        "A dot product is one instruction.",
    ),
    Defaults(
        "NVIDIA|NVK|GeForce|Quadro|Tesla",
        sums=64,
        rolled=False,
        subgroups=True,
        integer_dots=True,
        evidence="Compiled for Ampere: 64 sums take 120 of 255 registers. "
        "A dot product is one instruction.",
    ),
    Defaults(
        "Intel",
        sums=16,
        rolled=True,
        subgroups=True,
        integer_dots=True,
        evidence="Compiled for Xe (Tiger Lake): 32 sums spill with float16 operands, and unrolled "
        "attention spills at a head size of 64. A dot product is one instruction.",
    ),
    Defaults(
        "Apple",
        sums=32,
        rolled=False,
        subgroups=True,
        integer_dots=False,
        evidence="Compiled for M1: a core holds 704 threads with 32 sums, and 384 with 64. "
        "With dot products, which it has to spell out, 64 sums spill.",
    ),
    Defaults(
        "",
        sums=32,
        rolled=False,
        subgroups=False,
        integer_dots=True,
        evidence="None. A tile between the others', and no optional feature.",
    ),
)


def defaults_for(target: Target) -> Defaults:
    found = next(entry for entry in TABLE if re.search(entry.adapters, target.adapter))
    # DX12's old compiler, which also lacks subgroups, spells each dot product out. So does a CPU.
    is_fxc = "(D3D12" in target.adapter and "subgroup" not in target.features
    return replace(found, integer_dots=False) if is_fxc or target.family == "cpu" else found
