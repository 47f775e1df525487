"""`prepare` from end to end: set sizes, trace and fold until nothing changes, declare, write."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import GraphProto, ModelProto

from wgonnx.errors import UnsupportedError, host_memory_for
from wgonnx.model import Skeleton, Source, load, open_skeleton
from wgonnx.ops.own import OwnOps, operators_with
from wgonnx.ops.registry import Operators
from wgonnx.preparation import editing, saving
from wgonnx.preparation.declaring import declare, set_inputs
from wgonnx.preparation.findings import Findings, examine
from wgonnx.preparation.folding import Folder

SHOWN_VALUES = 8


@dataclass(frozen=True)
class Report:
    nodes_before: int
    nodes: int
    values: int
    """The inputs of all graphs and the outputs of all nodes."""
    unresolved: dict[str, list[str]]
    """The values that lack a type or a rank, by cause."""

    @property
    def resolved(self) -> int:
        return self.values - sum(map(len, self.unresolved.values()))

    def gaps(self) -> str:
        lines = [f"{self.values - self.resolved} of {self.values} values stay unresolved:"]
        for cause, names in self.unresolved.items():
            more = f" and {len(names) - SHOWN_VALUES} more" * (len(names) > SHOWN_VALUES)
            lines += [f"  {cause}", f"    {', '.join(map(repr, names[:SHOWN_VALUES]))}{more}"]
        return "\n".join(lines)


def prepare(
    model: Source,
    dims: Mapping[str, int] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    output: str | os.PathLike[str] | None = None,
    fold_constants: bool = True,
    discard_shapes: bool = False,
    strict: bool = False,
    ops: OwnOps = (),
) -> ModelProto:
    """A copy of the model in which every value has its type and shape. It needs no GPU.

    >>> prepare("model.onnx", dims={"batch_size": 1}, output="prepared.onnx")

    dims: sizes for named dimensions of the inputs. The others stay symbolic.
    shapes: whole shapes, by the name of the input.
    output: a file to write. The result then refers to its large weights as external data.
    fold_constants: replace constant nodes and shape arithmetic by their values.
    discard_shapes: drop the file's own value_info even for values that cannot be resolved.
    strict: raise UnsupportedError if a value cannot be resolved, rather than warn.
    ops: operators of your own. See `wgonnx.extend`.
    """
    prepared, report = prepare_and_report(
        model,
        {} if dims is None else dims,
        {} if shapes is None else shapes,
        output,
        fold_constants=fold_constants,
        discard_shapes=discard_shapes,
        strict=strict,
        ops=ops,
    )
    if report.unresolved:
        warnings.warn(report.gaps(), RuntimeWarning, stacklevel=2)
    return prepared


@host_memory_for("preparing the model")
def prepare_and_report(
    source: Source,
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    output: str | os.PathLike[str] | None,
    *,
    fold_constants: bool,
    discard_shapes: bool,
    strict: bool,
    ops: OwnOps,
) -> tuple[ModelProto, Report]:
    skeleton, operators = _editable(source), operators_with(ops)
    model, graph = load(skeleton, operators.own), skeleton.proto.graph
    target = None if output is None else saving.checked_target(output, skeleton, source)
    nodes_before = _count_nodes(graph)
    editing.rename(graph, {}, model.graph)
    editing.give_own_outputs(graph)
    set_inputs(graph, model, dims, shapes)
    findings = _fold_to_fixed_point(skeleton, operators, fold_constants)
    report = _report(graph, findings, nodes_before)
    if strict and report.unresolved:
        raise UnsupportedError(report.gaps())
    declare(graph, findings, discard_shapes=discard_shapes)
    if target is None:
        saving.embed_weights(skeleton)
    else:
        saving.save(skeleton, target, in_place=_is_same_entry(source, target))
    return skeleton.proto, report


def _editable(source: Source) -> Skeleton:
    skeleton = open_skeleton(source)
    if not isinstance(source, ModelProto):
        return skeleton
    copy = ModelProto()
    copy.CopyFrom(source)
    return replace(skeleton, proto=copy)


def _fold_to_fixed_point(
    skeleton: Skeleton, operators: Operators, fold_constants: bool
) -> Findings:
    """The findings for the final graph, so that preparing it again finds the same."""
    while True:
        editing.tidy(skeleton.proto.graph)
        model = load(skeleton, operators.own)
        findings = examine(model.graph, model.ir_version, operators, lenient=False)
        if not fold_constants or not Folder(skeleton.proto, model, findings).fold():
            return findings


def _report(main: GraphProto, findings: Findings, nodes_before: int) -> Report:
    names = []
    for graph in editing.graphs_in(main):
        stored = set(editing.stored_names(graph))
        names += [name for name in editing.own_names(graph) if name not in stored]
    unresolved: dict[str, list[str]] = {}
    for name in names:
        if name in findings.causes or name not in findings.infos:
            cause = findings.causes.get(name, "it lies in a graph that a local function takes")
            unresolved.setdefault(cause, []).append(name)
    return Report(nodes_before, _count_nodes(main), len(names), unresolved)


def _count_nodes(main: GraphProto) -> int:
    return sum(len(graph.node) for graph in editing.graphs_in(main))


def _is_same_entry(source: Source, target: Path) -> bool:
    """Whether writing the target replaces the source, and not just a link to it."""
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).name == target.name and Path(source).parent.samefile(target.parent)
