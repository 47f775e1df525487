"""Lazy tensors with symbolic sizes: the language in which ops and kernels are written."""

# The order matters where modules build on each other.
# ruff: noqa: I001
from wgonnx.tensor import dim, dtypes
from wgonnx.tensor.core import Operand, Tensor
from wgonnx.tensor.dim import Dim, Shape
from wgonnx.tensor.elementwise import Function, checked
from wgonnx.tensor.functions import where
from wgonnx.tensor.queries import Value, host
from wgonnx.tensor.joins import concat, stack
from wgonnx.tensor.launches import Code, Out, Primitive, Target, launch, launch_all
from wgonnx.tensor.leaves import arange, constant, coordinates, full, sizes
from wgonnx.tensor.views import broadcast_shapes

__all__ = [
    "Code",
    "Dim",
    "Function",
    "Operand",
    "Out",
    "Primitive",
    "Shape",
    "Target",
    "Tensor",
    "Value",
    "arange",
    "broadcast_shapes",
    "checked",
    "concat",
    "constant",
    "coordinates",
    "dim",
    "dtypes",
    "full",
    "host",
    "launch",
    "launch_all",
    "sizes",
    "stack",
    "where",
]
