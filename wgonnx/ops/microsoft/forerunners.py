"""Operators that com.microsoft had before the standard took them up."""

from __future__ import annotations

from typing import Any

from wgonnx.errors import require
from wgonnx.kernels.matmul import matmul
from wgonnx.ops import gathers, grids, ordering, rearranging, sampling
from wgonnx.ops.attributes import Dims, Int, Ints
from wgonnx.ops.checks import require_rank
from wgonnx.ops.convolution import ConvTranspose
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor, constant
from wgonnx.tensor.dtypes import INT32, UINT32

op(domain=DOMAIN)(sampling.GridSample)
op(domain=DOMAIN)(grids.Trilu)
op(domain=DOMAIN, lazy_strings=True)(gathers.GatherND)


@op(domain=DOMAIN)
def Range(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return grids.Range(start, limit, constant(1, start.dtype) if delta is None else delta)


@op(domain=DOMAIN)
def Pad(x: Tensor, pads: Dims, value: Tensor | None = None, *, mode: str = "constant") -> Tensor:
    return rearranging.Pad(x, pads, value, mode=mode)


@op(domain=DOMAIN, moves_strings="first")
def ExpandDims(x: Tensor, axis: Int) -> Tensor:
    return x.unsqueeze(axis)


@op(domain=DOMAIN)
def Unique(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    require_rank(x, "the input", 1)
    values, _, inverse, counts = ordering.Unique(x, sorted=0)
    return values, inverse, counts


@op(domain=DOMAIN, attributes=attributes_of(ConvTranspose))
def ConvTransposeWithDynamicPads(
    x: Tensor, w: Tensor, pads: Ints | None = None, bias: Tensor | None = None, **window: Any
) -> Tensor:
    window["pads"] = pads
    return ConvTranspose(x, w, bias, **window)


@op(domain=DOMAIN)
def MatMulInteger16(a: Tensor, b: Tensor) -> Tensor:
    require({a.dtype.name, b.dtype.name} <= {"int16", "uint16"}, "A and B must be 16-bit integers")
    sums = matmul(a.cast(INT32), b.cast(INT32))
    return sums.cast(UINT32) if a.dtype.kind == b.dtype.kind == "u" else sums
