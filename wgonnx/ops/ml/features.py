"""Scaling, encoding and selecting features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require, require_fit
from wgonnx.kernels.lookup import Index, looked_up
from wgonnx.kernels.reduce import reduce, total
from wgonnx.model import Node, Weight
from wgonnx.ops.memo import once
from wgonnx.ops.ml import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, arange, checked, concat, constant, dim, dtypes, functions, where
from wgonnx.tensor.dtypes import FLOAT32, INT64, STRING, DType
from wgonnx.tensor.maths import is_nan


@op(domain=DOMAIN)
def Scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = x.widened()
    y = (x - _for_each_feature(x, offset, "offset")) * _for_each_feature(x, scale, "scale")
    return y.cast(FLOAT32)


@op(domain=DOMAIN)
def Normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require(norm in ("MAX", "L1", "L2"), f"{norm!r} is no norm")
    x = x.widened()
    if norm == "MAX":
        size = reduce(x, functions.maximum, [-1], keep=True)
    elif norm == "L1":
        size = total(functions.absolute(x), [-1], keep=True)
    else:
        size = functions.sqrt(total(x * x, [-1], keep=True))
    return where(size.equal(0), x, x / size).cast(FLOAT32)


@op(domain=DOMAIN)
def Imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Tensor:
    if not dtypes.is_float(x.dtype):
        values = _for_each_feature(x, imputed_value_int64s, "imputed_value_int64s")
        return where(x.equal(replaced_value_int64), values, x)
    missing = is_nan(x) if math.isnan(replaced_value_float) else x.equal(replaced_value_float)
    return where(missing, _for_each_feature(x, imputed_value_floats, "imputed_value_floats"), x)


@op(domain=DOMAIN)
def Binarizer(x: Tensor, *, threshold: float = 0) -> Tensor:
    return (x.widened() > threshold).cast(x.dtype)


@op(domain=DOMAIN, moves_strings="first")
def ArrayFeatureExtractor(x: Tensor, indices: Tensor) -> Tensor:
    x = x.unsqueeze(0) if x.rank == 1 else x
    require(x.rank > 0, "it takes features, not a scalar")
    inside = (indices >= 0) & (indices < x.shape[-1])
    indices = checked(indices, inside, f"an index is out of range for {x.shape[-1]} features")
    return x.take(-1, indices.flatten())


@op(domain=DOMAIN)
def FeatureVectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    require(len(inputs) == len(inputdimensions), f"inputdimensions must list {len(inputs)} sizes")
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        shape = [1, x.size] if x.rank < 2 else [x.shape[0], dim.product(x.shape[1:])]
        parts.append(x.cast(FLOAT32).reshape(shape).pad_to(1, width))
    return concat(parts, 1)


@op(domain=DOMAIN, lazy_strings=True)
def OneHotEncoder(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
    node: Node,
) -> Tensor:
    """Host: strings are looked up on the host."""
    require(bool(cats_int64s) != bool(cats_strings), "it needs categories: integers or strings")
    categories = cats_strings or cats_int64s
    index = once(node, lambda: Index(np.array(categories, STRING if cats_strings else INT64)))
    found = index.find(x.cast(INT64) if dtypes.is_float(x.dtype) else x)
    if not zeros:
        found = checked(found, found < index.size, "a value is in none of the categories")
    return found.unsqueeze(-1).equal(arange(index.size)).cast(FLOAT32)


@op(domain=DOMAIN, since=2, lazy_strings=True)
def LabelEncoder(
    x: Tensor,
    *,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Weight | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Weight | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Weight | None = None,
    node: Node,
) -> Tensor:
    """Host: strings are looked up on the host."""

    def tables() -> tuple[Index, Tensor]:
        keys = _one_of("keys", keys_tensor, keys_floats, keys_int64s, keys_strings)
        values = _one_of("values", values_tensor, values_floats, values_int64s, values_strings)
        default: Any = default_float if dtypes.is_float(values.dtype) else default_int64
        default = default_string if values.dtype == STRING else default
        return _tables(keys, values, default_tensor.read() if default_tensor else default)

    index, values = once(node, tables)
    return looked_up(values, index.find(x))


@op(domain=DOMAIN, name="LabelEncoder", lazy_strings=True)
def class_encoder(
    x: Tensor,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
    node: Node,
) -> Tensor:
    """The first form maps between strings and their positions."""
    return CategoryMapper(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
        node=node,
    )


@op(domain=DOMAIN, lazy_strings=True)
def CategoryMapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
    node: Node,
) -> Tensor:
    """Host: strings are looked up on the host."""

    def tables() -> tuple[Index, Tensor]:
        integers, strings = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
        if x.dtype == STRING:
            return _tables(strings, integers, default_int64)
        return _tables(integers, strings, default_string)

    index, values = once(node, tables)
    return looked_up(values, index.find(x))


def _for_each_feature(x: Tensor, values: Sequence[float], name: str) -> Tensor:
    features = x.shape[x.axis(-1)]
    fault = f"{name} has {len(values)} values, for {features} features"
    require_fit(len(values) == 1 or len(values) == features, fault)
    return constant(values, x.dtype)


def _one_of(name: str, tensor: Weight | None, *lists: Sequence[Any]) -> NDArray[Any]:
    types: list[DType] = [FLOAT32, INT64, STRING]
    given = [np.array(values, dtype) for values, dtype in zip(lists, types, strict=True) if values]
    given += [tensor.read().ravel()] if tensor else []
    require(len(given) == 1, f"it must have one list of {name}, but has {len(given)}")
    return given[0]


def _tables(keys: NDArray[Any], values: NDArray[Any], default: Any) -> tuple[Index, Tensor]:
    require(len(keys) == len(values), f"it has {len(keys)} keys, but {len(values)} values")
    return Index(keys), constant(np.append(values, np.array(default, values.dtype)))
