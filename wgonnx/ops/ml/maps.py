"""Conversions between tensors and maps, which are dicts on the host."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError, require, require_fit
from wgonnx.model.limits import check_strings, check_table
from wgonnx.ops.ml import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, dtypes, resolver

_SCORES = dtypes.map_of(dtypes.FLOAT32)
_CASTS: dict[str, dtypes.DType] = {
    "TO_FLOAT": dtypes.FLOAT32,
    "TO_INT64": dtypes.INT64,
    "TO_STRING": dtypes.STRING,
}


@op(domain=DOMAIN)
def ZipMap(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Tensor:
    """Host: returns a list of dicts."""
    labels = classlabels_strings or classlabels_int64s
    require_fit(x.rank in (1, 2), f"the input must have 1 or 2 axes, but has {x.rank}")
    require_fit(x.shape[-1] == len(labels), f"it has {len(labels)} labels for {x.shape[-1]} scores")

    def zipped(scores: NDArray[Any]) -> list[NDArray[Any]]:
        rows = np.atleast_2d(scores).tolist()
        return [np.array([(dict(zip(labels, row, strict=True)),) for row in rows], _SCORES)]

    return resolver().apply(zipped, [x], [(_SCORES, x.shape[:-1] or (1,))])[0]


@op(domain=DOMAIN)
def DictVectorizer(
    x: Tensor, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Tensor:
    """Host: takes a dict."""
    keys, dtype = string_vocabulary or int64_vocabulary, _type_of_values(x)
    absent = "" if dtype == dtypes.STRING else 0

    def vector(values: dict[Any, Any]) -> list[Any]:
        return [[[values.get(key, absent) for key in keys]]]

    return resolver().apply(vector, [x], [(dtype, (1, len(keys)))])[0]


@op(domain=DOMAIN)
def CastMap(
    x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Tensor:
    """Host: takes a dict."""
    require(cast_to in _CASTS, f"cast_to cannot be {cast_to!r}")
    require(map_form in ("DENSE", "SPARSE"), f"map_form cannot be {map_form!r}")
    require(max_map > 0, f"max_map cannot be {max_map}")
    dtype, is_dense = _CASTS[cast_to], map_form == "DENSE"
    _type_of_values(x)
    if not is_dense:
        (check_strings if dtype == dtypes.STRING else check_table)(max_map)

    def cast(value: Any) -> Any:
        if dtype == dtypes.STRING:
            return value if isinstance(value, str) else f"{value:f}"
        try:
            return dtype.type(value)
        except (ValueError, OverflowError):
            raise InputError(f"cannot read {value!r} as {dtype}") from None

    def vector(values: dict[Any, Any]) -> list[Any]:
        if is_dense:
            return [[[cast(values[key]) for key in sorted(values)]]]
        row = np.full((1, max_map), cast(0.0), dtype)
        for key, value in values.items():
            if isinstance(key, Integral) and 0 <= int(key) < max_map:
                row[0, int(key)] = cast(value)
        return [row]

    return resolver().apply(vector, [x], [(dtype, (1, None if is_dense else max_map))])[0]


def _type_of_values(x: Tensor) -> dtypes.DType:
    values = dtypes.map_values(x.dtype)
    require(values is not None and x.rank == 0, "its input must be a map")
    return np.dtype(values)
