"""The bodies that the ONNX standard gives for some operators, in terms of simpler ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper

from wgonnx.errors import ModelError, require
from wgonnx.model.functions import Function, FunctionKey
from wgonnx.model.graph import Graph, Node, ValueInfo, Weight
from wgonnx.model.link import Linker
from wgonnx.model.parse import Parser
from wgonnx.model.pruning import without_dead_nodes
from wgonnx.model.skeleton import Skeleton

_STAND_IN = "wgonnx.subgraph"
"""The domain of the calls that take the place of a node's subgraphs while ONNX builds a body."""

_expansions = itertools.count(1)


def has_function(node: Node) -> bool:
    """Whether the standard defines this node's operator by a body."""
    return _schema(node) is not None


def expand_function(node: Node, input_types: Sequence[ValueInfo | None]) -> Graph | None:
    """The standard's body for this node; None if it has none for these attributes and types.

    The graph has no inputs. It captures the node's inputs and produces the node's own output
    names, and every other name in it is new.
    """
    schema = _schema(node)
    if schema is None:
        return None
    _check_signature(schema, node)
    proto = _body(schema, node, input_types)
    if proto is None:
        return None

    # Bodies in other domains use the default one without importing it.
    opsets = {"": defs.onnx_opset_version(), node.domain: node.opset}
    functions = _stand_ins(node, opsets[""])
    parser = Parser(Skeleton(onnx.ModelProto(), node.op), opsets, set(functions))
    defaults = {item.name: parser.attribute(item) for item in _defaults(schema)}
    body = replace(parser.function(proto), defaults=defaults)
    # The call gets a domain of its own because a body may use the operator that it defines.
    functions[_STAND_IN, node.op, "body"] = body
    call = replace(
        node,
        domain=_STAND_IN,
        overload="body",
        name=f"{node.name or node.op}@{next(_expansions)}",
        inputs=_without_trailing_gaps(node.inputs),
        outputs=_without_trailing_gaps(node.outputs),
    )
    graph = Linker(functions, outside=node.reads).link(Graph(node.op, (), (), (call,), {}))
    return without_dead_nodes(replace(graph, outputs=tuple(map(ValueInfo, node.outputs))))


def _schema(node: Node) -> defs.OpSchema | None:
    try:
        schema = defs.get_schema(node.op, node.opset, node.domain)
    except defs.SchemaError:
        return None
    return schema if _body_versions(schema) else None


def _check_signature(schema: defs.OpSchema, node: Node) -> None:
    """ONNX builds bodies in C++ that takes a well-formed node for granted."""
    for name, attribute in schema.attributes.items():
        require(name in node.attributes or not attribute.required, f"attribute {name!r} is missing")
        is_list = isinstance(node.attributes.get(name), tuple)
        takes_list = str(attribute.type).endswith("S")  # INTS, FLOATS and so on.
        require(takes_list or not is_list, f"{name!r} must be one value")
    count = len(_without_trailing_gaps(node.inputs))
    require(count <= schema.max_input, f"got {count} inputs, but takes {schema.max_input} at most")
    require(any(node.outputs), "it has no output")
    for index, formal in enumerate(schema.inputs):
        name = node.inputs[index] if index < count else ""
        is_needed = formal.option == defs.OpSchema.FormalParameterOption.Single
        require(name or not is_needed, f"input {formal.name!r} is missing")


def _body_versions(schema: Any) -> list[int]:
    return sorted(
        [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    )


def _defaults(schema: defs.OpSchema) -> list[onnx.AttributeProto]:
    values = (attribute.default_value for attribute in schema.attributes.values())
    return [value for value in values if value.type]


def _body(
    schema: Any, node: Node, input_types: Sequence[ValueInfo | None]
) -> onnx.FunctionProto | None:
    """Ask ONNX for the body. Its nodes run at the opset that it was written for."""
    versions = _body_versions(schema)
    version = max((found for found in versions if found <= node.opset), default=versions[0])
    try:
        if version in schema.function_opset_versions:
            data = schema.get_function_with_opset_version(version)
        else:
            call = _node_proto(schema, node).SerializeToString()
            padded = [*input_types, *[None] * len(node.inputs)][: len(node.inputs)]
            types = [_type_proto(info).SerializeToString() for info in padded]
            data = schema.get_context_dependent_function_with_opset_version(version, call, types)
    except (
        ValueError,
        TypeError,
        IndexError,
        RuntimeError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ModelError(f"it does not fit the definition of {node.op}: {error}") from None
    proto = onnx.FunctionProto.FromString(data)
    return proto if proto.node else None


def _node_proto(schema: Any, node: Node) -> onnx.NodeProto:
    inputs, outputs = _without_trailing_gaps(node.inputs), _without_trailing_gaps(node.outputs)
    proto = helper.make_node(node.op, inputs, outputs, domain=node.domain)
    for name, value in node.attributes.items():
        if name not in schema.attributes:
            continue
        if isinstance(value, Graph):
            value = _stand_in_proto(name, value)
        elif isinstance(value, Weight):
            value = numpy_helper.from_array(value.read())
        kind = schema.attributes[name].type.value
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    proto.attribute.extend(item for item in _defaults(schema) if item.name not in node.attributes)
    return proto


def _type_proto(info: ValueInfo | None) -> onnx.TypeProto:
    if info is None or info.dtype is None:
        return onnx.TypeProto()
    proto = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(info.dtype), info.shape)
    if "seq(" in info.type:
        proto = helper.make_sequence_type_proto(proto)
    if info.type.startswith("optional("):
        proto = helper.make_optional_type_proto(proto)
    return proto


def _stand_in_proto(name: str, graph: Graph) -> onnx.GraphProto:
    """A graph with the same signature that only calls the real one, which ONNX need not see."""

    def declare(role: str, infos: Sequence[ValueInfo]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_value_info(f"{name}_{role}{index}", _type_proto(info))
            for index, info in enumerate(infos)
        ]

    inputs, outputs = declare("input", graph.inputs), declare("output", graph.outputs)
    call = helper.make_node(
        name, [info.name for info in inputs], [info.name for info in outputs], domain=_STAND_IN
    )
    return helper.make_graph([call], name, inputs, outputs)


def _stand_ins(node: Node, opset: int) -> dict[FunctionKey, Function]:
    """The node's subgraphs, as the functions that their stand-ins call."""
    functions = {}
    for name, graph in node.attributes.items():
        if isinstance(graph, Graph):
            constants = [
                Node("Constant", "", opset, "", (), (key,), {"value": weight})
                for key, weight in graph.weights.items()
            ]
            functions[_STAND_IN, name, ""] = Function(
                name=name,
                inputs=tuple(info.name for info in graph.inputs),
                outputs=tuple(info.name for info in graph.outputs),
                nodes=(*constants, *graph.nodes),
                opset=opset,
            )
    return functions


def _without_trailing_gaps(names: tuple[str, ...]) -> tuple[str, ...]:
    while names and not names[-1]:
        names = names[:-1]
    return names
