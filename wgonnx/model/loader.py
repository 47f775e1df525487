"""The load stage from end to end: open, parse, check the size, link."""

from __future__ import annotations

from collections.abc import Container

from wgonnx.errors import ModelError, WgonnxError, host_memory_for
from wgonnx.model.functions import Function, FunctionKey, check_expansion
from wgonnx.model.graph import Model
from wgonnx.model.link import Linker
from wgonnx.model.parse import Parser, function_key, parse_opsets
from wgonnx.model.skeleton import Skeleton, Source, open_skeleton, text

_BEFORE_OPSET_IMPORTS = (1, 2)
"""The versions of the file format in which every model was implicitly at opset 1."""


@host_memory_for("loading the model")
def load(source: Source | Skeleton | Model, own_ops: Container[tuple[str, str]] = ()) -> Model:
    """Read and check a model from a path, bytes or a ModelProto, which is left as it is.

    Local functions are inlined, except those whose domain and name are among `own_ops`.
    """
    if isinstance(source, Model):
        return source
    skeleton = source if isinstance(source, Skeleton) else open_skeleton(source)
    try:
        return _build(skeleton, own_ops)
    except WgonnxError as error:
        if skeleton.folder is None:
            raise
        raise type(error)(f"{skeleton.label}: {error}") from None


def _build(skeleton: Skeleton, own_ops: Container[tuple[str, str]]) -> Model:
    proto = skeleton.proto
    opsets = parse_opsets(proto.opset_import)
    if not opsets and proto.ir_version in _BEFORE_OPSET_IMPORTS:
        opsets = {"": 1}
    inlined = [f for f in proto.functions if function_key(f)[:2] not in own_ops]
    parser = Parser(skeleton, opsets, set(map(function_key, inlined)))
    functions: dict[FunctionKey, Function] = {}
    for function in inlined:
        key = function_key(function)
        if key in functions:
            raise ModelError(f"function {text(function.name)!r} is defined twice")
        functions[key] = parser.function(function)
    graph = parser.graph(proto.graph)
    if not graph.outputs and not graph.nodes:
        raise ModelError("the graph is empty: it has no nodes and no outputs")
    check_expansion(graph, functions)
    return Model(
        graph=Linker(functions).link(graph),
        opsets=opsets,
        ir_version=proto.ir_version,
        producer_name=text(proto.producer_name),
        producer_version=text(proto.producer_version),
        domain=text(proto.domain),
        version=proto.model_version,
        description=text(proto.doc_string),
        graph_description=text(proto.graph.doc_string),
        metadata={text(entry.key): text(entry.value) for entry in proto.metadata_props},
    )
