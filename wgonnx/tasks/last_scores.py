"""Has a decoder score only its last position. Its last layer is a large part of a prompt's work."""

from __future__ import annotations

from dataclasses import replace

from wgonnx.extend import Tensor, op
from wgonnx.model import Graph, Model
from wgonnx.tasks import graphs

SCORES = "wgonnx/scores"

_PRODUCTS = {"MatMul", "MatMulNBits", "MatMulBnb4"}
_ROW_BY_ROW = {"Add", "Cast", "Div", "Identity", "Mul", "Tanh"}
"""What may follow the last product: a bias, a scale or a soft cap."""


@op(domain=graphs.DOMAIN)
def last_row(x: Tensor) -> Tensor:
    return x if x.rank < 2 else x.slice(x.rank - 2, x.shape[-2] - 1, 1)


def with_last_scores(model: Model, logits: str) -> Model:
    """The model with the output `SCORES`. Its `logits` may be left with one position too."""
    model = replace(model, graph=_narrowed(model.graph, logits, _constants(model.graph)))
    return graphs.extended(model, graphs.node(last_row, [logits], [SCORES]))


def _constants(graph: Graph) -> set[str]:
    names = set(graph.weights)
    for node in graph.nodes:
        for branch in node.subgraphs:
            names |= _constants(branch)
        if names.issuperset(node.reads):
            names.update(node.outputs)
    return names


def _narrowed(graph: Graph, value: str, constants: set[str]) -> Graph:
    """Follows the value back to the product that makes it, and gives that one row to multiply."""
    nodes = list(graph.nodes)
    readers = 0
    for place in reversed(range(len(nodes))):
        node = nodes[place]
        if value not in node.outputs:
            continue
        varying = [name for name in node.inputs if name and name not in constants]
        if sum(value in other.reads for other in nodes) > readers or len(varying) != 1:
            break
        if node.op == "If":  # A merged decoder.
            number = node.outputs.index(value)
            branches = {
                key: _narrowed(branch, branch.outputs[number].name, constants)
                for key, branch in node.attributes.items()
            }
            nodes[place] = replace(node, attributes=branches)
        elif node.op in _PRODUCTS and varying[0] == node.inputs[0]:
            row = graphs.node(last_row, varying, [f"{SCORES}/{value}"])
            nodes[place : place + 1] = row, replace(node, inputs=row.outputs + node.inputs[1:])
        if node.op not in _ROW_BY_ROW:
            break
        value, readers = varying[0], 1
    return replace(graph, nodes=tuple(nodes))
