"""The runtime's trace, with no device and no data.

Each node's op is called once for each path through its questions (see `paths`). Its results are
then cut loose from the work that makes them: only types, shapes and host values travel on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wgonnx.compiler.trace import Environment, Tracer, require_outputs
from wgonnx.errors import (
    InternalError,
    MisfitError,
    RunTimeoutError,
    UnsupportedError,
    WgonnxError,
)
from wgonnx.model import Graph, Node
from wgonnx.ops.registry import Operators
from wgonnx.preparation import loops
from wgonnx.preparation.facts import ContradictionError, Facts
from wgonnx.preparation.paths import Path, Sample, TooOpenError, explore, is_refusal, tidied
from wgonnx.preparation.sampling import Sampler
from wgonnx.preparation.stand_ins import from_stand_in, generalised, stand_in
from wgonnx.preparation.symbols import Symbols
from wgonnx.preparation.values import (
    OPTIONAL,
    SEQUENCE,
    Known,
    NoItems,
    Opaque,
    Outline,
    joined,
    outline,
    resized,
)
from wgonnx.tensor import Dim, Tensor, Value, constant, dim, dtypes, sizes
from wgonnx.tensor.leaves import MAX_FOLDED, MAX_SIZES, Constant, Sizes
from wgonnx.tensor.queries import Loop, ResultType, pinned, resolving

MAX_TEXT = 160
"""Characters of a size's expression. A longer one helps nobody, and gets a name instead."""
MAX_FOLLOWED = 4
"""Unknown integers get symbols up to this many, so that a shape built from them keeps the rest."""
MAX_LISTED = 256
"""A longer sequence is followed by its outline, since each node that takes it visits every item."""
CALLS_PER_NODE, SPARE_CALLS = 100, 1000
"""Bounds the work on nested loops, each of which is traced a few times for each outer one."""

_TAKE_OUTLINES = frozenset({"Identity", "Loop"})
_UNKNOWN_RANK = "its rank depends on the input"

Records: TypeAlias = dict[str, Known]


@dataclass
class Shared:
    """What the traces of a model and of all its subgraphs have in common."""

    calls_left: int
    environment: Environment
    sampler: Sampler = field(default_factory=Sampler)
    symbols: Symbols = field(default_factory=Symbols)
    scope: dict[str, Any] = field(default_factory=dict)
    symbolic_data: dict[Tensor, list[Dim]] = field(default_factory=dict)
    """The symbols that stand for the data of tensors."""
    causes: dict[str, str] = field(default_factory=dict)
    """Why a value is not resolved."""
    obstacles: dict[Node, str] = field(default_factory=dict)
    """Valid nodes that their op refuses, as it would in a run."""
    tidy: set[Dim] = field(default_factory=set)
    """The sizes for which no shorter form was found."""

    @classmethod
    def of(cls, graph: Graph, operators: Operators) -> Shared:
        calls = SPARE_CALLS + CALLS_PER_NODE * sum(1 for _ in graph.walk())
        return cls(calls, Environment(operators))


