"""`Session`: a model on a device."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

from wgonnx.errors import InputError, ModelError
from wgonnx.feeds import Intake
from wgonnx.gpu.device import Device, default_device
from wgonnx.model import Graph, Source, ValueInfo, load, prune
from wgonnx.ops.registry import require_supported
from wgonnx.runtime.machine import Machine, target_of
from wgonnx.runtime.program import Program
from wgonnx.tensor import dtypes

CACHED_OUTPUT_SETS = 32


class Session:
    """Runs one ONNX model, given as a path, as bytes or as a ModelProto.

    >>> session = Session("model.onnx")
    >>> session.run({"image": pixels})["probabilities"]

    outputs: the values that `run` returns by default; any of the graph's, intermediate ones too.
    device: where to run. By default, sessions share one device on the best adapter.
    """

    def __init__(
        self, model: Source, outputs: Sequence[str] | None = None, *, device: Any = None
    ) -> None:
        self._model = load(model)
        graph = self._model.graph
        self._select = lru_cache(CACHED_OUTPUT_SETS)(partial(_selection, graph))
        self._outputs = tuple(info.name for info in graph.outputs)
        if outputs is not None:
            self._outputs = _names(outputs)
        self._graph, _ = self._select(self._outputs)
        _warn_of_float64(self._graph)

        self._device: Device = default_device() if device is None else device
        self._lock = threading.Lock()
        with self._device.guarded():
            self._machine = Machine(self._device, target_of(self._device))
        # Where feeds decide sizes, it is likelier that they are at fault than the model.
        fixed = all(_has_fixed_shape(info) for info in graph.inputs)
        self._program = Program(self._machine, blame=ModelError if fixed else InputError)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        return cls(path, **options)

    @classmethod
    def from_bytes(cls, data: bytes, **options: Any) -> Self:
        return cls(data, **options)

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs that must be fed, each with its `name`, `dtype` and `shape`."""
        graph = self._model.graph
        return [info for info in graph.inputs if info.name not in graph.weights]

    @property
    def outputs(self) -> list[ValueInfo]:
        """What `run` returns by default, as the model declares it."""
        return list(self._graph.outputs)

    @property
    def adapter(self) -> str:
        """The adapter's name, back end and kind."""
        return self._device.description

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Run the model on arrays or nested lists, and return new arrays by name.

        `outputs` may name any values of the graph. Only what they need is computed.
        """
        names = self._outputs if outputs is None else _names(outputs)
        graph, intake = self._select(names)
        state = intake(feeds)
        machine = self._machine
        with self._lock, self._device.guarded():
            machine.reset()
            arrays = machine.download(self._program.run(graph, state))
            machine.finish()
        return dict(zip(names, arrays, strict=True))


def _names(outputs: Sequence[str]) -> tuple[str, ...]:
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs must be a list of names, not {outputs!r}")
    return names


def _selection(graph: Graph, outputs: tuple[str, ...]) -> tuple[Graph, Intake]:
    pruned = prune(graph, outputs)
    require_supported(pruned)
    return pruned, Intake(pruned)


def _has_fixed_shape(info: ValueInfo) -> bool:
    return info.shape is not None and all(isinstance(size, int) for size in info.shape)


def _warn_of_float64(graph: Graph) -> None:
    types = [info.dtype for info in (*graph.inputs, *graph.outputs) if info.dtype is not None]
    if dtypes.FLOAT64 in types + [weight.dtype for weight in graph.weights.values()]:
        message = "the model uses float64, which WebGPU lacks: wgonnx computes it as float32"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
