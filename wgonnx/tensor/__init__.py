"""Lazy tensors with symbolic sizes: the language in which ops and kernels are written."""

# The order matters where modules build on each other.
# ruff: noqa: I001
from wgonnx.tensor import dim, dtypes, switches
from wgonnx.tensor.core import Operand, Tensor
from wgonnx.tensor.dim import Dim, Shape
from wgonnx.tensor.elementwise import Function, checked
from wgonnx.tensor.functions import where
from wgonnx.tensor.queries import Value, resolver
from wgonnx.tensor.joins import concat, stack
from wgonnx.tensor.launches import Code, Out, launch, launch_all
from wgonnx.tensor.primitives import Primitive, Target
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
    "launch",
    "launch_all",
    "resolver",
    "sizes",
    "stack",
    "switches",
    "where",
]
