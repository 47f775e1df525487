"""Puts the tasks' own operators into graphs, so that their work is done on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgonnx.model import Graph, Model, Node, ValueInfo
from wgonnx.session import Session

DOMAIN = "wgonnx"
Operator = Callable[..., Any]


def node(op: Operator, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> Node:
    return Node(op.__name__, DOMAIN, 1, op.__name__, tuple(inputs), tuple(outputs), attributes)


def fed(name: str, dtype: DTypeLike | None, *shape: int | str, optional: bool = False) -> ValueInfo:
    """An input. One with no type takes any tensor."""
    kind = "optional(tensor)" if optional else "tensor"
    return (
        ValueInfo(name, None, None, kind)
        if dtype is None
        else (ValueInfo(name, np.dtype(dtype), shape, kind))
    )


def extended(model: Model, last: Node, inputs: Sequence[ValueInfo] = ()) -> Model:
    """The model with one more node, whose results are outputs too."""
    graph = model.graph
    graph = replace(
        graph,
        inputs=(*graph.inputs, *inputs),
        outputs=(*graph.outputs, *map(ValueInfo, last.outputs)),
        nodes=(*graph.nodes, last),
    )
    return replace(model, graph=graph)


def session_of(model: Model, outputs: Sequence[str], op: Operator, **options: Any) -> Session:
    loaded: Any = model  # A session takes what `load` has made, as it does from a pickle.
    return Session(loaded, outputs, ops=[*options.pop("ops", ()), op], **options)


def lone(
    op: Operator,
    inputs: Sequence[ValueInfo],
    outputs: Sequence[str],
    attributes: Mapping[str, Any] | None = None,
    **options: Any,
) -> Session:
    """A session that runs one operator."""
    only = node(op, [info.name for info in inputs], outputs, **attributes or {})
    nothing = Model(Graph(op.__name__, (), (), (), {}), {DOMAIN: 1})
    return session_of(extended(nothing, only, inputs), outputs, op, **options)
