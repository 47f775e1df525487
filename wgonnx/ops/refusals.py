"""What wgonnx leaves out on purpose, with the reasons."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from wgonnx.errors import ModelError, UnsupportedError
from wgonnx.model import Graph, Weight
from wgonnx.tensor import dtypes

_TRAINING = "it is for training, and wgonnx only runs inference"

REFUSED = {
    ("", "ImageDecoder"): "decode the image beforehand, with Pillow for example",
    ("ai.onnx.preview.training", "Adagrad"): _TRAINING,
    ("ai.onnx.preview.training", "Adam"): _TRAINING,
    ("ai.onnx.preview.training", "Gradient"): _TRAINING,
    ("ai.onnx.preview.training", "Momentum"): _TRAINING,
}
_TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype"})


def _element_types(graph: Graph) -> Iterator[tuple[str, dtypes.DType]]:
    """The types that are declared, stored or converted to, each with the name of its value."""
    for info in (*graph.inputs, *graph.outputs):
        if info.dtype is not None:
            yield info.name, info.dtype
    for name, weight in graph.weights.items():
        yield name, weight.dtype
    for node in graph.nodes:
        for name, value in node.attributes.items():
            if isinstance(value, Graph):
                yield from _element_types(value)
            elif isinstance(value, Weight):
                yield node.label, value.dtype
            elif name in _TYPE_ATTRIBUTES:
                with suppress(ModelError):  # The op will say what is wrong with it.
                    yield node.label, dtypes.from_onnx(value)


def refuse_complex(graph: Graph) -> None:
    for name, dtype in _element_types(graph):
        if dtype.kind == "c":
            raise UnsupportedError(
                f"{name!r} is a {dtype} tensor, and wgonnx has no complex numbers.\n"
                "  Export the real and imaginary parts along a last axis of size 2, as DFT does."
            )


def refuse_features(**features: object) -> None:
    """For an op that lacks part of its definition. Each keyword says whether a node uses it."""
    for name, is_used in features.items():
        if is_used:
            raise UnsupportedError(f"wgonnx does not have this operator's {name}")
