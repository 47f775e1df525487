"""Control flow. Scan and SequenceMap are Loops, over their own body with some nodes around it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from wgonnx.errors import require, require_fit
from wgonnx.model import Graph, Node, ValueInfo
from wgonnx.ops.attributes import Int, Ints
from wgonnx.ops.memo import once
from wgonnx.ops.registry import op
from wgonnx.ops.sequences import length_of
from wgonnx.tensor import Dim, Tensor, Value, dim, dtypes, queries, resolver, sizes, stack
from wgonnx.tensor.sequences import is_sequence


@op
def If(condition: Int, *, then_branch: Graph, else_branch: Graph) -> Graph:
    """Only the branch that is taken is traced, so the other may be invalid for these shapes.

    Host: picks the branch, after a wait if the condition depends on data.
    """
    return then_branch if condition else else_branch


@op(lazy_strings=True)
def Loop(
    trips: Tensor | None = None,
    going: Tensor | None = None,
    *carried: Value,
    body: Graph,
    node: Node,
) -> tuple[Value, ...]:
    """The standard ignores the body's condition when `going` is left out. ONNX Runtime does not.

    Host: counts the trips, with a wait on each only if the condition depends on data.
    Limits: a false condition ends the loop even without a `cond` input, as in ONNX Runtime.
    """
    count = len(carried)
    for x, fault in ((trips, "trip count must be an integer"), (going, "condition must be a bool")):
        require(not isinstance(x, Tensor) or dtypes.is_whole(x.dtype), f"its {fault}")
    require(len(body.inputs) == 2 + count, f"its body must take {2 + count} inputs")
    require(len(body.outputs) > count, f"its body must give at least {1 + count} outputs")
    looped = once(node, lambda: _taking_scalars(body))
    return tuple(resolver().loop(queries.Loop(looped, trips, going, carried)))


@op(since=9)
def Scan(
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    node: Node,
) -> tuple[Tensor, ...]:
    """Host: counts the trips."""
    states, scanned = _divided(inputs, num_scan_inputs, body)
    axes = _one_each(scan_input_axes, scanned, "scan_input_axes")
    scanned = [x.move(axis, 0) for x, axis in zip(scanned, axes, strict=True)]
    states, stacks = _scan(node, body, states, _directed(scanned, scan_input_directions))
    stacks = _directed(stacks, scan_output_directions)
    axes = _one_each(scan_output_axes, stacks, "scan_output_axes")
    return (*states, *(x.move(0, axis) for x, axis in zip(stacks, axes, strict=True)))


@op(name="Scan", since=8)
def batched_scan(
    lengths: Ints | None = None,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    directions: Ints = (),
    node: Node,
) -> tuple[Tensor, ...]:
    """The first form has a batch axis in front, and a length for each of its items."""
    states, scanned = _divided(inputs, num_scan_inputs, body)
    require(all(x.rank >= 2 for x in scanned), "scanned inputs need a batch and a sequence axis")
    require(all(x.rank >= 1 for x in states), "states need a batch axis")
    batch, longest = scanned[0].shape[:2]
    require_fit(all(x.shape[0] == batch for x in inputs), "the inputs differ in batch size")
    require_fit(lengths is None or len(lengths) == batch, f"it needs {batch} sequence lengths")
    results = []
    for item in range(batch):
        length = longest if lengths is None else lengths[item]
        require_fit(0 <= length <= longest, f"the length {length} is not from 0 to {longest}")
        rows = _directed([x.at(0, item).slice(0, 0, length) for x in scanned], directions)
        last, stacks = _scan(node, body, [x.at(0, item) for x in states], rows)
        results.append([*last, *(x.pad_to(0, longest) for x in stacks)])
    return tuple(stack(items, 0) for items in zip(*results, strict=True))


@op(lazy_strings=True)
def SequenceMap(first: Value, *others: Value, body: Graph, node: Node) -> tuple[Value, ...]:
    """Host: counts the trips."""
    inputs, length = (first, *others), length_of(first)
    require(len(body.inputs) == len(inputs), f"its body must take {len(inputs)} inputs")
    lengths = [length_of(x) for x in inputs if is_sequence(x)]
    require_fit(all(n == length for n in lengths), f"the sequences have lengths {lengths}")
    scope = {_whole(info): x for info, x in zip(body.inputs, inputs, strict=True)}
    looped = once(node, lambda: _mapping_body(body, list(map(is_sequence, inputs))))
    empty: list[Value] = [[] for _ in body.outputs]
    return tuple(resolver().loop(queries.Loop(looped, sizes(length), None, empty, scope)))


def _divided(
    inputs: Sequence[Tensor], scanned: int, body: Graph
) -> tuple[list[Tensor], list[Tensor]]:
    """The states, and the inputs that are scanned."""
    count = len(inputs) - scanned
    require(0 <= count < len(inputs), f"num_scan_inputs is {scanned}, of {len(inputs)} inputs")
    require(len(body.inputs) == len(inputs), f"its body must take {len(inputs)} inputs")
    require(len(body.outputs) >= count, f"its body must give at least {count} outputs")
    return list(inputs[:count]), list(inputs[count:])


def _one_each(values: Sequence[int], tensors: Sequence[Tensor], name: str) -> Sequence[int]:
    require(len(values) in (0, len(tensors)), f"{name} must list {len(tensors)} values")
    return values or [0] * len(tensors)


def _directed(tensors: Sequence[Tensor], directions: Sequence[int]) -> list[Tensor]:
    require(set(directions) <= {0, 1}, f"a direction is 0 or 1, but got {list(directions)}")
    pairs = zip(tensors, _one_each(directions, tensors, "the directions"), strict=True)
    return [x.flip(0) if backwards else x for x, backwards in pairs]


def _scan(
    node: Node, body: Graph, states: Sequence[Tensor], scanned: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Run the body along the first axis. Returns the last states, and the stacked outputs."""
    count = len(states)
    lengths: list[Dim] = [x.shape[0] for x in scanned]
    require_fit(all(n == lengths[0] for n in lengths), f"the scanned inputs have lengths {lengths}")
    # With no trips the body is still traced, for its shapes, and needs a row to look at.
    rows = [x.pad_to(0, 1) if dim.same(lengths[0], 0) else x for x in scanned]
    scope = dict(zip(map(_whole, body.inputs[count:]), rows, strict=True))
    looped = once(node, lambda: _scanning_body(body, count))
    results = resolver().loop(queries.Loop(looped, sizes(lengths[0]), None, states, scope))
    tensors = [x for x in results if isinstance(x, Tensor)]
    require(len(tensors) == len(results), "its body must give tensors")
    return tensors[:count], [x.reshape([lengths[0], *x.shape[1:]]) for x in tensors[count:]]


