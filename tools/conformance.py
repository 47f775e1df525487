"""Run ONNX's backend node tests on one inference engine and count the outcomes.

    python tools/conformance.py [--engine wgonnx|ort-cpu|ort-webgpu|wonnx] [-k PATTERN]
                                [--shard I/N] [--json OUT]

Each case ends in one of four ways:

    pass      every output has the expected type, shape and values (the case's rtol and atol)
    refused   the engine raised an exception
    WRONG     the engine returned something else
    crash     the engine killed its process, or did not answer in time

The engine runs in a worker process, which is replaced after a crash. The last line printed is
the summary. The exit status is 1 if any case was WRONG or crashed.

A case is "core" when all of its tensors are bool, 8 to 64 bit integers, float16, bfloat16 or
float32, and it involves no sequence, optional, training or random operator.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

import engines
from answers import Tolerance, difference
from wgonnx.worker import CallError, CrashError, Worker

STATUSES = ("pass", "refused", "WRONG", "crash")
GROUPS = ("core", "string", "sequence/optional", "training", "random", "float64", "low-bit")
MAX_MESSAGE_LENGTH = 600
BFLOAT16_RTOL = 2**-6  # the allowance that ONNX's own runner makes
CASES_PER_WORKER = 250  # bounds what an engine that leaks can accumulate


@dataclass(frozen=True)
class Result:
    """How one case ended."""

    name: str
    status: str
    groups: list[str]
    detail: str


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def type_group(element_type: int) -> str | None:
    """The group that a tensor type puts its case in, or None for a core type."""
    name = TensorProto.DataType.Name(element_type)
    if re.fullmatch(r"UNDEFINED|BOOL|U?INT(8|16|32|64)|FLOAT|B?FLOAT16", name):
        return None
    return {"STRING": "string", "DOUBLE": "float64", "COMPLEX128": "float64"}.get(name, "low-bit")


def groups_of(model: onnx.ModelProto) -> list[str]:
    """Every group that applies to a model. They overlap, except for "core"."""
    found: set[str | None] = set()
    for graph in graphs(model.graph):
        found.update(type_group(tensor.data_type) for tensor in graph.initializer)
        for value in (*graph.input, *graph.output):
            found.add(type_group(value.type.tensor_type.elem_type))
            if value.type.WhichOneof("value") in ("sequence_type", "optional_type", "map_type"):
                found.add("sequence/optional")
        for node in graph.node:
            attributes = {a.name: a for a in node.attribute}
            found.update(type_group(a.t.data_type) for a in node.attribute)
            if node.op_type == "Cast":
                found.add(type_group(attributes["to"].i))
            if re.search(r"^Sequence|(To|From)Sequence$|^Optional", node.op_type):
                found.add("sequence/optional")
            if re.match(r"Random|Bernoulli|Multinomial", node.op_type):
                found.add("random")
            if (
                node.domain.endswith(".training")
                or ("training_mode" in attributes and attributes["training_mode"].i)
                or (node.op_type == "Dropout" and len(node.input) > 2)
            ):
                found.add("training")
    return [group for group in GROUPS if group in found] or ["core"]


def restamp(model: onnx.ModelProto, max_ir: int | None, max_opset: int | None) -> onnx.ModelProto:
    """Lower a model's version numbers without touching its graph."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = min(copy.ir_version, max_ir or copy.ir_version)
    for opset in copy.opset_import:
        if opset.domain in ("", "ai.onnx"):
            opset.version = min(opset.version, max_opset or opset.version)
    return copy


def as_numpy(value: Any) -> Any:
    if isinstance(value, TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [as_numpy(item) for item in value]
    return None if value is None else np.asarray(value)


def answer(engine: str, model: bytes, feeds: engines.Feeds) -> list[Any]:
    """Load a model and run it once. This is called in the worker process."""
    return engines.load(engine, model, cpu_fallback=False)(feeds)


def judge(case: TestCase, model: onnx.ModelProto, engine: str, worker: Worker) -> tuple[str, str]:
    """Return the status of a case, and the reason for it."""
    tolerance = Tolerance(case.rtol, case.atol, least_bfloat16_rtol=BFLOAT16_RTOL)
    for inputs, outputs in case.data_sets or ():
        feeds = {arg.name: as_numpy(x) for arg, x in zip(model.graph.input, inputs, strict=True)}
        try:
            results = worker.call(answer, engine, model.SerializeToString(), feeds)
        except CallError as error:
            return "refused", str(error)[:MAX_MESSAGE_LENGTH]
        except CrashError as error:
            return "crash", str(error)
        if problem := difference(results, as_numpy(list(outputs)), tolerance):
            return "WRONG", f"output {problem}"
    return "pass", ""


def load_cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow and divide by zero on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


# Command line


def shard(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError("expected I/N with I from 1 to N")
    return slice(int(match[1]) - 1, None, int(match[2]))


def tally(results: list[Result]) -> str:
    counts = Counter(result.status for result in results)
    return f"{len(results)} cases, " + ", ".join(f"{counts[s]} {s}" for s in STATUSES)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run ONNX's backend node tests on an engine.")
    add = parser.add_argument
    add("--engine", choices=engines.ENGINES, default="wgonnx")
    add("-k", default="", metavar="PATTERN", help="regular expression to search case names for")
    add("--shard", type=shard, default=slice(None), metavar="I/N", help="I counts from 1")
    add("--json", type=Path, metavar="OUT", help="write every case's result here")
    add("--timeout", type=float, default=60, help="seconds per case (default: %(default)s)")
    add("--max-ir", type=int, help="relabel newer models with this IR version")
    add("--max-opset", type=int, help="relabel newer models with this opset")
    add("-v", "--verbose", action="store_true", help="show refusals and the engine's own output")
    args = parser.parse_args()

    cases = [case for case in load_cases() if re.search(args.k, case.name)][args.shard]
    if not cases:
        parser.error("no case matches")
    results = []
    with engines.EngineWorker(args.timeout, args.engine, quiet=not args.verbose) as worker:
        for number, case in enumerate(cases, start=1):
            assert case.model is not None
            model = restamp(case.model, args.max_ir, args.max_opset)
            status, detail = judge(case, model, args.engine, worker)
            results.append(Result(case.name, status, groups_of(case.model), detail))
            if status in ("WRONG", "crash") or (args.verbose and status == "refused"):
                print(f"{status:8}{case.name}: {detail}", flush=True)
            if number % CASES_PER_WORKER == 0:
                worker.stop()

    if args.json:
        report = {"engine": args.engine, "onnx": onnx.__version__}
        args.json.write_text(json.dumps({**report, "cases": [*map(asdict, results)]}, indent=1))
    for group in GROUPS:
        if members := [result for result in results if group in result.groups]:
            print(f"  {group}: {tally(members)}")
    print(f"{args.engine} on onnx {onnx.__version__}: {tally(results)}")
    return int(any(result.status in ("WRONG", "crash") for result in results))


if __name__ == "__main__":
    sys.exit(main())
