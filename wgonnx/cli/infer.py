"""`wgonnx infer`: runs a model once, and prints, saves or checks its results."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.cli import files
from wgonnx.cli.compare import Comparison, compare
from wgonnx.cli.inputs import Feeds
from wgonnx.cli.output import print_json, print_table
from wgonnx.errors import InputError, WgonnxError
from wgonnx.model import load
from wgonnx.session import Session
from wgonnx.tensor import dtypes
from wgonnx.text import plain, shape_text

DEFAULT_TOP = 10
Ranking = list[list[dict[str, Any]]]
"""For each row of scores, its best classes."""


def run(args: Namespace) -> int:
    graph = load(args.model).graph
    feeds = Feeds(args, graph).values
    labels = files.read_labels(Path(args.labels).expanduser()) if args.labels else None
    session = Session(args.model, args.output_name, ops=args.ops)
    results = session.run(feeds)
    if args.save:
        files.save_results(Path(args.save).expanduser(), results)

    report: dict[str, Any] = {}
    if labels is not None or args.top or args.probabilities:
        report["top"] = _ranking(_scores(results, labels), labels, args.top or DEFAULT_TOP)
    if args.json:
        report["outputs"] = {
            name: _as_json(value, not args.save) for name, value in results.items()
        }
    elif "top" in report:
        _print_ranking(report["top"], args.probabilities)
    elif not args.save and not args.compare:
        for name, value in results.items():
            _print_value(plain(name), value)

    comparison = None
    if args.compare:
        comparison = compare(Path(args.model), session, graph, feeds, results, args.tolerance)
        report["comparison"] = _comparison_as_json(comparison)
    if args.json:
        print_json(report)
    elif comparison:
        _print_comparison(comparison)
    if comparison and not comparison.agrees:
        sys.stdout.flush()
        raise WgonnxError(_complaint(comparison))
    return 0


def _print_value(name: str, value: Any) -> None:
    if isinstance(value, np.ndarray):
        print(f"{name}  {dtypes.name(value.dtype)} {shape_text(value.shape)}")
        print(np.array2string(files.in_numpy_types(value), max_line_width=100))
    elif isinstance(value, list) and value:
        for number, item in enumerate(value):
            _print_value(f"{name}[{number}]", item)
    else:
        print(f"{name}  {value!r}")


def _as_json(value: Any, with_data: bool) -> Any:
    if isinstance(value, list):
        return [_as_json(item, with_data) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    facts = {"dtype": dtypes.name(value.dtype), "shape": value.shape}
    return {**facts, "data": files.in_numpy_types(value).tolist()} if with_data else facts


def _scores(results: Mapping[str, Any], labels: list[str] | None) -> NDArray[np.float64]:
    """The first output that can be class scores, as [rows, classes]."""
    arrays = {name: x for name, x in results.items() if isinstance(x, np.ndarray) and x.size}
    counts = {
        name: _class_count(array.shape)
        for is_numeric in (dtypes.is_float, dtypes.is_integer)
        for name, array in arrays.items()
        if is_numeric(array.dtype)
    }
    for name, count in counts.items():
        if labels is None or count == len(labels):
            return np.asarray(results[name].astype(np.float64).reshape(-1, count))
    if not counts or labels is None:
        raise InputError("no output holds scores to rank: choose a value with --output-name")
    name, count = next(iter(counts.items()))
    raise InputError(f"there are {len(labels)} labels, but {name!r} has {count} classes")


def _class_count(shape: tuple[int, ...]) -> int:
    """Convolutional classifiers end in [batch, classes, 1, 1]."""
    return next((size for size in reversed(shape[1:] or shape) if size > 1), 1)


def _ranking(scores: NDArray[np.float64], labels: list[str] | None, top: int) -> Ranking:
    probabilities = scores
    if not ((scores >= 0) & (scores <= 1)).all():
        with np.errstate(invalid="ignore"):
            powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities = powers / powers.sum(axis=1, keepdims=True)
    return [
        [
            {
                "class": number,
                "label": labels[number] if labels else str(number),
                "score": float(row[number]),
                "probability": float(odds[number]),
            }
            for number in np.argsort(-row, kind="stable")[:top].tolist()
        ]
        for row, odds in zip(scores, probabilities, strict=True)
    ]


def _print_ranking(ranking: Ranking, with_probabilities: bool) -> None:
    for number, row in enumerate(ranking):
        if number:
            print()
        for entry in row:
            print(plain(entry["label"]) + f": {entry['probability']:.6f}" * with_probabilities)


def _print_comparison(comparison: Comparison) -> None:
    rows = [
        (name, f"{error:.1e}", "agrees" if error <= comparison.tolerance else "departs")
        for name, error in comparison.errors.items()
    ]
    print_table(("Output", "Error", "Verdict"), rows)
    if comparison.agrees:
        print(f"Every output agrees with {comparison.oracle}, within {comparison.tolerance:g}.")


def _comparison_as_json(comparison: Comparison) -> dict[str, Any]:
    first = comparison.first
    found = first and {**vars(first), "node": first.node.label, "op": first.node.op}
    return {**vars(comparison), "agrees": comparison.agrees, "first": found}


def _complaint(comparison: Comparison) -> str:
    fault = f"the results depart from {comparison.oracle} by more than {comparison.tolerance:g}."
    if (first := comparison.first) is None:
        return f"{fault}\n  Every node agrees when its value is asked for, so suspect fusion."
    return (
        f"{fault}\n  The first to depart is {first.node}.\n"
        f"  Its value is {first.value!r}: {first.detail}."
    )