class Inference(Tracer):
    """Traces one graph. If it is `lenient`, a node that is not valid is merely not resolved."""

    def __init__(self, shared: Shared, facts: Facts, *, lenient: bool) -> None:
        super().__init__(shared.scope, shared.environment)
        self.shared, self.lenient = shared, lenient
        self._between_nodes = Path(facts)
        self.records: Records = {}
        """Every value of the graph, and of the graphs inside it."""

    @property
    def facts(self) -> Facts:
        return self._between_nodes.facts

    def trace(self, graph: Graph, inputs: Mapping[str, Known]) -> list[Known]:
        with dim.consulting(self._between_nodes):
            for name, value in inputs.items():
                self.records[name] = self.shared.scope[name] = self._followed(value)
            results: list[Known] = list(self.run(((graph, 0),)))
            outputs = zip(graph.outputs, results, strict=True)
            self.records.update((info.name, x) for info, x in outputs if info.name in graph.weights)
            for name, value in self.records.items():
                if not isinstance(value, Sizes):  # What is learnt later must not fold it.
                    self.records[name] = resized(value, self.facts.simplify)
            return [resized(value, self.facts.simplify) for value in results]

    def call(self, node: Node) -> list[Value]:
        try:
            results = self._results(node)
        except WgonnxError as error:
            is_fatal = isinstance(error, InternalError | RunTimeoutError)
            if is_fatal or (is_refusal(error) and not self.lenient):
                with self.blaming(node):
                    raise
            if isinstance(error, UnsupportedError):
                self.shared.obstacles[node] = f"{node}: {error}"
            results = self._unresolved(node, f"{node}: {error}")
        for graph in node.subgraphs:
            self._trace_if_skipped(graph)
        results = [self._followed(self._cut(value)) for value in results]
        for name, value in zip(node.outputs, results, strict=False):
            self.records[name] = value
            if not outline(value).is_resolved:
                causes = self.shared.causes
                inherited = (causes[read] for read in _sources(node) if read in causes)
                causes.setdefault(name, next(inherited, f"{node}: {_UNKNOWN_RANK}"))
        return results  # type: ignore[return-value]

    def _results(self, node: Node) -> list[Known]:
        self.shared.calls_left -= 1
        if self.shared.calls_left < 0:
            return self._unresolved(node, "its loops are nested too deeply to follow")
        for lack in self.environment.operators.lacks(node):
            return self._unresolved(node, f"wgonnx does not have {lack}")
        inputs = [self._input(name) for name in node.inputs]
        if node.op == "If" and inputs and isinstance(inputs[0], Outline):
            inputs[0] = Opaque([], dtypes.BOOL)
        outlines = [x for x in inputs if isinstance(x, Outline) and not x.is_empty]
        if node.op not in _TAKE_OUTLINES and any(x.dtype is None for x in outlines):
            return [Outline()] * len(node.outputs)
        try:
            return _typed_containers(node, inputs, self._attempts(node, inputs))
        except ContradictionError:
            raise MisfitError("no input can meet all that the model needs of its sizes") from None

    def _attempts(self, node: Node, inputs: list[Known]) -> list[Known]:
        try:
            return self._explored(node, inputs, unfolds=True)
        except TooOpenError:
            inputs = [generalised(value) for value in inputs]
        except dim.TooIntricateError:
            inputs = [resized(generalised(value), self._named) for value in inputs]
        try:
            return self._explored(node, inputs, unfolds=False)
        except (TooOpenError, dim.TooIntricateError):
            return self._sampled(node, inputs)

    def _explored(self, node: Node, inputs: list[Known], *, unfolds: bool) -> list[Known]:
        outcome = explore(lambda path: _Call(self, path, node, inputs), self.facts, unfolds=unfolds)
        calls = [call for _, call in outcome.survivors]
        results = calls[0].results
        if len(calls) > 1:
            columns = zip(*(call.results for call in calls), strict=False)
            results = [joined(column, outcome.size, outcome.size) for column in columns]
        self._between_nodes.facts = outcome.facts
        for name in dict.fromkeys(name for call in calls for name in call.records):
            values = [call.records[name] for call in calls if name in call.records]
            self.records[name] = values[0] if len(values) == 1 else joined(values, self._alike)
        return results

    def _sampled(self, node: Node, inputs: list[Known]) -> list[Known]:
        """Types and ranks from calls on made-up values. Every size gets a new name."""
        samples = self.shared.sampler.results(
            lambda path: _Call(self, path, node, inputs).results, self.facts
        )
        if not samples:
            return self._unresolved(node, f"{node}: it needs the values of its inputs")
        results = []
        for column in zip(*samples, strict=False):
            if all(isinstance(value, Tensor) for value in column):
                results.append(joined(column, lambda _: self.shared.symbols.new()))
            else:
                results.append(joined(list(map(outline, column)), self._alike))
        return [x.without(lambda _: True) if isinstance(x, Outline) else x for x in results]

    def _alike(self, values: Sequence[Dim]) -> Dim:
        agree = all(dim.same(value, values[0]) for value in values)
        return values[0] if agree else self.shared.symbols.new()

    def _unresolved(self, node: Node, cause: str) -> list[Known]:
        self.shared.causes.update(dict.fromkeys(filter(None, node.outputs), cause))
        return [Outline()] * len(node.outputs)

    def _trace_if_skipped(self, graph: Graph) -> None:
        """A branch that is never taken still gets its types, as far as it is valid."""
        names = [name for node in graph.nodes for name in node.outputs if name]
        if not graph.inputs and names and names[0] not in self.records:
            branch = Inference(self.shared, self.facts, lenient=True)
            branch.trace(graph, {})
            self.records.update(branch.records)

    def _input(self, name: str) -> Known:
        return resized(self[name], self.facts.simplify)

    def _cut(self, value: Known) -> Known:
        """Only what is known of a result, with its sizes in their plainest form."""
        if isinstance(value, list):
            items = [self._cut(item) for item in value] or value
            return items if len(items) <= MAX_LISTED else outline(items)
        if isinstance(value, Tensor) and not isinstance(value, Constant | Sizes | Opaque):
            known, dtype = value.elements, value.dtype
            value = Opaque(value.shape, dtype) if known is None else constant(known, dtype)
        return resized(value, self._plainest)

    def _plainest(self, size: Dim) -> Dim:
        size = self.facts.simplify(size)
        if isinstance(size, int) or size in self.shared.tidy:
            return size
        size = tidied(size, self.facts)
        if len(str(size)) > MAX_TEXT:
            size = self.shared.symbols.meaning(size, *dim.bounds(size))
        self.shared.tidy.add(size)
        return size

    def _named(self, size: Dim) -> Dim:
        """A symbol that stands for the size of an axis."""
        if isinstance(size, int) or (size.atom is not None and not size.atom.args):
            return size
        return self.shared.symbols.meaning(size, 0, math.inf)

    def _followed(self, value: Known) -> Known:
        """A few unknown integers as symbols, which shape arithmetic can then carry along."""
        if not isinstance(value, Opaque) or value.dtype != dtypes.INT64 or value.rank > 1:
            return value
        if not isinstance(value.size, int) or not 0 < value.size <= MAX_FOLLOWED:
            return value
        elements = [self.shared.symbols.new(-math.inf) for _ in range(value.size)]
        return sizes(np.array(elements, object).reshape(value.shape))


