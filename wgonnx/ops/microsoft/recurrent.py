"""What `quantize_dynamic` makes of an LSTM."""

from __future__ import annotations

from typing import Any

from wgonnx.errors import require, require_fit
from wgonnx.ops.checks import require_floats, require_rank, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.quantisation import DequantizeLinear, DynamicQuantizeLinear, centred
from wgonnx.ops.recurrent import LSTM
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor
from wgonnx.tensor.dtypes import FLOAT32, INT8, UINT8
from wgonnx.text import shape_text


@op(domain=DOMAIN, attributes=attributes_of(LSTM))
def DynamicQuantizeLSTM(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    **cell: Any,
) -> tuple[Tensor, ...]:
    """Limits: the hidden state stays float32, where ONNX Runtime rounds it to 8 bits each step."""
    require_floats(x, w_scale, r_scale)
    rounded = DequantizeLinear(*DynamicQuantizeLinear(x)).cast(x.dtype)
    w, r = _weights("W", w, w_scale, w_zero_point), _weights("R", r, r_scale, r_zero_point)
    return LSTM(rounded, w, r, bias, sequence_lens, initial_h, initial_c, peepholes, **cell)


def _weights(name: str, codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Codes of the shape [direction, feature, gate], as the floats that an LSTM takes."""
    require_rank(codes, name, 3)
    require(codes.dtype in (INT8, UINT8), f"{name} must be int8 or uint8, not {codes.dtype}")
    directions, _, gates = codes.shape
    require_fit(
        scale.shape in ((directions,), (directions, gates)),
        f"{name}_scale must have the shape [{directions}] or [{directions}, {gates}], "
        f"not {shape_text(scale.shape)}",
    )
    require_shape(zero_point, f"{name}_zero_point", scale.shape)
    spread = [directions, 1, gates if scale.rank == 2 else 1]
    steps = centred(codes, zero_point, FLOAT32, lambda zero: zero.reshape(spread))
    return (steps * scale.cast(FLOAT32).reshape(spread)).swap(1, 2)
