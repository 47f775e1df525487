"""`wgonnx selftest`: checks every kernel on this device, and prints a report for a bug tracker."""

from __future__ import annotations

import os
import platform
import time
from argparse import Namespace
from importlib import metadata
from typing import Any

from wgonnx._version import __version__
from wgonnx.cli.output import print_facts, print_json
from wgonnx.errors import InputError
from wgonnx.gpu.device import default_device
from wgonnx.progress import progress
from wgonnx.selftest.families import FAMILIES
from wgonnx.selftest.runner import Outcome, outcomes_of
from wgonnx.text import plain_lines

_ROW = "{:12}  {:>4}  {:>6}  {:>13}  {:>7}"
_SETTINGS = (
    "WGONNX_BASELINE",
    "WGONNX_KERNELS",
    "WGONNX_CHECKED",
    "WGONNX_POISON",
    "WGPU_ADAPTER_NAME",
    "WGPU_BACKEND",
    "WGPU_POWER_PREFERENCE",
)
"""The variables that bear on results. Those that hold paths stay out of a public report."""


def run(args: Namespace) -> int:
    if unknown := [name for name in args.families if name not in FAMILIES]:
        raise InputError(f"there is no family {unknown[0]!r}. There are: {', '.join(FAMILIES)}")
    facts = system_facts()
    if not args.json:
        print_facts(facts)
        print(_ROW.format("Family", "Runs", "Failed", "Largest error", "Seconds"), flush=True)
    families = []
    for name in args.families or FAMILIES:
        families.append(checked(name))
        if not args.json:
            # Row by row, so that a driver which hangs or ends the process shows where it did.
            print(_row(families[-1]), flush=True)
    failures = [failure for family in families for failure in family["failures"]]
    if args.json:
        system = {name.lower(): value for name, value in facts.items()}
        print_json({**system, "families": families, "passed": not failures})
    else:
        _print_summary(failures, sum(family["runs"] for family in families))
    return 1 if failures else 0


def system_facts() -> dict[str, str]:
    device = default_device()
    libraries = [f"{name} {metadata.version(name)}" for name in ("wgpu", "onnx", "numpy")]
    return {
        "Version": f"wgonnx {__version__}, with {', '.join(libraries)}",
        "System": f"{platform.platform()}, Python {platform.python_version()}",
        "Adapter": device.description,
        "Driver": device.info["description"] or "not reported",
        "Features": ", ".join(sorted(device.features)) or "none",
        "Settings": " ".join(f"{key}={os.environ[key]}" for key in _SETTINGS if key in os.environ),
    }


def checked(name: str) -> dict[str, Any]:
    start, cases = time.perf_counter(), list(FAMILIES[name]())
    outcomes: list[Outcome] = []
    with progress(name, len(cases)) as advance:
        for case in cases:
            outcomes += outcomes_of(case)
            advance(1)
    return {
        "name": name,
        "runs": len(outcomes),
        "largest_error": max(outcome.error for outcome in outcomes),
        "seconds": time.perf_counter() - start,
        "templates": sorted({template for outcome in outcomes for template in outcome.templates}),
        "failures": [
            {"case": outcome.case, "variants": outcome.variants, "fault": outcome.fault}
            for outcome in outcomes
            if outcome.fault
        ],
    }


def _row(family: dict[str, Any]) -> str:
    error, seconds = f"{family['largest_error']:.0e}", f"{family['seconds']:.1f}"
    return _ROW.format(family["name"], family["runs"], len(family["failures"]), error, seconds)


def _print_summary(failures: list[dict[str, Any]], runs: int) -> None:
    print()
    for failure in failures:
        variants = "".join(f"\n  {kernel}: {name}" for kernel, name in failure["variants"].items())
        print(plain_lines(f"FAILED {failure['case']}{variants}\n  {failure['fault']}\n"))
    if failures:
        print(f"{len(failures)} of {runs} runs failed. Please report this, with all of the above.")
    else:
        print(f"All {runs} runs passed.")
