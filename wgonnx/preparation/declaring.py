"""Writes sizes into a model's inputs, and types into all its values."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, helper

from wgonnx.errors import InputError
from wgonnx.model import MAX_ELEMENTS, MAX_RANK, Model, ValueInfo
from wgonnx.preparation.editing import graphs_in, own_names, refill
from wgonnx.preparation.findings import Findings, containers_of, fed_inputs
from wgonnx.text import shape_text

Sizes = Sequence[int | str | None]


def set_inputs(
    graph: GraphProto, model: Model, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> None:
    """Fix the named sizes and the whole shapes that were asked for, and name all the others."""
    fed = fed_inputs(model.graph, model.ir_version)
    inputs = {info.name: info for info in fed if not containers_of(info)}
    dims = _checked_dims(dims, list(inputs.values()))
    shapes = _checked_shapes(shapes, inputs)
    sizes = _implied_dims(shapes, inputs, dims) | dims
    for proto in graph.input:
        if proto.name in shapes:
            _set_shape(proto.type.tensor_type, shapes[proto.name])
        elif proto.name in inputs and (shape := inputs[proto.name].shape) is not None:
            _set_shape(
                proto.type.tensor_type,
                [sizes.get(n, n) if isinstance(n, str) else n for n in shape],
            )
    # These stay where a value cannot be resolved.
    for proto in (*graph.output, *graph.value_info):
        for axis in proto.type.tensor_type.shape.dim:
            if axis.dim_param in sizes:
                axis.dim_value = sizes[axis.dim_param]


def declare(main: GraphProto, findings: Findings, *, discard_shapes: bool) -> None:
    """Give every value its type. What the file said survives only where nothing better is known."""
    for graph in graphs_in(main):
        edges = [*graph.output] if graph is main else [*graph.input, *graph.output]
        for proto in edges:
            info = findings.infos.get(proto.name, ValueInfo(proto.name))
            is_needed = graph is main and proto.name in findings.causes
            if info.dtype is not None and not (is_needed and proto.HasField("type")):
                _update(proto, info)
        stated = {proto.name: proto for proto in graph.value_info}
        skipped = {proto.name for proto in (*graph.input, *graph.output)}
        skipped.update(tensor.values.name for tensor in graph.sparse_initializer)
        entries = []
        for name in own_names(graph):
            info = findings.infos.get(name, ValueInfo(name))
            if name in skipped:
                continue
            proto = stated.get(name, ValueInfoProto(name=name))
            if discard_shapes or name not in findings.causes:
                proto.ClearField("type")
            if info.dtype is not None and not proto.HasField("type"):
                _update(proto, info)
            if proto.HasField("type"):
                entries.append(proto)
        refill(graph.value_info, entries)


def _update(proto: ValueInfoProto, info: ValueInfo) -> None:
    """A declared container stays, since the runtime does not tell an optional from its value."""
    assert info.dtype is not None
    inner = proto.type
    if inner.WhichOneof("value") is None:
        for container in containers_of(info):
            inner = _entered(inner, container)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        inner = inner.map_type.value_type if kind == "map_type" else getattr(inner, kind).elem_type
    inner.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(info.dtype)
    if info.shape is not None:
        _set_shape(inner.tensor_type, info.shape)
    elif "map(" not in info.type:
        inner.tensor_type.ClearField("shape")


def _entered(proto: TypeProto, container: str) -> TypeProto:
    kind, key = container.rstrip(",").split("(")
    if kind == "map":
        proto.map_type.key_type = TensorProto.DataType.Value(key.upper())
        return proto.map_type.value_type
    return proto.sequence_type.elem_type if kind == "seq" else proto.optional_type.elem_type


def _set_shape(tensor: TypeProto.Tensor, sizes: Sizes) -> None:
    tensor.shape.SetInParent()
    if len(tensor.shape.dim) != len(sizes):
        del tensor.shape.dim[:]
        for _ in sizes:
            tensor.shape.dim.add()
    for axis, size in zip(tensor.shape.dim, sizes, strict=True):
        if isinstance(size, str):
            axis.dim_param = size
        elif size is None:
            axis.ClearField("value")
        else:
            axis.dim_value = size


def _checked_dims(dims: Mapping[str, int], inputs: Sequence[ValueInfo]) -> dict[str, int]:
    if not isinstance(dims, Mapping):
        raise InputError(f"dims must be a dict of sizes by name, not a {type(dims).__name__}")
    names = list(
        dict.fromkeys(n for info in inputs for n in info.shape or () if isinstance(n, str))
    )
    for name in dims:
        if name not in names:
            listing = f"They have {', '.join(map(repr, names))}" if names else "They have none"
            raise InputError(f"the model's inputs have no dimension named {name!r}.\n  {listing}.")
    return {name: _checked_size(size, f"the dimension {name!r}") for name, size in dims.items()}


def _checked_shapes(
    shapes: Mapping[str, Sequence[int]], inputs: Mapping[str, ValueInfo]
) -> dict[str, list[int]]:
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict by input name, not a {type(shapes).__name__}")
    checked = {}
    for name, shape in shapes.items():
        if name not in inputs:
            listing = ", ".join(map(repr, inputs)) or "none"
            raise InputError(f"the model has no tensor input named {name!r}.\n  It has {listing}.")
        if not isinstance(shape, list | tuple) or len(shape) > MAX_RANK:
            raise InputError(f"the shape of {name!r} must be a list of up to {MAX_RANK} sizes")
        declared = inputs[name].shape
        if declared is not None and len(declared) != len(shape):
            raise InputError(
                f"{name!r} is given the shape {shape_text(shape)}, "
                f"but the model takes {shape_text(declared)}"
            )
        checked[name] = [_checked_size(size, f"each size of {name!r}") for size in shape]
    return checked


def _checked_size(size: int, subject: str) -> int:
    is_whole = hasattr(size, "__index__") and not isinstance(size, bool)
    if not is_whole or not 0 <= size <= MAX_ELEMENTS:
        raise InputError(
            f"{subject} must be a whole number from 0 to {MAX_ELEMENTS:,}, not {size!r}"
        )
    return operator.index(size)


def _implied_dims(
    shapes: Mapping[str, Sequence[int]], inputs: Mapping[str, ValueInfo], dims: Mapping[str, int]
) -> dict[str, int]:
    """The named sizes that whole shapes determine, for the other inputs."""
    found: dict[str, set[int]] = {}
    for name, shape in shapes.items():
        for label, size in zip(inputs[name].shape or (), shape, strict=False):
            if isinstance(label, str):
                if dims.get(label, size) != size:
                    raise InputError(
                        f"{label!r} is set to {dims[label]}, but is {size} in {name!r}"
                    )
                found.setdefault(label, set()).add(size)
    return {label: sizes.pop() for label, sizes in found.items() if len(sizes) == 1}
