"""Replaces nodes by the values that the trace worked out, and an If by the branch it must take."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from wgonnx.model import Model
from wgonnx.preparation.editing import graphs_in, refill, rename, stored_names, subgraphs
from wgonnx.preparation.findings import FIRST_IR_WITH_DEFAULTS, Findings

SMALL_BYTES = 256
"""A value up to this size is always folded: it is about as large as the nodes that made it."""
FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9

# Runtimes find quantised operators by these nodes, however small their constants are.
_KEPT = frozenset({"QuantizeLinear", "DequantizeLinear"})


class Folder:
    """Names must be unique across all graphs, and nodes in running order."""

    def __init__(self, proto: ModelProto, model: Model, findings: Findings) -> None:
        self._main, self._findings = proto.graph, findings
        self._takes_initializers = proto.ir_version >= FIRST_IR_WITH_DEFAULTS
        self._opset = model.opsets.get("", 0)
        self._changed = False
        graphs = list(graphs_in(proto.graph))
        self._readers = Counter(name for g in graphs for node in g.node for name in node.input[:])
        self._readers.update(info.name for graph in graphs for info in graph.output)
        self._stored = {name for graph in graphs for name in stored_names(graph)}
        self._stored -= {info.name for graph in graphs for info in graph.input}

    def fold(self) -> bool:
        """Whether there was anything to fold. What is no longer read is left for `tidy`."""
        self._fold_graph(self._main)
        return self._changed

    def _fold_graph(self, graph: GraphProto) -> None:
        outputs = {info.name for info in graph.output}
        nodes = []
        for node in list(self._without_constant_ifs(graph, graph)):
            names = [name for name in node.output[:] if name]
            # A graph's output stays a node's, since not every runtime hands back an initializer.
            as_initializers = self._takes_initializers and outputs.isdisjoint(names)
            tensors = self._values(node, names, as_initializers)
            if tensors is None:
                for inner in subgraphs(node).values():
                    self._fold_graph(inner)
                nodes.append(node)
                continue
            self._changed = True
            self._stored.update(names)
            for name, tensor in zip(names, tensors, strict=True):
                if as_initializers:
                    graph.initializer.append(tensor)
                    graph.initializer[-1].name = name
                else:
                    nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        refill(graph.node, nodes)

    def _values(
        self, node: NodeProto, names: list[str], as_initializers: bool
    ) -> list[TensorProto] | None:
        """The node's outputs as tensors, if it is better replaced by them."""
        if _is_standard(node, "Constant"):
            self._stored.update(names)
            if not as_initializers or node.attribute[0].HasField("sparse_tensor"):
                return None
            if node.attribute[0].HasField("t"):
                return [node.attribute[0].t]
        elif node.op_type in _KEPT or not self._is_worth_folding(node, names):
            return None
        if any(name not in self._findings.constants for name in names):
            return None
        arrays = [self._findings.constants[name] for name in names]
        floats_only = not as_initializers and self._opset < FIRST_OPSET_WITH_INTEGER_CONSTANTS
        if floats_only and (not self._opset or any(array.dtype.kind != "f" for array in arrays)):
            return None
        return [numpy_helper.from_array(array) for array in arrays]

    def _is_worth_folding(self, node: NodeProto, names: list[str]) -> bool:
        if any(name not in self._findings.constants for name in names):
            return False
        freed = [name for name in node.input if name in self._stored and self._readers[name] == 1]
        return sum(map(self._bytes, names)) <= max(sum(map(self._bytes, freed)), SMALL_BYTES)

    def _bytes(self, name: str) -> int:
        info = self._findings.infos[name]
        assert info.dtype is not None
        if info.dtype.hasobject and name in self._findings.constants:
            return sum(len(item) + 2 for item in self._findings.constants[name].flat)
        return math.prod(map(int, info.shape or ())) * info.dtype.itemsize  # type: ignore[arg-type]

    def _without_constant_ifs(self, graph: GraphProto, home: GraphProto) -> Iterator[NodeProto]:
        """The graph's nodes, with branches spliced in. Their weights move to `home`."""
        for node in graph.node:
            branch = self._taken_branch(node)
            if branch is None:
                yield node
                continue
            self._changed = True
            made = {name for inner in branch.node for name in inner.output[:]}
            pairs = zip(branch.output, node.output, strict=False)
            rename(branch, {info.name: name for info, name in pairs if name and info.name in made})
            home.initializer.extend(branch.initializer)
            home.sparse_initializer.extend(branch.sparse_initializer)
            home.value_info.extend(branch.value_info)
            yield from self._without_constant_ifs(branch, home)
            for info, name in zip(branch.output, node.output, strict=False):
                if name and name != info.name:
                    yield helper.make_node("Identity", [info.name], [name])

    def _taken_branch(self, node: NodeProto) -> GraphProto | None:
        if not _is_standard(node, "If") or not self._takes_initializers:
            return None
        condition = self._findings.constants.get(node.input[0])
        if condition is None or condition.size != 1:
            return None
        return subgraphs(node).get("then_branch" if condition.item() else "else_branch")


def _is_standard(node: NodeProto, op: str) -> bool:
    is_formed = bool(node.attribute) and (op == "Constant" or bool(node.input))
    return node.op_type == op and node.domain in ("", "ai.onnx") and is_formed
