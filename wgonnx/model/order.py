"""Sorts nodes so that each comes after those it reads from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wgonnx.errors import ModelError
from wgonnx.model.graph import Node

SHOWN_NODES = 8


def running_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Keep the given order, but pull a node forward to just before the first that needs it."""
    producers = {name: node for node in nodes for name in node.outputs if name}
    placed: dict[Node, None] = {}
    # A depth-first search with its own stack, since a chain can be as long as the model.
    path: dict[Node, Iterator[str]] = {}
    for root in nodes:
        if root not in placed:
            path[root] = _reads(root)
        while path:
            node, reads = path.popitem()
            sources = (producers[name] for name in reads if name in producers)
            waiting = next((source for source in sources if source not in placed), None)
            if waiting is None:
                placed[node] = None
                continue
            path[node] = reads
            if waiting in path:
                chain = list(path)
                raise _cycle(chain[chain.index(waiting) :])
            path[waiting] = _reads(waiting)
    return tuple(placed)


def _reads(node: Node) -> Iterator[str]:
    # Most nodes have no subgraphs, and then `reads` is not worth computing and keeping.
    return iter(node.reads if node.subgraphs else node.inputs)


def _cycle(nodes: Sequence[Node]) -> ModelError:
    lines = [f"  {node}" for node in nodes[:SHOWN_NODES]]
    if len(nodes) > SHOWN_NODES:
        lines.append(f"  and {len(nodes) - SHOWN_NODES:,} more")
    heading = "the graph has a cycle. Each of these needs the next, and the last needs the first:"
    return ModelError("\n".join([heading, *lines]))
