"""Layers of hybrid decoders, which carry a state of fixed size in place of a growing cache."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.rows import normalise
from wgonnx.ops import activations
from wgonnx.ops.checks import per_channel, require_floats, require_rank, require_shape
from wgonnx.ops.convolution import Conv
from wgonnx.ops.linear_attention import LinearAttention
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.refusals import refuse_features
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, concat, dim, full, maths
from wgonnx.tensor.dtypes import FLOAT32
from wgonnx.text import shape_text

MAX_STATE_WINDOW = 8
MAX_INLINED_TAPS = 8
"""So few are multiplied out in whichever shader reads the result."""


@op(domain=DOMAIN)
def CausalConvWithState(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    ndim: int = 1,
    dilation: int = 1,
    channels_last: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_window: int = 0,
    state_update_capacity: int = 0,
    input_channel_offset: int = 0,
    input_channels: int = 0,
) -> tuple[Tensor, ...]:
    """Limits: `ndim` must be 1, as in ONNX Runtime."""
    refuse_features(ndim=ndim != 1)
    require_floats(x, weight, bias, past_state)
    require(activation in ("none", "silu", "swish"), f"unknown activation {activation!r}")
    require(dilation > 0, f"dilation must be positive, not {dilation}")
    require(
        min(state_update_capacity, input_channel_offset, input_channels) >= 0, "a count is negative"
    )
    fits = x.rank == 3 or (channels_last and x.rank > 3)
    require(fits, f"the input must have 3 axes, not shape {shape_text(x.shape)}")
    require_rank(weight, "weight", 3)
    if channels_last and (input_channel_offset or input_channels):
        end = input_channel_offset + (input_channels or x.shape[2])
        require_fit(end <= x.shape[2], f"channels up to {end} are selected, of {x.shape[2]}")
        x = x.slice(2, input_channel_offset, end - input_channel_offset)
    line = _channels_first(x) if channels_last else x
    (batch, channels, count), taps = line.shape, int(weight.shape[2])
    require_shape(weight, "weight", [channels, 1, max(taps, 1)])
    reach = (taps - 1) * dilation
    length = state_length or reach
    require(length >= reach, f"state_length is {length}, but the kernel looks back {reach}")

    is_last = channels_last if state_channels_last < 0 else state_channels_last
    features = x.shape[2:] if channels_last else [channels]
    shape = [batch, length, *features] if is_last else [batch, channels, length]
    past = _latest(past_state, shape, state_window, x)
    history = concat([_channels_first(past) if is_last else past, line], 2)
    y = _convolved(history.slice(2, length - reach, reach + count), weight, dilation)
    y = y if bias is None else y + per_channel(bias, y).cast(FLOAT32)
    y = (y if activation == "none" else activations.Swish(y)).cast(x.dtype)

    recent = dim.minimum(count, state_window) if state_window else 1
    states = history.slice(2, count + 1 - recent, length + recent - 1).windows(2, recent, length)
    states = states.permute([2, 0, 3, 1] if is_last else [2, 0, 1, 3]).reshape([recent, *shape])
    return (
        y.swap(1, 2).reshape(x.shape) if channels_last else y,
        _window_of(states, state_window),
        line.swap(1, 2).pad_to(1, state_update_capacity),
    )


def _channels_first(x: Tensor) -> Tensor:
    return x.reshape([*x.shape[:2], dim.product(x.shape[2:])]).swap(1, 2)


def _convolved(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """Depthwise and unpadded, in float32."""
    channels, _, taps = map(int, weight.shape)
    x, weight = x.cast(FLOAT32), weight.cast(FLOAT32)
    count = x.shape[2] - (taps - 1) * dilation
    if taps > MAX_INLINED_TAPS and count > 0:
        return Conv(x, weight, dilations=(dilation,), group=channels)
    first, *rest = (x.slice(2, tap * dilation, count) * weight.at(2, tap) for tap in range(taps))
    return sum(rest, first)


def _latest(past: Tensor | None, shape: list[Dim], window: int, like: Tensor) -> Tensor:
    """The state to go on from. With a window, there is one for each of the last tokens."""
    fault = f"state_window must be from 0 to {MAX_STATE_WINDOW}, not {window}"
    require(0 <= window <= MAX_STATE_WINDOW, fault)
    if past is None:
        return full(shape, 0, like.dtype)
    require_shape(past, "past_state", [window, *shape] if window else shape)
    return past.at(0, window - 1) if window else past


def _window_of(states: Tensor, window: int) -> Tensor:
    """The last of these states, or the last `window` with zeros for any that are missing."""
    if not window:
        return states.at(0, states.shape[0] - 1)
    return states.pad([(window - states.shape[0], 0), *[(0, 0)] * (states.rank - 1)])


@op(name="LinearAttention", domain=DOMAIN)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> tuple[Tensor, Tensor]:
    """Unlike the standard's, `kv_num_heads` counts the states, and keys may have fewer heads."""
    for name, x in (("query", query), ("key", key), ("value", value)):
        require_rank(x, name, 3)
    require(min(q_num_heads, kv_num_heads) > 0, "head counts must be positive")
    heads, readers = kv_num_heads, max(q_num_heads, kv_num_heads)
    fault = f"{q_num_heads} query heads and {heads} value heads do not form groups"
    require(readers % min(q_num_heads, heads) == 0, fault)
    depth = query.shape[2] // q_num_heads
    require_fit(depth > 0, f"{query.shape[2]} features do not form {q_num_heads} heads")

    def spread(x: Tensor, name: str, count: int) -> Tensor:
        """With each head repeated, so that there are `count`."""
        fits = x.shape[2] > 0 and x.shape[2] % depth == 0 and count * depth % x.shape[2] == 0
        require_fit(fits, f"{name} of shape {shape_text(x.shape)} does not fit {count} heads")
        own = int(x.shape[2] // depth)
        copies = x.reshape([*x.shape[:2], own, depth]).repeat(2, count // own)
        return copies.reshape([*x.shape[:2], count * depth])

    shape = [query.shape[0], heads, depth, value.shape[2] // heads]
    y, last, states = LinearAttention(
        spread(query, "query", readers),
        spread(key, "key", heads),
        value,
        _latest(past_state, shape, state_window, query),
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        q_num_heads=readers,
        kv_num_heads=heads,
        update_rule=update_rule,
        scale=scale,
        outputs=3 if state_window else 2,
    )
    return y, _window_of(states.swap(0, 1), state_window) if state_window else last


@op(domain=DOMAIN)
def LinearAttentionGate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None, *, outputs: int
) -> tuple[Tensor, ...]:
    require_floats(a, dt_bias, decay_scale, b)
    require(a.rank > 0, "a must have an axis of heads")
    require_shape(dt_bias, "dt_bias", a.shape[-1:])
    require_shape(decay_scale, "decay_scale", a.shape[-1:])
    steps = maths.softplus(a.cast(FLOAT32) + dt_bias.cast(FLOAT32))
    decay = (steps * decay_scale.cast(FLOAT32)).cast(a.dtype)
    if b is None:
        require(outputs == 1, "the output beta needs the input b")
        return (decay,)
    require_shape(b, "b", a.shape)
    return decay, maths.sigmoid(b)


@op(domain=DOMAIN)
def GatedRMSNorm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    require_floats(x, scale, gate)
    require(activation in ("silu", "swish", "sigmoid"), f"unknown activation {activation!r}")
    require_rank(scale, "scale", 1)
    require_shape(gate, "gate", x.shape)
    fits = x.rank > 0 and scale.size > 0 and x.shape[-1] % scale.size == 0
    require_fit(fits, f"rows of shape {shape_text(x.shape)} do not form groups of {scale.size}")
    groups = x.cast(FLOAT32).reshape([*x.shape[:-1], x.shape[-1] // scale.size, scale.size])
    y = normalise(groups, [-1], epsilon, centre=False) * scale.cast(FLOAT32)
    opened = maths.sigmoid if activation == "sigmoid" else activations.Swish
    return (y.reshape(x.shape) * opened(gate.cast(FLOAT32))).cast(x.dtype)


@op(domain=DOMAIN)
def GatedAdd(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    require_floats(x, y, gate, gate_weight)
    require(x.rank > 0, "X must have an axis of features")
    require_shape(y, "Y", x.shape)
    if gate_weight is not None:
        require_shape(gate_weight, "gate_weight", [*gate.shape[-1:], 1])
        gate = maths.sigmoid(matmul(gate, gate_weight))
    require_shape(gate, "gate", [*x.shape[:-1], 1])
    return x + y * gate
