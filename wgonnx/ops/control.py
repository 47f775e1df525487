"""Control flow."""

from __future__ import annotations

from wgonnx.errors import require
from wgonnx.model import Graph
from wgonnx.ops.registry import Int, op
from wgonnx.tensor import Tensor, Value, host


@op
def If(condition: Int, *, then_branch: Graph, else_branch: Graph) -> Graph:
    """Only the branch that is taken is traced, so the other may be invalid for these shapes."""
    return then_branch if condition else else_branch


@op
def Loop(
    trips: Tensor | None = None, going: Tensor | None = None, *carried: Value, body: Graph
) -> tuple[Value, ...]:
    count = len(carried)
    require(len(body.inputs) == 2 + count, f"its body must take {2 + count} inputs")
    require(len(body.outputs) > count, f"its body must give at least {1 + count} outputs")
    return tuple(host().loop(body, trips, going, carried))
