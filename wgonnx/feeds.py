"""Checks a run's feeds against what the model declares, and converts those that lose nothing."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wgonnx.array import Array
from wgonnx.compiler.signature import Labels
from wgonnx.errors import InputError
from wgonnx.gpu.device import Device
from wgonnx.model import Graph, ValueInfo
from wgonnx.runtime.faults import FaultRecord
from wgonnx.runtime.values import Datum, OnDevice, OnHost
from wgonnx.tensor import dtypes
from wgonnx.text import shape_text

_Chains: TypeAlias = dict[int, tuple[FaultRecord, ...]]
"""The fault records of Arrays, by their id, since all outputs of a run have the same."""


class FeedConverter:
    """Turns feeds into the state from which a graph runs."""

    def __init__(self, graph: Graph, device: Device | None) -> None:
        self._device = device
        self._inputs = {info.name: info for info in graph.inputs}
        used = [info for info in graph.inputs if info.name in graph.last_uses]
        self._order = [info.name for info in used]
        self._required = {
            info.name: None
            for info in used
            if info.name not in graph.weights and not info.type.startswith("optional")
        }
        self._defaults = graph.weights
        self._absent = {name: None for name in self._order if name not in graph.weights}
        self._labels = {
            info.name: _labels(info, len(info.shape))
            for info in graph.inputs
            if info.shape is not None and info.type.startswith("tensor")
        }
        """Of the plain tensors, whose rank is declared."""

    def __call__(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Datum], list[FaultRecord]]:
        """The state, and the fault records of the runs that made the Arrays in it."""
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise InputError(f"feeds must be a dict by input name, not a {type(feeds).__name__}")
        if not self._required.keys() <= feeds.keys() <= self._inputs.keys():
            self._check_names(feeds)
        chains: _Chains = {}
        given: dict[str, Datum] = dict(self._absent)
        for name, value in feeds.items():
            info = self._inputs[name]
            if name in self._labels and value is not None:
                given[name] = leaf = self._leaf(info, value, chains, self._labels[name])
                if not _fits(info.shape, leaf.shape):
                    check_shape(info, leaf.shape)
            else:
                given[name] = self._datum(info, value, chains)
        state = {name: given[name] for name in self._order if name in given}
        return state, list(dict.fromkeys(itertools.chain(*chains.values())))

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        faults = []
        for name in feeds:
            if name not in self._inputs:
                close = difflib.get_close_matches(str(name), self._inputs, n=1)
                faults.append(f"the model has no input {name!r}")
                faults[-1] += f" (did you mean {close[0]!r}?)" if close else ""
        if missing := [name for name in self._required if name not in feeds]:
            faults.append(f"there is no feed for {', '.join(map(repr, missing))}")
        if faults:
            inputs = [info for info in self._inputs.values() if info.name not in self._defaults]
            listing = "".join(
                f"\n  {info.name!r}  {info.type} {shape_text(info.shape)}" for info in inputs
            )
            raise InputError(f"{', and '.join(faults)}. Its inputs are:{listing}")

    def _datum(self, info: ValueInfo, value: Any, chains: _Chains) -> Datum:
        if value is None:
            if not info.type.startswith("optional"):
                raise InputError(f"{info.name!r} is None, but the model takes a {info.type}")
            return None
        if "map(" in info.type:
            return _map(info, value)
        if "seq(" in info.type:
            if not isinstance(value, list | tuple):
                raise InputError(f"{info.name!r} is a {info.type}, so it takes a list of arrays")
            return [self._leaf(info, item, chains) for item in value]
        leaf = self._leaf(info, value, chains)
        check_shape(info, leaf.shape)
        return leaf

    def _leaf(
        self, info: ValueInfo, value: Any, chains: _Chains, labels: Labels = ()
    ) -> OnHost | OnDevice:
        if not isinstance(value, Array):
            array = _converted(info, value)
            return OnHost(array, labels or _labels(info, array.ndim))
        if value._device is not self._device:
            raise InputError(
                f"{info.name!r} is an Array on another device than this session's.\n"
                "  Open the session with device=array.device, or feed array.numpy()."
            )
        if info.dtype is not None and value._value.dtype != info.dtype:
            fault = f"{info.name!r} is an Array of {value.dtype}"
            raise InputError(f"{fault}, but the model takes {dtypes.name(info.dtype)}")
        if value._fault_records:
            chains[id(value._fault_records)] = value._fault_records
        return value._leaf(labels or _labels(info, len(value.shape)))


def _map(info: ValueInfo, value: Any) -> OnHost:
    if not info.type.startswith("map(") or info.dtype is None:
        raise InputError(f"{info.name!r} is a {info.type}; wgonnx takes single maps only")
    # ONNX Runtime also takes a list that holds the one dict.
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    keys = str if info.type.startswith("map(string") else int | np.integer
    if not isinstance(value, Mapping) or not all(isinstance(key, keys) for key in value):
        raise InputError(f"{info.name!r} is a {info.type}, so it takes a dict with such keys")
    items = _converted(info, list(value.values()))
    if items.ndim != 1:
        raise InputError(f"{info.name!r} is a {info.type}, so each key takes a single value")
    entries = dict(zip(value, items.tolist(), strict=True))
    return OnHost(np.array((entries,), dtypes.map_of(info.dtype)), ())


def _converted(info: ValueInfo, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"{info.name!r} cannot be read as an array: {error}") from None
    wanted = info.dtype if info.dtype is not None else array.dtype
    if wanted == dtypes.STRING:
        return _strings(info, array)
    if array.dtype == wanted:
        return array
    fault = f"{info.name!r} holds {dtypes.name(array.dtype)} values, but the model takes {wanted}"
    if not dtypes.is_number(array.dtype):
        raise InputError(fault.replace("string", "object"))
    converted = dtypes.convert(array, wanted)
    narrowed = array.dtype.kind == "f" and array.itemsize == 8 and wanted == dtypes.FLOAT32
    if (changed := _changed(array, converted, narrowed=narrowed)).any():
        raise InputError(f"{fault}, and converting would change {array[changed].flat[0]}")
    return converted


def _changed(array: NDArray[Any], converted: NDArray[Any], *, narrowed: bool) -> NDArray[np.bool_]:
    if narrowed:  # Rounding is expected of float64; overflow is not.
        return np.asarray(np.isinf(converted) & np.isfinite(array))
    before, after = dtypes.convert(array, np.float64), dtypes.convert(converted, np.float64)
    # The round trip sees the low bits of 64-bit integers, and float64 sees a wrapped sign.
    kept = (dtypes.convert(converted, array.dtype) == array) & (before == after)
    return np.asarray(~(kept | (np.isnan(before) & np.isnan(after))))


def _strings(info: ValueInfo, array: NDArray[Any]) -> NDArray[Any]:
    try:
        items = [
            item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()
        ]
    except UnicodeDecodeError as error:
        raise InputError(f"{info.name!r} holds bytes that are not UTF-8: {error}") from None
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{info.name!r} holds {array.dtype} values, but the model takes strings")
    return np.array(items, object).reshape(array.shape)


def check_shape(info: ValueInfo, shape: tuple[int, ...]) -> None:
    if _fits(info.shape, shape):
        return
    given, declared = shape_text(shape), shape_text(info.shape)
    message = f"{info.name!r} has shape {given}, but the model takes {declared}."
    if _fits(info.shape, (1, *shape)):
        message += "\n  The batch axis seems to be missing: try [None] on the array."
    elif len(shape) == 4 and _fits(info.shape, (shape[0], shape[3], shape[1], shape[2])):
        message += "\n  The channels seem to come last: try .transpose(0, 3, 1, 2)."
    elif len(shape) == 4 and _fits(info.shape, (shape[0], shape[2], shape[3], shape[1])):
        message += "\n  The channels seem to come first: try .transpose(0, 2, 3, 1)."
    raise InputError(message)


@lru_cache(maxsize=256)
def _fits(declared: tuple[int | str | None, ...] | None, shape: tuple[int, ...]) -> bool:
    if declared is None:
        return True
    return len(declared) == len(shape) and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(shape, declared, strict=True)
    )


def _labels(info: ValueInfo, rank: int) -> Labels:
    declared = info.shape if info.shape is not None and len(info.shape) == rank else [None] * rank
    return tuple(
        None if isinstance(size, int) else size or f"{info.name}_{axis}"
        for axis, size in enumerate(declared)
    )
