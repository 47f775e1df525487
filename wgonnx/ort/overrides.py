"""Loads a model as its SessionOptions have changed it."""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, TensorProto, numpy_helper

from wgonnx.capi.families import of_both
from wgonnx.errors import InputError, ModelError, UnsupportedError
from wgonnx.model import Model, Skeleton, Source, load, open_skeleton, stored_tensors
from wgonnx.model.storage import Folder
from wgonnx.model.tensors import byte_size, numpy_dtype
from wgonnx.ops.own import OwnOps, operators_with
from wgonnx.ort_settings import DATA_FOLDER, Overrides, SessionOptions


def load_with(source: Source, options: SessionOptions, ops: OwnOps = ()) -> Model:
    skeleton, overrides = _opened(source), options._overrides
    if skeleton.folder is None and (folder := options._entries.get(DATA_FOLDER)):
        skeleton = replace(skeleton, folder=Folder(Path(folder)))
    if overrides != Overrides():
        skeleton = replace(skeleton, proto=copy.deepcopy(skeleton.proto))
        _fix_sizes(skeleton.proto, overrides)
        for tensor in stored_tensors(skeleton.proto):
            _replace_data(tensor, overrides)
    return load(skeleton, operators_with(ops).own)


def _opened(source: Source) -> Skeleton:
    try:
        return open_skeleton(source)
    except (InputError, ModelError, UnsupportedError) as error:
        if isinstance(source, str | os.PathLike) and not os.path.exists(source):  # noqa: PTH110 (Path.exists raises for a very long name)
            raise of_both(error, "NoSuchFile") from None
        if isinstance(error, InputError):
            raise of_both(error, "InvalidArgument", TypeError) from None
        raise of_both(error, "InvalidProtobuf") from None


def _fix_sizes(model: ModelProto, overrides: Overrides) -> None:
    by_name = dict(overrides.sizes_by_name)
    for info in (*model.graph.input, *model.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            size = overrides.sizes_by_denotation.get(dim.denotation.lower())
            if size is None:
                size = by_name.get(dim.dim_param)
            elif dim.dim_param:
                by_name[dim.dim_param] = size
            if size is None:
                continue
            if dim.HasField("dim_value") and dim.dim_value != size:
                fault = f"{info.name!r} has the fixed size {dim.dim_value} for {dim.denotation}"
                raise InputError(f"{fault}, which cannot be overridden with {size}")
            dim.dim_value = size


def _replace_data(tensor: TensorProto, overrides: Overrides) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if tensor.name in overrides.initializers:
        array, dtype = overrides.initializers[tensor.name].numpy(), numpy_dtype(tensor.data_type)
        if array.dtype != dtype:
            fault = f"the initializer {tensor.name!r} holds {dtype} values"
            raise InputError(f"{fault}, but was given {array.dtype}")
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    elif (file := overrides.files.get(entries.get("location", ""))) is not None:
        start = int(entries.get("offset") or 0)
        tensor.raw_data = file[start : start + byte_size(tensor)]
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
