"""Errors that are both wgonnx's and ONNX Runtime's, so that a handler for either catches them."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any, TypeAlias

from wgonnx.capi import onnxruntime_pybind11_state as statuses
from wgonnx.errors import (
    DeviceError,
    InputError,
    MisfitError,
    ModelError,
    UnsupportedError,
    WgonnxError,
)

Kind: TypeAlias = str | type[Exception]
"""The name of one of ONNX Runtime's exceptions, or a built-in one."""

REAL_BINDINGS = "onnxruntime.capi.onnxruntime_pybind11_state"

# ONNX Runtime is not consistent about these, so an error is each kind that it might have been.
_USUAL_KINDS: dict[type[WgonnxError], tuple[Kind, ...]] = {
    InputError: ("InvalidArgument",),
    MisfitError: ("Fail", "RuntimeException"),
    ModelError: ("Fail", "InvalidGraph"),
    UnsupportedError: ("Fail", "NotImplemented", "InvalidGraph"),
    DeviceError: ("Fail", "EPFail"),
    WgonnxError: ("Fail",),
}
_OUR_KINDS: dict[str, type[WgonnxError]] = {
    "InvalidArgument": InputError,
    "ValueError": InputError,
    "NoSuchFile": ModelError,
    "InvalidProtobuf": ModelError,
    "InvalidGraph": ModelError,
    "NotImplemented": UnsupportedError,
}


class _OfBoth(Exception):  # noqa: N818 (no error has this name)
    recipe: tuple[type[WgonnxError], tuple[Kind, ...]]

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class is made on demand, so a pickle cannot name it."""
        return _made, (*self.recipe, str(self))


def of_both(error: WgonnxError, *kinds: Kind) -> WgonnxError:
    """The same error, which is also of these kinds, or else of the usual ones for its class."""
    ours, known = error.recipe if isinstance(error, _OfBoth) else (type(error), ())
    if not known and not kinds:
        kinds = next(found for base, found in _USUAL_KINDS.items() if isinstance(error, base))
        if isinstance(error, InputError) and isinstance(error.__context__, MisfitError):
            kinds += _USUAL_KINDS[MisfitError]
    twin = _made(ours, known + kinds, str(error))
    return twin.with_traceback(error.__traceback__)


def kinds_of(error: Exception) -> tuple[Kind, ...]:
    return error.recipe[1] if isinstance(error, _OfBoth) else ()


def adopted(error: Exception) -> Exception:
    """An error of the real ONNX Runtime, as one of ours too."""
    theirs = type(error)
    kind = theirs.__name__ if theirs.__module__ == REAL_BINDINGS else theirs
    if not (isinstance(kind, str) or theirs in (ValueError, RuntimeError)):
        return error
    return _made(_OUR_KINDS.get(theirs.__name__, WgonnxError), (kind,), str(error))


def _made(ours: type[WgonnxError], kinds: tuple[Kind, ...], message: str) -> WgonnxError:
    # Nobody can be waiting for the real module's classes unless it has been imported.
    modules = statuses, sys.modules.get(REAL_BINDINGS)
    theirs = [getattr(m, k, None) if isinstance(k, str) else k for k in kinds for m in modules]
    key: tuple[Any, ...] = ours, kinds, *dict.fromkeys(filter(None, theirs))
    return _class_of(*key)(message)


@cache
def _class_of(ours: type[WgonnxError], kinds: tuple[Kind, ...], *theirs: type) -> type[WgonnxError]:
    members = {"recipe": (ours, kinds), "__module__": ours.__module__}
    return type(ours.__name__, (_OfBoth, ours, *theirs), members)
