"""Softmax and the normalisations. Statistics are float32 or wider, whatever `stash_type` says."""

from __future__ import annotations

from wgonnx.errors import require, require_fit
from wgonnx.kernels.reduce import mean, total
from wgonnx.kernels.rows import normalise, softmax
from wgonnx.kernels.taps import fold_taps
from wgonnx.ops.attributes import Ints, as_attribute
from wgonnx.ops.checks import per_channel
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes, functions, maths, where

EPSILON = as_attribute(1e-5)


@op(since=13)
def Softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return softmax(x, [axis])


@op(since=13)
def LogSoftmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return softmax(x, [axis], logarithm=True)


@op(name="Softmax")
def flat_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return softmax(x, _from(x, axis))


@op(name="LogSoftmax")
def flat_log_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return softmax(x, _from(x, axis), logarithm=True)


def _from(x: Tensor, axis: int) -> range:
    return range(x.axis(axis), x.rank)


def moments(x: Tensor, axes: list[int] | range) -> tuple[Tensor, Tensor]:
    """The mean and the variance, widened, with their axes kept."""
    wide = x.widened()
    centre = mean(wide, axes, keep=True)
    return centre, mean((wide - centre) * (wide - centre), axes, keep=True)


def _affine(y: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = y * scale.expand(y.shape)
    return y if bias is None else y + bias.expand(y.shape)


@op
def LayerNormalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    y = _affine(normalise(x, _from(x, axis), epsilon, centre=True).cast(scale.dtype), scale, bias)
    if outputs == 1:
        return (y,)
    centre, variance = moments(x, _from(x, axis))
    stash = dtypes.from_onnx(stash_type)
    return y, centre.cast(stash), (1 / functions.sqrt(variance + epsilon)).cast(stash)


@op
def RMSNormalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Tensor:
    y = normalise(x, _from(x, axis), epsilon, centre=False)
    return _affine(y.cast(scale.dtype), scale, None)


@op
def InstanceNormalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = EPSILON
) -> Tensor:
    y = normalise(x, range(2, x.rank), epsilon, centre=True)
    return _affine(y, per_channel(scale, x), per_channel(bias, x))


@op
def GroupNormalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Tensor:
    require(x.rank > 1 and num_groups > 0, "it needs a channel axis and at least one group")
    channels = x.shape[1]
    require_fit(channels % num_groups == 0, f"{channels} channels do not form {num_groups} groups")
    groups = x.reshape([x.shape[0], num_groups, channels // num_groups, *x.shape[2:]])
    y = normalise(groups, range(2, groups.rank), epsilon, centre=True)
    if scale.size != channels:  # Before opset 21 there was one value for each group.
        return _affine(y, per_channel(scale, y), per_channel(bias, y)).reshape(x.shape)
    return _affine(y.reshape(x.shape), per_channel(scale, x), per_channel(bias, x))


@op
def BatchNormalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    input_mean: Tensor,
    input_var: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> tuple[Tensor, ...]:
    planes = (x.unsqueeze(1) if x.rank == 1 else x).widened()
    gain, shift, centre, variance = (
        per_channel(value.cast(planes.dtype), planes) if spatial else value.cast(planes.dtype)
        for value in (scale, bias, input_mean, input_var)
    )
    running: list[Tensor] = []
    if training_mode:
        centre, variance = moments(planes, [0, *range(2, x.rank)])
        for old, new in ((input_mean, centre), (input_var, variance)):
            blend = old.cast(planes.dtype) * momentum + new.flatten() * (1 - momentum)
            running.append(blend.cast(old.dtype))
    # With constant statistics, the host folds all but one multiply-add.
    gain = gain / functions.sqrt(variance + epsilon)
    y = planes * gain + (shift - centre * gain)
    return y.cast(x.dtype).reshape(x.shape), *running


@op(since=9)
def MeanVarianceNormalization(
    x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    centre, variance = moments(x, list(axes) or range(x.rank))
    return ((x.widened() - centre) / (functions.sqrt(variance) + epsilon)).cast(x.dtype)


@op
def LpNormalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    norm = total(functions.absolute(x) if p == 1 else x * x, [axis], keep=True)
    norm = norm if p == 1 else functions.sqrt(norm)
    return where(norm.equal(0), 0, x / norm)


@op
def LRN(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(x.rank >= 2, "the input needs a batch axis and a channel axis")
    require(size > 0, f"size is {size}, but must be positive")
    values = x.widened().move(1, -1)
    padded = values.pad([*[(0, 0)] * (x.rank - 1), ((size - 1) // 2, size // 2)])
    neighbours = padded.windows(-1, size, x.shape[1])
    energy = fold_taps(neighbours * neighbours, functions.add, [x.rank - 1])
    y = values * maths.power(bias + alpha / size * energy, -beta)
    return y.cast(x.dtype).move(-1, 1)
