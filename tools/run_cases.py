"""Run folders of ONNX test cases on wgonnx or on another runtime.

    python tools/run_cases.py DIR [NAME...] [--engine wgonnx|ort-cpu|ort-webgpu|wonnx]

Every folder in DIR that holds a `model.onnx` is a case:

    CASE/model.onnx
    CASE/test_data_set_K/input_I.pb, output_I.pb    TensorProtos
    CASE/tolerance.json    optional: {"rtol", "atol"}, {"relative_l2"} or,
                           for sound, {"spectrogram", "loudness"}
    CASE/refuse.txt        optional: words that the error message must contain

The data sets run in order on one inference session, then the first runs again.
Outputs must have the expected dtype and shape. Integers and booleans must be
exact; floats must be within tolerance, with NaN and infinities in the same
places. A run must leave its feeds, and the results of earlier runs, unchanged.

A case with `refuse.txt` must be refused: when the model is loaded or, if the
case has a data set, when that is run. wgonnx must raise `WgonnxError` with
every listed word in the message (in any letter case, not counting the path of
the case's folder). For the other engines any ordinary exception will do.

Cases run in a worker process, so a crash or a hang costs one case only.
"""

from __future__ import annotations

import argparse
import fnmatch
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import engines
from answers import Tolerance, difference
from case_folder import DataSet, read_data_sets, read_tolerance
from wgonnx.worker import CallError, CrashError, describe

MAX_MESSAGE_LENGTH = 300


class CaseError(Exception):
    """A case did not behave as its folder says it should."""


def check_outputs(label: str, results: Sequence[Any], data: DataSet, tolerance: Tolerance) -> None:
    """Raise CaseError unless the results are the data set's outputs."""
    if len(results) != len(data.outputs):
        count = len(data.outputs)
        raise CaseError(f"{label}: {len(results)} outputs, expected {count}")
    for got, (name, want) in zip(results, data.outputs, strict=True):
        if problem := difference(got, want, tolerance):
            raise CaseError(f"{label}: output {name!r}: {problem}")


def check_results(case: Path, engine: str) -> None:
    """Run a case's data sets on one inference session and check them."""
    data_sets, tolerance = read_data_sets(case), read_tolerance(case)
    if not data_sets:
        raise CaseError("the case has neither a data set nor refuse.txt")
    run = engines.load(engine, case / "model.onnx")
    runs = [(data.name, data) for data in data_sets]
    runs.append((f"{data_sets[0].name} again", data_sets[0]))

    kept = []
    for label, data in runs:
        feeds = data.fresh_feeds()
        results = run(feeds)
        check_outputs(label, results, data, tolerance)
        for name, original in data.feeds.items():
            if difference(feeds.get(name), original, Tolerance(rtol=0, atol=0)):
                raise CaseError(f"{label}: the run changed its feed {name!r}")
        kept.append((label, results, data))
    for label, results, data in kept[:-1]:
        check_outputs(f"{label}, changed by a later run", results, data, tolerance)


def check_refusal(case: Path, engine: str) -> None:
    """Check that a bad model, or a good model's bad feed, is refused."""
    load = functools.partial(engines.load, engine, case / "model.onnx")
    attempts: list[Callable[[], object]] = [load]
    if data_sets := read_data_sets(case):
        run = load()
        attempts = [functools.partial(run, data.fresh_feeds()) for data in data_sets]
    for attempt in attempts:
        try:
            attempt()
        except Exception as error:
            if engine == "wgonnx":
                check_message(case, error)
        else:
            raise CaseError("accepted, but should have been refused")


def check_message(case: Path, error: Exception) -> None:
    """Check that wgonnx's refusal has the right type and the listed words."""
    if not isinstance(error, importlib.import_module("wgonnx").WgonnxError):
        raise CaseError(f"expected WgonnxError, got {describe(error)}")
    message = str(error).replace(str(case), "").replace(case.name, "").lower()
    words = (case / "refuse.txt").read_text(encoding="utf-8").split()
    if missing := [word for word in words if word not in message]:
        raise CaseError(f"the message lacks {missing}: {error}")


def run_cases(cases: list[Path], engine: str, timeout: float, *, verbose: bool) -> int:
    """Run the cases, print a line for each failure and return their number."""
    failed = 0
    with engines.EngineWorker(timeout, engine) as worker:
        for case in cases:
            check = check_refusal if (case / "refuse.txt").exists() else check_results
            try:
                worker.call(check, case, engine)
            except (CallError, CrashError) as error:
                failed += 1
                line = str(error).removeprefix("CaseError: ").replace(str(case), case.name)
                print(f"FAIL {case.name}: {line[:MAX_MESSAGE_LENGTH]}", flush=True)
                worker.stop()  # Its device may be lost; spare the next case.
            else:
                if verbose:
                    print(f"ok   {case.name}", flush=True)
    return failed


def main() -> int:
    """Run the command line and return the exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dir", type=Path, metavar="DIR", help="folder of cases")
    parser.add_argument("names", nargs="*", metavar="NAME", help="case name or glob")
    parser.add_argument("--engine", choices=engines.ENGINES, default="wgonnx")
    parser.add_argument("--timeout", type=float, default=300, help="seconds per case")
    parser.add_argument("-v", "--verbose", action="store_true", help="list passes too")
    args = parser.parse_intermixed_args()

    cases = sorted(model.parent for model in args.dir.resolve().glob("*/model.onnx"))
    if not cases:
        parser.error(f"no cases in {args.dir}")
    chosen: set[Path] = set()
    for name in args.names or ["*"]:
        matches = {case for case in cases if fnmatch.fnmatchcase(case.name, name)}
        if not matches:
            parser.error(f"no case matches {name!r}")
        chosen |= matches

    failed = run_cases(sorted(chosen), args.engine, args.timeout, verbose=args.verbose)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
