"""Spelt-out LayerNorm, RMSNorm and softmax.

x / sqrt(mean(x*x) + epsilon)                  RMSNorm; any further factors are kept
the same of  x - mean(x)                       LayerNorm
x*gain + (bias - mean(x)*gain)                 LayerNorm as Keras writes it
exp(x - max(x)) / sum(exp(x - max(x)))         softmax
x - max(x) - log(sum(exp(x - max(x))))         its logarithm

JAX and Keras 3 also clamp the variance at 0 and the maximum at -inf, which changes nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from wgonnx.kernels.rows import normalise, softmax
from wgonnx.patterns.algebra import (
    base_of_square,
    factors,
    is_map,
    mean_of,
    number,
    reduced,
    terms,
    unbroadcast,
    unclamped,
)
from wgonnx.tensor import Tensor, dtypes, functions


@dataclass(frozen=True)
class _Spread:
    """`sqrt(mean(x*x) + epsilon)`, or with `centre` the same of `x - mean(x)`."""

    x: Tensor
    axes: tuple[int, ...]
    epsilon: float
    centre: bool

    def is_of(self, deviations: Tensor) -> bool:
        if self.centre:
            return _centred(deviations) == (self.x, self.axes)
        return deviations is self.x


def normalisation(y: Tensor) -> Tensor | None:
    if not is_map(y, functions.multiply, functions.divide) or not dtypes.is_float(y.dtype):
        return None
    over, under = factors(y)
    for divisor in under:
        spread = _spread(divisor)
        if spread is None:
            continue
        for factor in over:
            if spread.is_of(factor):
                over.remove(factor)
                under.remove(divisor)
                result = normalise(spread.x, spread.axes, spread.epsilon, centre=spread.centre)
                return _times(result, over, under).expand(y.shape)
    return None


def distributed_normalisation(y: Tensor) -> Tensor | None:
    """Takes the common gain out of `x*gain - mean(x)*gain`, which makes it the plain form."""
    if not is_map(y, functions.add, functions.subtract) or not dtypes.is_float(y.dtype):
        return None
    summands = terms(y)
    products = [(sign, term) for sign, term in summands if is_map(term, functions.multiply)]
    for sign, shift in products:
        for centre, gain in (shift.sources, shift.sources[::-1]):
            (inner_sign, average), *more = terms(centre)
            found = None if more or sign * inner_sign > 0 else mean_of(average)
            if found is None:
                continue
            x, gain = found[0], unbroadcast(gain)
            for other in products:
                if other[0] > 0 and set(map(unbroadcast, other[1].sources)) == {x, gain}:
                    result = normalisation((x - average) * gain)
                    if result is not None:
                        summands.remove(other)
                        summands.remove((sign, shift))
                        return _plus(result, summands).expand(y.shape)
    return None


def spelt_out_softmax(y: Tensor) -> Tensor | None:
    if not is_map(y, functions.divide) or not is_map(weights := y.sources[0], functions.exp):
        return None
    return _softmax(weights.sources[0], y.sources[1], logarithm=False)


def spelt_out_log_softmax(y: Tensor) -> Tensor | None:
    if is_map(y, functions.subtract) and is_map(log := unbroadcast(y.sources[1]), functions.log):
        found = _softmax(y.sources[0], log.sources[0], logarithm=True)
        return None if found is None else found.expand(y.shape)
    return None


def _softmax(shifted: Tensor, whole: Tensor, *, logarithm: bool) -> Tensor | None:
    """Of `x`, if `shifted` is `x - max(x)` and `whole` is `sum(exp(shifted))`."""
    summed = reduced(whole, functions.add)
    if summed is None or not is_map(shifted, functions.subtract):
        return None
    (weights, axes), (x, peak) = summed, shifted.sources
    if not is_map(weights, functions.exp) or weights.sources[0] is not shifted:
        return None
    is_peak = reduced(unclamped(peak, -math.inf), functions.maximum) == (x, axes)
    return softmax(x, axes, logarithm=logarithm) if is_peak else None


def _spread(root: Tensor) -> _Spread | None:
    if not is_map(root, functions.sqrt):
        return None
    summands = terms(root.sources[0])
    epsilon = sum(sign * (number(term) or 0) for sign, term in summands)
    varying = [(sign, term) for sign, term in summands if number(term) is None]
    if len(varying) == 1 and varying[0][0] > 0:
        varying = terms(unclamped(varying[0][1], 0))
    varying.sort(key=lambda item: -item[0])
    squares = mean_of(varying[0][1]) if varying and varying[0][0] > 0 else None
    if squares is None or (x := base_of_square(squares[0])) is None:
        return None
    axes = squares[1]
    if len(varying) > 1:  # The variance as mean(x*x) - mean(x)**2.
        average = base_of_square(varying[1][1]) if len(varying) == 2 and varying[1][0] < 0 else None
        if average is None or mean_of(average) != (x, axes):
            return None
    centred = _centred(x)
    if centred is not None and centred[1] == axes:
        return _Spread(centred[0], axes, epsilon, centre=True)
    return _Spread(x, axes, epsilon, centre=len(varying) > 1)


def _centred(x: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """If `x` is a tensor less its own mean: that tensor, and the axes."""
    if is_map(x, functions.subtract):
        found = mean_of(x.sources[1])
        if found is not None and found[0] is x.sources[0]:
            return found
    return None


def _times(x: Tensor, over: list[Tensor], under: list[Tensor]) -> Tensor:
    for factor in over:
        x = x * factor
    for divisor in under:
        x = x / divisor
    return x


def _plus(x: Tensor, summands: list[tuple[int, Tensor]]) -> Tensor:
    for sign, term in summands:
        x = x + term if sign > 0 else x - term
    return x
