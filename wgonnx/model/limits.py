"""Bounds on what a model may ask for, so that a small file cannot exhaust time or memory.

Each lies far above anything that exporters write.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from wgonnx.errors import ModelError
from wgonnx.text import shape_text

MAX_GRAPH_DEPTH = 30
"""Subgraphs within subgraphs. Protobuf itself stops parsing just past this depth."""

MAX_FUNCTION_DEPTH = 64
"""Local functions that call each other."""

MAX_NODES = 1_000_000
"""Nodes in all graphs, once local functions are inlined."""

MAX_RANK = 32
"""Axes of one tensor."""

MAX_ELEMENTS = 2**31 - 1
"""Elements of one tensor: shaders address them with 32-bit integers."""

MAX_STRINGS = 2**24
"""Elements of one tensor of strings, which lives on the host."""

MAX_CHARACTERS = 2**28
"""Characters that one node may join together."""

MAX_PIECES = 100_000
"""Tensors into which one node may split another."""

MAX_SETTINGS = 100_000
"""Values of an input that an op reads on the host: a shape, axes, scales, the sizes of a Split."""

MAX_TABLE = 2**27
"""Entries of a table that an op works out on the host, such as the roots of a DFT."""

MAX_SAMPLING_RATIO = 128
"""Samples along each side of a RoiAlign's bin. One invocation takes them all, and cannot be cut."""


def check_strings(count: int) -> None:
    """Refuse a tensor of so many strings, if that is too many."""
    if count > MAX_STRINGS:
        raise ModelError(f"a tensor of {count:,} strings is past the limit of {MAX_STRINGS:,}")


def check_settings(count: int) -> None:
    """Refuse to read so many values on the host, if that is too many."""
    if count > MAX_SETTINGS:
        raise ModelError(f"it is given {count:,} sizes or scales; the limit is {MAX_SETTINGS:,}")


def check_table(entries: int) -> None:
    """Refuse to work out a table of so many entries, if that is too many."""
    if entries > MAX_TABLE:
        raise ModelError(f"it needs a table of {entries:,} entries; the limit is {MAX_TABLE:,}")


def check_shape(
    shape: Sequence[int], subject: str = "it", misfit: type[ModelError] = ModelError
) -> None:
    """Refuse a tensor shape that is impossible or past the limits. Its sizes raise `misfit`."""
    if len(shape) > MAX_RANK:
        raise ModelError(f"{subject} has {len(shape)} axes; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise misfit(f"{subject} has the shape {shape_text(shape)}, with a negative size")
    # An empty tensor still needs strides, so its other axes count.
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise misfit(
            f"{subject} has the shape {shape_text(shape)}, "
            f"which is past the limit of {MAX_ELEMENTS:,} elements"
        )


def check_graph_depth(depth: int) -> None:
    """Refuse a subgraph that lies inside `depth` other graphs, if that is too many."""
    if depth > MAX_GRAPH_DEPTH:
        raise ModelError(f"subgraphs are nested past the limit of {MAX_GRAPH_DEPTH} levels")
