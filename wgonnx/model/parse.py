"""Copies protobuf messages into plain graphs, as they are written: unsorted and not yet linked.

Repeated fields are sliced (`proto.input[:]`) on the hot paths, because protobuf ends a plain
iteration by raising an exception, which costs more than reading a short list.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from wgonnx.errors import ModelError, UnsupportedError, WgonnxError, require
from wgonnx.model.functions import Function, FunctionKey, Reference
from wgonnx.model.graph import Graph, Node, ValueInfo, Weight
from wgonnx.model.limits import MAX_GRAPH_DEPTH, MAX_RANK, check_graph_depth
from wgonnx.model.skeleton import Skeleton, text
from wgonnx.model.tensors import numpy_dtype

# Tools often leave these imports out, and ONNX Runtime then takes the newest version.
_IMPLIED_OPSETS = {"com.microsoft": 1, "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}

# Exporters write these for any size that they do not know, so two of them need not be equal.
_NO_NAMES = ("", "?", "-1", "None")

_VALUE_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
}
_LIST_FIELDS = {
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
_KINDS_BY_FIELD = {field: kind for kind, field in (_VALUE_FIELDS | _LIST_FIELDS).items()}


def parse_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each imported domain."""
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    for domain, version in opsets.items():
        require(0 <= version < 2**31, f"domain {domain!r} is imported at version {version}")
    return opsets


def function_key(proto: onnx.FunctionProto) -> FunctionKey:
    """What a node must name to call this function."""
    return _domain(proto.domain), text(proto.name), text(proto.overload)


class Parser:
    """Reads the graphs and functions that were written against one set of opsets."""

    def __init__(
        self, skeleton: Skeleton, opsets: Mapping[str, int], functions: Collection[FunctionKey]
    ) -> None:
        self._skeleton = skeleton
        self._opsets = {**_IMPLIED_OPSETS, **opsets}
        self._functions = functions

    def graph(self, proto: onnx.GraphProto, depth: int = 0) -> Graph:
        """Read a graph that lies inside `depth` others."""
        check_graph_depth(depth)
        return Graph(
            name=text(proto.name),
            inputs=tuple(_declared(info) for info in proto.input),
            outputs=tuple(_declared(info) for info in proto.output),
            nodes=tuple(self._node(node, depth) for node in proto.node),
            weights=self._initializers(proto),
        )

    def function(self, proto: onnx.FunctionProto) -> Function:
        """Read a function. Its own opset imports come before ours."""
        opsets = self._opsets | parse_opsets(proto.opset_import)
        parser = Parser(self._skeleton, opsets, self._functions)
        return Function(
            name=text(proto.name),
            inputs=tuple(map(text, proto.input)),
            outputs=tuple(map(text, proto.output)),
            nodes=tuple(parser._node(node, 0) for node in proto.node),
            defaults={text(item.name): parser.attribute(item) for item in proto.attribute_proto},
            opset=opsets.get("", onnx.defs.onnx_opset_version()),
        )

    def attribute(self, proto: AttributeProto, depth: int = 0) -> Any:
        """Read an attribute's value."""
        if proto.ref_attr_name:
            return Reference(text(proto.ref_attr_name))
        kind = proto.type or _implied_kind(proto)
        if kind in _LIST_FIELDS:
            return tuple(self._value(item, depth) for item in getattr(proto, _LIST_FIELDS[kind]))
        if kind not in _VALUE_FIELDS:
            raise UnsupportedError("it is a list of graphs")
        return self._value(getattr(proto, _VALUE_FIELDS[kind]), depth)

    def _value(self, value: Any, depth: int) -> Any:
        if isinstance(value, int | float):
            return value
        if isinstance(value, bytes):
            return text(value)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, depth + 1)
        if isinstance(value, onnx.TypeProto):
            return _value_info("", value)
        return self._skeleton.weight(value)

    def _node(self, proto: onnx.NodeProto, depth: int) -> Node:
        op, domain, overload = text(proto.op_type), _domain(proto.domain), text(proto.overload)
        is_call = (domain, op, overload) in self._functions
        attributes: dict[str, Any] = {}
        node = Node(
            op=op,
            domain=domain,
            opset=self._opsets.get(domain, 0),
            name=text(proto.name),
            inputs=tuple(map(text, proto.input[:])),
            outputs=tuple(map(text, proto.output[:])),
            attributes=attributes,
            overload=overload,
        )
        if not op:
            raise ModelError(f"the node that makes {list(node.outputs)} names no operator")
        if domain not in self._opsets and not is_call:
            raise ModelError(
                f"operator {op} needs an opset import for the domain {domain or 'ai.onnx'!r}, "
                "and the model has none"
            )
        for attribute in proto.attribute[:]:
            name = text(attribute.name)
            try:
                require(name not in attributes, "it is given twice")
                attributes[name] = self.attribute(attribute, depth)
            except WgonnxError as error:
                if attribute.HasField("g"):
                    raise  # The fault already names its own node or weight.
                raise _located(error, f"{node}, attribute {name!r}") from None
        return node

    def _initializers(self, proto: onnx.GraphProto) -> dict[str, Weight]:
        weights: dict[str, Weight] = {}
        for tensor in (*proto.initializer, *proto.sparse_initializer):
            name = text(tensor.name if isinstance(tensor, TensorProto) else tensor.values.name)
            try:
                weight = self._skeleton.weight(tensor)
                # Some converters write a shared weight once for each use, which is harmless.
                first = weights.setdefault(name, weight)
                require(first is weight or _equal(first, weight), "it is defined twice")
            except WgonnxError as error:
                raise _located(error, f"initializer {name!r}") from None
        return weights


