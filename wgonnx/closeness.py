"""How far one result lies from another, for the tuner, the self-test and `infer --compare`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wgonnx.tensor import dtypes

SMALLEST_SCALE = 1e-3
"""A tensor of nothing but rounding noise is not held to a share of that noise."""


def departure(got: Any, wanted: Any) -> float:
    """The largest error, as a share of the largest wanted value. Sequences and maps work too.

    It is infinite if types, shapes, NaNs, infinities, integers or strings differ at all.
    """
    if isinstance(wanted, dict):
        if not isinstance(got, dict) or got.keys() != wanted.keys():
            return math.inf
        return departure(np.array([got[key] for key in wanted]), np.array([*wanted.values()]))
    if isinstance(wanted, list):
        if not isinstance(got, list) or len(got) != len(wanted):
            return math.inf
        return max(map(departure, got, wanted), default=0.0)
    got, wanted = np.asarray(got), np.asarray(wanted)
    is_text = wanted.dtype.kind in "OU"
    if got.shape != wanted.shape or (got.dtype != wanted.dtype and not is_text):
        return math.inf
    if not dtypes.is_float(wanted.dtype):
        return 0.0 if np.array_equal(got, wanted) else math.inf
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return math.inf
    got, wanted = got[finite], wanted[finite]
    return float(np.abs(got - wanted).max(initial=0) / np.abs(wanted).max(initial=SMALLEST_SCALE))
