"""Models of rows of numbers: time series and scikit-learn."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from zoo_models.sources import Entry, Feeds, export


def build_one_op(path: Path) -> None:
    """So little work that a run's time is all overhead."""
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    graph = "one_op (float[1024] x) => (float[1024] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f"{header} {graph}"), path)


def build_forecaster(path: Path) -> None:
    """Random weights: a dilated convolution, a two-way LSTM of two layers, and a GRU."""
    import torch

    def forecast(m: Any, series: Any) -> Any:
        conv, lstm, gru, head = m
        features = conv(series.transpose(1, 2)).relu().transpose(1, 2)
        return head(gru(lstm(features)[0])[0][:, -1])

    torch.manual_seed(0)
    layers = [
        torch.nn.Conv1d(5, 16, 3, dilation=2, padding=2),
        torch.nn.LSTM(16, 32, 2, batch_first=True, bidirectional=True),
        torch.nn.GRU(64, 24, batch_first=True),
        torch.nn.Linear(24, 3),
    ]
    axes = {"series": {0: "batch_size", 1: "steps"}, "forecast": {0: "batch_size"}}
    export(
        torch.nn.ModuleList(layers), forecast, walks(1, 8), ["forecast"], axes, path, dynamo=False
    )


def walks(batch: int, steps: int) -> Feeds:
    moves = np.random.default_rng(steps).normal(0, 0.2, (batch, steps, 5))
    return {"series": moves.cumsum(axis=1, dtype=np.float32)}


def wines() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The UCI wine data that scikit-learn ships, with every eleventh value missing."""
    from sklearn.datasets import load_wine

    rows, labels = load_wine(return_X_y=True)
    rows.flat[::11] = np.nan
    return rows.astype(np.float32), labels


def build_forest(path: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows, labels = wines()
    forest = RandomForestClassifier(random_state=0)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), forest).fit(rows, labels)
    # ONNX's test layout has no file for the list of dicts that ZipMap would return.
    onnx.save(to_onnx(pipeline, rows, options={"zipmap": False}), path)


ENTRIES = {
    "one-op": Entry(build_one_op, lambda _: [{"x": np.linspace(-1, 1, 1024, dtype=np.float32)}]),
    "forecaster": Entry(build_forecaster, lambda _: [walks(1, 200), walks(3, 37)], default=False),
    "forest": Entry(
        build_forest, lambda _: [{"X": wines()[0]}, {"X": wines()[0][:1]}], default=False
    ),
}
