"""What an entry is, and the ways to get a model file: download, copy, convert or export."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from numpy.typing import NDArray

from answers import Tolerance

Feeds = dict[str, NDArray[Any]]

OPSET = 18
CLOSE = Tolerance(relative_l2=1e-3)


@dataclass(frozen=True)
class Entry:
    """How to make one model file, and the input sets to record for it."""

    build: Callable[[Path], None]
    feeds: Callable[[ort.InferenceSession], list[Feeds]]
    tolerance: Tolerance = CLOSE
    default: bool = True
    """Whether it is built when no model is named."""
    base: str | None = None
    """The entry that it is converted from."""
    answers_of_base: bool = False
    """Whether the reference runs the base in its place."""


def hub_file(repo: str, filename: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(repo, filename))


def download(repo: str, filename: str, path: Path) -> None:
    shutil.copyfile(hub_file(repo, filename), path)


def from_package(package: str, filename: str, path: Path) -> None:
    """Copy a model that an installed package ships, without importing the package."""
    shutil.copyfile(str(metadata.distribution(package).locate_file(filename)), path)


def sibling(name: str, path: Path) -> onnx.ModelProto:
    """Load the `base` of the entry that is being built at `path`."""
    return onnx.load(path.parent.parent / name / "model.onnx")


def export(
    module: Any,
    call: Callable[..., Any],
    inputs: Feeds,
    outputs: list[str],
    axes: dict[str, dict[int, str]],
    path: Path,
    *,
    dynamo: bool,
    **more: Any,
) -> None:
    """Export `call(module, *inputs)`, with the torch.export or the TorchScript exporter."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *args: torch.Tensor) -> Any:
            return call(self.model, *args)

    options: dict[str, Any]
    if dynamo:
        shapes = tuple(axes.get(name) for name in inputs)
        options = {"dynamic_shapes": {"args": shapes}, "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": axes, "opset_version": OPSET}
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(),
            tuple(torch.from_numpy(value) for value in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=outputs,
            dynamo=dynamo,
            **options,
            **more,
        )
