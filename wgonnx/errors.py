"""The exceptions that users see. A message says where, what was found, and what to do."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class WgonnxError(Exception):
    """Base of every error that wgonnx raises."""


class ModelError(WgonnxError):
    """The model is damaged or breaks the ONNX specification."""


class UnsupportedError(WgonnxError):
    """The model is valid, but needs something that wgonnx does not have."""


class InputError(WgonnxError):
    """A feed or an argument does not fit the model."""


class DeviceError(WgonnxError):
    """There is no usable GPU adapter, or the device failed."""


class InternalError(WgonnxError):
    """A bug in wgonnx, or in an op of the user's own. `__cause__` is what went wrong."""


class RunTimeoutError(WgonnxError, TimeoutError):
    """A run took longer than its `timeout`."""


class HostMemoryError(DeviceError, MemoryError):
    """The host's memory ran out in work that needs no device."""


@contextmanager
def host_memory_for(work: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise HostMemoryError(f"out of memory on the host while {work}") from error


class Detour(Exception):  # noqa: N818 (it is no error)
    """Base of the exceptions that steer a trace. They pass through ops, and are never a bug."""


def as_bug(error: Exception, place: str = "") -> InternalError:
    """For an exception that is not one of `EXPECTED`."""
    frames = traceback.extract_tb(error.__traceback__)
    line = "".join(f" (at {Path(f.filename).name}:{f.lineno})" for f in frames[-1:])
    return bug(f"{place}{': ' * bool(place)}{type(error).__name__}: {error}{line}")


def bug(fault: str) -> InternalError:
    return InternalError(
        f"{fault}\n  This is a bug in wgonnx, or in an op that you gave it, and not in the model.\n"
        "  To report it, open an issue with the traceback and the output of `wgonnx report`."
    )


EXPECTED = (WgonnxError, Detour, MemoryError, Warning)
"""What ops and stages may raise. A warning is raised if the user's filters say so."""


@contextmanager
def catching_bugs(place: str = "") -> Iterator[None]:
    """Turn whatever is not `EXPECTED` into an InternalError."""
    try:
        yield
    except EXPECTED:
        raise
    except Exception as error:
        raise as_bug(error, place) from error


def require(condition: object, fault: str) -> None:
    """Refuse a node. The tracer adds the node and its inputs, so state only the fault."""
    if not condition:
        raise ModelError(fault)


class MisfitError(ModelError):
    """Sizes do not fit. A session blames the feeds instead if other feeds might fit.

    nodes: the one that failed, and then those whose bodies it lies in.
    read_values: whether the values of feeds may bear on it, and not only their sizes.
    """

    def __init__(self, fault: str, nodes: Sequence[Any] = (), *, read_values: bool = False) -> None:
        super().__init__(fault)
        self.nodes, self.read_values = nodes, read_values


def require_fit(condition: object, fault: str) -> None:
    """`require` for a condition on sizes, which other feeds might meet."""
    if not condition:
        raise MisfitError(fault)
