"""Reads a case in ONNX's test layout, which run_cases.py describes."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

from answers import Array, Tolerance


@dataclass(frozen=True)
class DataSet:
    """The feeds of one run, and its named outputs in the graph's order."""

    name: str
    feeds: dict[str, Array]
    outputs: list[tuple[str, Array]]

    def fresh_feeds(self) -> dict[str, Array]:
        """Return copies that an engine is free to damage."""
        return {name: value.copy() for name, value in self.feeds.items()}


def numbered(folder: Path, pattern: str) -> list[Path]:
    """List paths whose stem ends in `_N`, in the order of N."""
    return sorted(folder.glob(pattern), key=lambda p: int(p.stem.rpartition("_")[2]))


def read_tensors(folder: Path, kind: str) -> list[tuple[str, Array]]:
    """Read a data set's tensors of one kind, `input` or `output`."""
    tensors = [onnx.load_tensor(p) for p in numbered(folder, f"{kind}_*.pb")]
    names = [tensor.name for tensor in tensors]
    if not all(names):  # Some published data sets rely on position alone.
        graph = onnx.load(folder.parent / "model.onnx", load_external_data=False).graph
        if kind == "input":
            weights = {tensor.name for tensor in graph.initializer}
            names = [value.name for value in graph.input if value.name not in weights]
        else:
            names = [value.name for value in graph.output]
    arrays = [numpy_helper.to_array(tensor, str(folder)) for tensor in tensors]
    return list(zip(names, arrays, strict=True))


def read_data_set(folder: Path) -> DataSet:
    """Read one test_data_set_K folder."""
    return DataSet(folder.name, dict(read_tensors(folder, "input")), read_tensors(folder, "output"))


def read_data_sets(case: Path) -> list[DataSet]:
    """Read all data sets of a case, in running order."""
    return [read_data_set(folder) for folder in numbered(case, "test_data_set_*")]


def read_tolerance(case: Path) -> Tolerance:
    """Read a case's own tolerance, or return the default."""
    path = case / "tolerance.json"
    return Tolerance(**json.loads(path.read_bytes())) if path.exists() else Tolerance()
