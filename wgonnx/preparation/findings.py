"""Traces a whole model, and puts what was found in the model's own terms."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray
from onnx import TensorProto, helper

from wgonnx.errors import catching_bugs
from wgonnx.model import Graph, Model, ValueInfo
from wgonnx.ops.registry import BUILT_IN, Operators
from wgonnx.preparation.facts import Facts
from wgonnx.preparation.inference import Inference, Shared
from wgonnx.preparation.paths import Path
from wgonnx.preparation.symbols import Symbols, atoms, rebuilt, substituted
from wgonnx.preparation.values import Known, Opaque, Outline, outline
from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim, Expr
from wgonnx.tensor.leaves import Constant

FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every initializer had to be listed as an input, and none could be fed."""


@dataclass(frozen=True)
class Findings:
    infos: dict[str, ValueInfo]
    """The type and shape of every value, as far as they are known."""
    constants: dict[str, NDArray[Any]]
    """The values that the host has worked out."""
    causes: dict[str, str]
    """Why a value has no type or no rank."""
    obstacles: list[str]
    """What wgonnx lacks for nodes whose operator it has."""
    bounds: dict[str, tuple[float, float]]
    """The least and the most that each named size of the inputs can be."""


def infer_values(model: Model, operators: Operators = BUILT_IN) -> dict[str, ValueInfo]:
    """The type and shape of every value by name, in subgraphs too. It needs no device.

    What cannot be known is None: after an operator that wgonnx lacks, or a node that is not valid.
    """
    return examine(model.graph, model.ir_version, operators, lenient=True).infos


@catching_bugs("the trace with open sizes")
def examine(graph: Graph, ir_version: int, operators: Operators, *, lenient: bool) -> Findings:
    shared = Shared.of(graph, operators)
    fed = fed_inputs(graph, ir_version)
    inputs = {info.name: _declared(info, shared.symbols) for info in fed}
    for name, value in inputs.items():
        if not outline(value).is_resolved:
            shared.causes[name] = f"the input {name!r} does not declare its type and rank"
    trace = Inference(shared, Facts(shared.symbols), lenient=lenient)
    trace.trace(graph, inputs)

    graphs = [graph, *(inner for node in graph.walk() for inner in node.subgraphs)]
    weights = {name: weight for inner in graphs for name, weight in inner.weights.items()}
    outlines = {name: Outline(weight.dtype, weight.shape) for name, weight in weights.items()}
    outlines |= {name: outline(value) for name, value in (trace.records | inputs).items() if name}
    with dim.consulting(Path(trace.facts)):
        names = _Names(graph, outlines, shared.symbols, _size_names(fed))
        names.adopt(graph.outputs, outlines)
        # What ops add to a body, or expand into, is no value of the model.
        own = [*weights, *(info.name for inner in graphs for info in inner.inputs)]
        own += [name for node in graph.walk() for name in node.outputs if name]
        infos = {name: names.describe(name, outlines.get(name, Outline())) for name in own}
    constants = {
        name: weight.read()
        for name, weight in weights.items()
        if name not in inputs and math.prod(weight.shape) == 1
    }
    for name, value in trace.records.items():
        if isinstance(value, Constant) and value.elements is not None:
            constants[name] = value.elements
    causes = {
        name: shared.causes.get(name, "it lies in a graph that could not be traced")
        for name in infos
        if not outlines.get(name, Outline()).is_resolved
    }
    bounds = {name: trace.facts.bounds(shared.symbols.named(name)) for name in _size_names(fed)}
    return Findings(infos, constants, causes, list(shared.obstacles.values()), bounds)


def fed_inputs(graph: Graph, ir_version: int) -> list[ValueInfo]:
    """The inputs that a run may feed, with a name for each size of a tensor that has none."""
    has_defaults = ir_version >= FIRST_IR_WITH_DEFAULTS
    fed = [info for info in graph.inputs if has_defaults or info.name not in graph.weights]
    taken = _size_names(fed)

    def named(info: ValueInfo) -> ValueInfo:
        if info.shape is None or containers_of(info):
            return info
        shape = [
            unused_name(f"{info.name}_{axis}", taken) if size is None else size
            for axis, size in enumerate(info.shape)
        ]
        return replace(info, shape=tuple(shape))

    return list(map(named, fed))


