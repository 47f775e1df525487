"""Decides whether sizes that do not fit are the fault of the feeds, or of the model."""

from __future__ import annotations

from functools import lru_cache, partial

from wgonnx.errors import InputError, MisfitError, ModelError, WgonnxError
from wgonnx.model import Graph, Model, Node, ValueInfo
from wgonnx.ops.registry import Operators


class Blame:
    """The feeds are at fault only if they bear on the node, and if other feeds might fit it."""

    def __init__(self, model: Model, operators: Operators) -> None:
        self._refusal = lru_cache(1)(partial(_refusal, model.ir_version, operators))

    def error_for(self, graph: Graph, misfit: MisfitError) -> WgonnxError:
        # Ops make nodes too, such as those of ONNX's function bodies.
        node = next(filter(set(graph.walk()).__contains__, misfit.nodes), None)
        inputs = graph.inputs if node is None else _inputs_behind(graph, node)
        varies = any(misfit.read_values or not _has_fixed_shape(info) for info in inputs)
        might_fit = varies and f"{node}:" not in self._refusal(graph)
        return (InputError if might_fit else ModelError)(str(misfit))


def _inputs_behind(graph: Graph, node: Node) -> list[ValueInfo]:
    """The graph's inputs from which the node's follow."""
    sources: dict[str, list[str]] = {}
    for maker in graph.walk():
        bodies = maker.subgraphs
        reads = [*maker.reads, *(info.name for body in bodies for info in body.outputs)]
        names = [*maker.outputs, *(info.name for body in bodies for info in body.inputs)]
        sources.update(dict.fromkeys(names, reads))
    reached, pending = set(node.reads), list(node.reads)
    while pending:
        new = set(sources.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return [info for info in graph.inputs if info.name in reached]


def _has_fixed_shape(info: ValueInfo) -> bool:
    is_tensor = info.type.startswith("tensor")
    return is_tensor and info.shape is not None and all(isinstance(n, int) for n in info.shape)


def _refusal(ir_version: int, operators: Operators, graph: Graph) -> str:
    """Why the graph cannot run at any sizes, if a trace with open sizes shows that."""
    from wgonnx.preparation.findings import examine  # Most sessions never wait for this import.

    try:
        examine(graph, ir_version, operators, lenient=False)
    except ModelError as error:
        return str(error)
    except InputError:
        pass
    return ""