def _located(error: WgonnxError, place: str) -> WgonnxError:
    return type(error)(f"{place}: {error}")


def _equal(first: Weight, second: Weight) -> bool:
    return first.dtype == second.dtype and np.array_equal(first.read(), second.read())


def _domain(name: str | bytes) -> str:
    return "" if name == "ai.onnx" else text(name)


def _implied_kind(proto: AttributeProto) -> AttributeProto.AttributeType:
    """The first version of the format did not record an attribute's type."""
    for field, _ in proto.ListFields():
        if field.name in _KINDS_BY_FIELD:
            return _KINDS_BY_FIELD[field.name]
    raise ModelError("it has neither a type nor a value")


def _declared(proto: onnx.ValueInfoProto) -> ValueInfo:
    name = text(proto.name)
    require(name, "an input or an output of a graph has no name")
    try:
        return _value_info(name, proto.type)
    except WgonnxError as error:
        raise _located(error, f"value {name!r}") from None


def _value_info(name: str, proto: onnx.TypeProto, depth: int = 0) -> ValueInfo:
    """Describe a type. A container takes the dtype and shape of the tensors in it."""
    require(depth <= MAX_GRAPH_DEPTH, f"its type is nested past the limit of {MAX_GRAPH_DEPTH}")
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        shape = _shape(tensor.shape) if tensor.HasField("shape") else None
        if tensor.elem_type == TensorProto.UNDEFINED:
            return ValueInfo(name, None, shape)
        spelling = f"{kind.removesuffix('_type')}({_spelling(tensor.elem_type)})"
        return ValueInfo(name, numpy_dtype(tensor.elem_type), shape, spelling)
    if kind == "sequence_type":
        opening, element = "seq(", proto.sequence_type.elem_type
    elif kind == "optional_type":
        opening, element = "optional(", proto.optional_type.elem_type
    elif kind == "map_type":
        opening, element = f"map({_spelling(proto.map_type.key_type)},", proto.map_type.value_type
    else:
        return ValueInfo(name)
    inner = _value_info(name, element, depth + 1)
    return ValueInfo(name, inner.dtype, inner.shape, f"{opening}{inner.type})")


def _spelling(element_type: int) -> str:
    numpy_dtype(element_type)  # Refuses a code that has no name.
    return str(TensorProto.DataType.Name(element_type)).lower()


def _shape(proto: onnx.TensorShapeProto) -> tuple[int | str | None, ...]:
    require(len(proto.dim) <= MAX_RANK, f"it has {len(proto.dim)} axes; the limit is {MAX_RANK}")
    return tuple(_size(dim) for dim in proto.dim)


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = text(dim.dim_param)
    return None if name in _NO_NAMES else name