def containers_of(info: ValueInfo) -> tuple[str, ...]:
    return tuple(re.findall(r"seq\(|optional\(|map\(\w+,", info.type))


def _size_names(infos: Iterable[ValueInfo]) -> set[str]:
    return {size for info in infos for size in info.shape or () if isinstance(size, str)}


def _declared(info: ValueInfo, symbols: Symbols) -> Known:
    containers = containers_of(info)
    if info.dtype is None or info.shape is None:
        return Outline(info.dtype, None, containers)
    if containers:  # One name may stand for another size in each item.
        fixed = tuple(size if isinstance(size, int) else None for size in info.shape)
        return Outline(info.dtype, fixed, containers)
    shape = [size if isinstance(size, int) else symbols.named(str(size)) for size in info.shape]
    return Opaque(shape, info.dtype)


def unused_name(name: str, taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", name)
    name = name if name.isidentifier() else f"_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


class _Names:
    """Names the sizes that the inputs do not decide, after the op that brought each about."""

    def __init__(
        self, graph: Graph, outlines: dict[str, Outline], symbols: Symbols, taken: set[str]
    ) -> None:
        self._invented, self._taken = symbols.invented, taken
        self._names: dict[Dim, str] = {}
        self._texts: dict[Expr, str] = {}
        makers: dict[Expr, str] = {}
        for node in graph.walk():
            inner = (info.name for body in node.subgraphs for info in body.inputs)
            for name in (*node.outputs, *inner):
                for size in outlines.get(name, Outline()).shape or ():
                    if isinstance(size, Expr):
                        makers.setdefault(size, node.op.lower())
        counts: Counter[str] = Counter()
        # Plain symbols come first, so that other sizes can be written in terms of them.
        for size in sorted(makers, key=lambda size: size.atom not in self._invented):
            if not self._invented.isdisjoint(atoms(self._in_names(size))):
                counts[makers[size]] += 1
                self._names[size] = unused_name(f"{makers[size]}_{counts[makers[size]]}", taken)

    def adopt(self, outputs: Collection[ValueInfo], outlines: dict[str, Outline]) -> None:
        """Where the model has a name of its own for such a size, use that."""
        for info in outputs:
            shape = outlines.get(info.name, Outline()).shape or ()
            for size, name in zip(shape, info.shape or (), strict=False):
                is_free = isinstance(name, str) and name not in self._taken
                if is_free and str(name).isidentifier() and size in self._names:
                    self._names[size] = unused_name(str(name), self._taken)

    def describe(self, name: str, known: Outline) -> ValueInfo:
        if known.dtype is None:
            return ValueInfo(name)
        element = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(known.dtype)).lower()
        spelling = "".join(known.containers) + f"tensor({element})" + ")" * len(known.containers)
        if known.shape is None:
            return ValueInfo(name, known.dtype, None, spelling)
        shape = tuple(self._text(n) if isinstance(n, Expr) else n and int(n) for n in known.shape)
        return ValueInfo(name, known.dtype, shape, spelling)

    def _text(self, size: Expr) -> str:
        if size not in self._texts:
            is_symbol = size.atom is not None and not size.atom.args
            plain = str(size) if is_symbol else str(self._in_names(size))
            self._texts[size] = self._names.get(size, plain)
        return self._texts[size]

    def _in_names(self, size: Dim) -> Dim:
        def named(atom: Atom) -> Dim:
            text = self._names.get(dim.as_dim(atom))
            if text is None and not atom.args and atom not in self._invented:
                text = atom.text if re.fullmatch(r"[\w.]+", atom.text) else f"({atom.text})"
            if text is None:
                return rebuilt(atom, map(self._in_names, atom.args))
            return dim.from_atom("symbol", (), text, atom.low, atom.high)

        return substituted(size, named)
