"""Checks results against another runtime, and finds the first node whose value departs."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from wgonnx.closeness import departure
from wgonnx.errors import WgonnxError
from wgonnx.model import Graph, Node, prune
from wgonnx.session import Session
from wgonnx.tensor import dtypes
from wgonnx.text import shape_text

TOLERANCE = 1e-3
HALF_TOLERANCE = 2e-2
"""For models in 16-bit floats, which other runtimes round after every node."""


@dataclass(frozen=True)
class Departure:
    node: Node
    value: str
    detail: str


@dataclass(frozen=True)
class Comparison:
    oracle: str
    tolerance: float
    errors: Mapping[str, float]
    """For each output: see `closeness.departure`."""
    first: Departure | None = None

    @property
    def agrees(self) -> bool:
        return all(error <= self.tolerance for error in self.errors.values())


def compare(
    path: Path,
    session: Session,
    graph: Graph,
    feeds: Mapping[str, Any],
    results: Mapping[str, Any],
    tolerance: float | None,
) -> Comparison:
    tolerance = tolerance or _usual_tolerance(graph)
    oracle = _Oracle(path, graph, feeds)
    wanted = oracle.run(list(results))
    errors = {name: departure(results[name], wanted[name]) for name in results}
    if not (wrong := [name for name, error in errors.items() if error > tolerance]):
        return Comparison(oracle.name, tolerance, errors)

    # Values that are asked for are not fused away, so the search is a run of its own.
    nodes = prune(graph, wrong).nodes
    makers = {name: node for node in nodes for name in node.outputs if name in oracle.values}
    got, inner = session.run(feeds, list(makers)), oracle.run(list(makers))
    for name, node in makers.items():
        if departure(got[name], inner[name]) > tolerance:
            first = Departure(node, name, _detail(got[name], inner[name]))
            return Comparison(oracle.name, tolerance, errors, first)
    return Comparison(oracle.name, tolerance, errors)


class _Oracle:
    """ONNX Runtime if it is installed and can run the model, and otherwise onnx.reference."""

    def __init__(self, path: Path, graph: Graph, feeds: Mapping[str, Any]) -> None:
        self.name = ""
        self._path = path
        self._model = onnx.load(path, format="protobuf", load_external_data=False)
        self.values = {name for node in self._model.graph.node for name in node.output if name}
        types = {info.name: info.dtype for info in graph.inputs}
        self._feeds = {name: _typed(value, types[name]) for name, value in feeds.items()}
        self._runtimes = [self._onnx_runtime, self._reference]

    def run(self, names: Sequence[str]) -> dict[str, Any]:
        outputs = self._model.graph.output
        declared = {info.name for info in outputs}
        outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
        while True:
            try:
                return dict(zip(names, self._runtimes[0](list(names)), strict=False))
            except ImportError:
                fault = 'ONNX Runtime is not installed (pip install "wgonnx[compare]")'
            except Exception as error:  # Their exceptions have no narrower base.
                fault = f"{self.name} cannot run the model: {error}"
            del self._runtimes[0]
            if not self._runtimes:
                raise WgonnxError(fault)
            warnings.warn(f"{fault}, so comparing with the slower onnx.reference", stacklevel=1)

    def _onnx_runtime(self, names: list[str]) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or importing it calls home.
        import onnxruntime

        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._path.parent)
        )
        model = self._model.SerializeToString()
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return session.run(names, self._feeds)

    def _reference(self, names: list[str]) -> Any:
        from onnx.reference import ReferenceEvaluator

        self.name = "onnx.reference"
        onnx.load_external_data_for_model(self._model, str(self._path.parent))
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self._model).run(names, self._feeds)


def _typed(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """Other runtimes convert no feeds."""
    if isinstance(value, list):
        return [_typed(item, dtype) for item in value]
    return value if value is None or dtype is None else np.asarray(value, dtype)


def _usual_tolerance(graph: Graph) -> float:
    types = {info.dtype for info in (*graph.inputs, *graph.outputs)}
    types.update(weight.dtype for weight in graph.weights.values())
    return HALF_TOLERANCE if types & {dtypes.FLOAT16, dtypes.BFLOAT16} else TOLERANCE


def _detail(got: Any, wanted: Any) -> str:
    if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
        return "the items differ"
    if got.shape != wanted.shape or (got.dtype != wanted.dtype and got.dtype != object):
        ours, theirs = (f"{x.dtype} {shape_text(x.shape)}" for x in (got, wanted))
        return f"it is {ours}, but should be {theirs}"
    gaps = np.asarray(got != wanted)
    if dtypes.is_float(got.dtype):
        with np.errstate(invalid="ignore"):
            sizes = np.nan_to_num(np.abs(got.astype(float) - wanted.astype(float)), nan=math.inf)
        gaps = np.where(gaps & ~(np.isnan(got) & np.isnan(wanted)), sizes, 0)
    place = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return f"at {shape_text(place)} it is {got[place]!s}, but should be {wanted[place]!s}"
