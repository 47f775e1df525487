"""ONNX's Backend interface. The module itself is the backend, as ONNX's tools expect.

>>> wgonnx.backend.prepare(model).run([pixels])
>>> onnx.backend.test.BackendTest(wgonnx.backend)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from wgonnx.errors import DeviceError, InputError, ModelError, UnsupportedError
from wgonnx.model import Source, load
from wgonnx.ops.registry import BUILT_IN
from wgonnx.session import Session

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._outputs = [info.name for info in session.outputs]
        self._results = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. Index results either way."""
        results = self._session.run(inputs if isinstance(inputs, Mapping) else self._named(inputs))
        return self._results(*(results[name] for name in self._outputs))

    def _named(self, inputs: Any) -> dict[str, Any]:
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        # The list may leave out the inputs that have defaults, or give them all.
        for infos in (self._session.inputs, self._session._model.graph.inputs):
            if len(infos) == len(values):
                return {info.name: value for info, value in zip(infos, values, strict=True)}
        names = [info.name for info in self._session.inputs]
        raise InputError(f"got {len(values)} inputs, but the model takes {len(names)}: {names}")


def supports_device(device: str) -> bool:
    """ONNX names only CPU and CUDA. Its tools ask for CPU by default, so that means our adapter."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Source, device: str = "CPU", **options: Any) -> bool:
    """Whether the model loads, and uses only what wgonnx has. It needs no GPU."""
    try:
        BUILT_IN.require_supported(load(model).graph)
    except (ModelError, UnsupportedError):
        return False
    return supports_device(device)


def prepare(model: Source, device: str = "CPU", **options: Any) -> Prepared:
    if not supports_device(device):
        raise DeviceError(
            f"there is no device {device!r}. Leave it at 'CPU', which stands for the best WebGPU "
            "adapter, and choose another with WGPU_ADAPTER_NAME."
        )
    return Prepared(Session(model))


def run_model(model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node on an array for each input that it names, at `opset_version` or the newest."""
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InputError(f"got {len(inputs)} inputs, but the node takes {len(names)}: {names}")
        inputs = dict(zip(names, inputs, strict=True))
    declared = [_declared(name, np.asarray(value)) for name, value in inputs.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    newest = onnx.defs.onnx_opset_version() if not node.domain else 1
    newest = onnx.defs.onnx_ml_opset_version() if node.domain == "ai.onnx.ml" else newest
    opset = helper.make_opsetid(node.domain, options.get("opset_version", newest))
    graph = helper.make_graph([node], node.op_type, declared, outputs)
    return run_model(helper.make_model(graph, opset_imports=[opset]), inputs, device)


def _declared(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)