# The names that are added hold a NUL, which keeps them apart from those of the model.


def _whole(info: ValueInfo) -> str:
    """The name of the value from which an input of the body is taken on each trip."""
    return f"{info.name}\0whole"


def _loop_inputs(body: Graph) -> tuple[ValueInfo, ValueInfo]:
    stem = body.inputs[0].name
    return ValueInfo(f"{stem}\0trip"), ValueInfo(f"{stem}\0going")


def _node(operator: str, inputs: Sequence[str], output: str) -> Node:
    return Node(operator, "", 17, output.partition("\0")[0], tuple(inputs), (output,), {})


def _taking_scalars(body: Graph) -> Graph:
    """Some bodies declare the counter or the condition as a vector, and then get one."""
    inputs, nodes = list(body.inputs), []
    for place, scalar in enumerate(_loop_inputs(body)):
        if shape := inputs[place].shape:
            node = _node("Unsqueeze", [scalar.name], inputs[place].name)
            nodes.append(replace(node, attributes={"axes": tuple(range(len(shape)))}))
            inputs[place] = scalar
    return replace(body, inputs=tuple(inputs), nodes=(*nodes, *body.nodes)) if nodes else body


def _scanning_body(body: Graph, states: int) -> Graph:
    trip, going = _loop_inputs(body)
    rows = [_node("Gather", [_whole(info), trip.name], info.name) for info in body.inputs[states:]]
    return replace(
        body,
        inputs=(trip, going, *body.inputs[:states]),
        outputs=(going, *body.outputs),
        nodes=(*rows, *body.nodes),
    )


def _mapping_body(body: Graph, are_sequences: Sequence[bool]) -> Graph:
    trip, going = _loop_inputs(body)
    nodes = [
        _node("SequenceAt", [_whole(info), trip.name], info.name)
        if is_mapped
        else _node("Identity", [_whole(info)], info.name)
        for info, is_mapped in zip(body.inputs, are_sequences, strict=True)
    ]
    nodes += body.nodes
    before, after = [], []
    for number, info in enumerate(body.outputs):
        before.append(ValueInfo(f"{trip.name} before {number}"))
        after.append(ValueInfo(f"{trip.name} after {number}"))
        nodes.append(_node("SequenceInsert", [before[-1].name, info.name], after[-1].name))
    return replace(body, inputs=(trip, going, *before), outputs=(going, *after), nodes=tuple(nodes))