class _Call:
    """One call of an op, along one path. It is that call's `Resolver`, and has no data to give."""

    def __init__(self, trace: Inference, path: Path, node: Node, inputs: list[Known]) -> None:
        self._trace, self._path, self._symbols = trace, path, trace.shared.symbols
        self.records: Records = {}
        trace.shared.sampler.count_call()
        values: list[Any] = inputs
        if node.op not in _TAKE_OUTLINES:
            values = [stand_in(value, path) for value in inputs]
        with resolving(self):
            results = trace.environment.operators.call(node, values)
        if isinstance(results, Graph):
            inner = self._inner(path.facts)
            self.results = inner.trace(results, {})
            path.facts = inner.facts
            self.records = {k: v for k, v in inner.records.items() if k not in node.outputs}
        else:
            self.results = [from_stand_in(value) for value in results]
        require_outputs(node, len(self.results))

    def integers(self, x: Tensor) -> list[Dim]:
        if isinstance(x, Constant):
            return list(x.weight.read().ravel().tolist())
        elements = self._trace.shared.symbolic_data
        if x in elements:
            return elements[x]
        count = x.size if isinstance(x.size, int) else self._path.rank()
        if count > MAX_SIZES:
            raise WgonnxError(f"it needs the values of {count:,} integers")
        span = (0, 1) if x.dtype == dtypes.BOOL else (-math.inf, math.inf)
        symbols: list[Dim] = self._path.once(
            lambda: [self._symbols.new(*span) for _ in range(count)]
        )
        if isinstance(x, Opaque) and dim.is_fixed(x.shape):
            elements[x] = symbols
        return symbols

    def common_value(self, x: Tensor) -> Dim | None:
        return None

    def array(self, x: Tensor) -> NDArray[Any]:
        if isinstance(x, Constant):
            return x.weight.read()
        if x.elements is not None:
            return pinned(x)
        if not isinstance(self._path, Sample):
            raise TooOpenError
        shape = [int(size) for size in x.shape]
        if not dim.is_fixed(x.shape) and math.prod(shape) > MAX_FOLDED:
            raise TooOpenError  # These sizes are made up, and another sample has smaller ones.
        value = self._path.dice.choice((1, 2))
        filling = str(value) if x.dtype == dtypes.STRING else value
        return np.broadcast_to(np.array(filling, x.dtype), shape)

    def count(self, x: Tensor, *keep: Tensor) -> tuple[Dim, list[Tensor]]:
        count = self._path.once(self._symbols.new) if x.elements is None else x.elements.item()
        return count, list(keep)

    def apply(
        self,
        function: Callable[..., Sequence[Any]],
        xs: Sequence[Tensor],
        types: Sequence[ResultType],
    ) -> list[Tensor]:
        return [stand_in(Outline(dtype, shape), self._path) for dtype, shape in types]

    def loop(self, loop: Loop) -> list[Any]:
        facts = self._path.facts
        start = [from_stand_in(value) for value in loop.carried]
        extras = {name: from_stand_in(value) for name, value in loop.extras.items()}
        search = loops.FixedPoint(loop, facts, lambda: self._inner(facts), extras)
        results, records = self._path.once(lambda: search.follow(start))
        self.records.update(records)
        return list(map(self._workable, results)) if extras else results

    def _workable(self, value: Known) -> Any:
        """Unlike Loop, the ops that are built on it go on to work with its results."""
        if not isinstance(value, Outline) or value.containers:
            return value
        if value.dtype is None:
            raise WgonnxError("the types of its body's results are not known")
        return stand_in(value, self._path)

    def _inner(self, facts: Facts) -> Inference:
        return Inference(self._trace.shared, facts, lenient=self._trace.lenient)


def _sources(node: Node) -> list[str]:
    return [*node.reads, *(info.name for graph in node.subgraphs for info in graph.outputs)]


def _typed_containers(node: Node, inputs: Sequence[Known], results: list[Known]) -> list[Known]:
    """Add what a type must say, but the runtime's plain lists and values have no need to."""
    if node.op == "Optional":
        declared = node.attributes.get("type")
        item = outline(inputs[0]) if inputs and inputs[0] is not None else None
        if item is None and declared is not None:
            item = Outline(declared.dtype, None, (SEQUENCE,) * ("seq(" in declared.type), True)
        return [(item or Outline()).inside(OPTIONAL)]
    if node.op == "ZipMap":
        key = "string" if "classlabels_strings" in node.attributes else "int64"
        return [Outline(dtypes.FLOAT32, None, (SEQUENCE, f"map({key},"))]
    if node.op == "SequenceEmpty":
        return [NoItems(dtypes.from_onnx(node.attributes.get("dtype", 1)))]
    if node.op in ("SequenceErase", "SplitToSequence") and isinstance(results[0], list):
        return [results[0] or NoItems(outline(inputs[0]).dtype)]
    return results
