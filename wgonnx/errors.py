"""The exceptions that users see. A message says where, what was found, and what to do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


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


def require(condition: object, fault: str) -> None:
    """Refuse a node. The tracer adds the node and its inputs, so state only the fault."""
    if not condition:
        raise ModelError(fault)


class MisfitError(ModelError):
    """Shapes do not fit. The tracer blames the feeds instead if they decide the model's sizes."""


def require_fit(condition: object, fault: str) -> None:
    """`require` for a condition on sizes, which other feeds might meet."""
    if not condition:
        raise MisfitError(fault)
