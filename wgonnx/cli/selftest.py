"""`wgonnx selftest`: checks every kernel on this device, and prints a report for a bug tracker."""

from __future__ import annotations

import os
import platform
import time
from argparse import Namespace
from importlib import metadata
from typing import Any

from wgonnx._version import __version__
from wgonnx.cli.output import print_facts, print_json, print_table
from wgonnx.errors import InputError
from wgonnx.gpu.device import default_device
from wgonnx.progress import progress
from wgonnx.selftest.families import FAMILIES
from wgonnx.selftest.runner import Outcome, outcomes_of
from wgonnx.text import plain_lines

_HEADERS = ("Family", "Runs", "Failed", "Largest error", "Seconds")
_SETTINGS = (
    "WGONNX_BASELINE",
    "WGONNX_KERNELS",
    "WGPU_ADAPTER_NAME",
    "WGPU_BACKEND",
    "WGPU_POWER_PREFERENCE",
)
"""The variables that bear on results. Those that hold paths stay out of a public report."""


def run(args: Namespace) -> int:
    if unknown := [name for name in args.families if name not in FAMILIES]:
        raise InputError(f"there is no family {unknown[0]!r}. There are: {', '.join(FAMILIES)}")
    facts = _facts()
    if not args.json:
        print_facts(facts)
        print(end="", flush=True)  # If the driver ends the process, this much has been said.
    families = _checked(args.families or list(FAMILIES))
    failures = [failure for family in families for failure in family["failures"]]
    if args.json:
        system = {name.lower(): value for name, value in facts.items()}
        print_json({**system, "families": families, "passed": not failures})
    else:
        _print(families, failures)
    return 1 if failures else 0


def _facts() -> dict[str, str]:
    device = default_device()
    libraries = [f"{name} {metadata.version(name)}" for name in ("wgpu", "onnx", "numpy")]
    return {
        "Version": f"wgonnx {__version__}, with {', '.join(libraries)}",
        "System": f"{platform.platform()}, Python {platform.python_version()}",
        "Adapter": device.description,
        "Driver": device.info["description"],
        "Features": ", ".join(sorted(device.features)) or "none",
        "Settings": " ".join(f"{key}={os.environ[key]}" for key in _SETTINGS if key in os.environ),
    }


def _checked(names: list[str]) -> list[dict[str, Any]]:
    families = []
    cases = {name: list(FAMILIES[name]()) for name in names}
    with progress("Checking kernels", sum(map(len, cases.values()))) as advance:
        for name, members in cases.items():
            start, outcomes = time.perf_counter(), list[Outcome]()
            for case in members:
                outcomes += outcomes_of(case)
                advance(1)
            families.append(_summary(name, outcomes, time.perf_counter() - start))
    return families


def _summary(name: str, outcomes: list[Outcome], seconds: float) -> dict[str, Any]:
    return {
        "name": name,
        "runs": len(outcomes),
        "largest_error": max(outcome.error for outcome in outcomes),
        "seconds": seconds,
        "templates": sorted({template for outcome in outcomes for template in outcome.templates}),
        "failures": [
            {"case": outcome.case, "variants": outcome.variants, "fault": outcome.fault}
            for outcome in outcomes
            if outcome.fault
        ],
    }


def _print(families: list[dict[str, Any]], failures: list[dict[str, Any]]) -> None:
    rows = [
        (
            f["name"],
            f["runs"],
            len(f["failures"]),
            f"{f['largest_error']:.0e}",
            f"{f['seconds']:.1f}",
        )
        for f in families
    ]
    print_table(_HEADERS, rows, right=",".join(_HEADERS[1:]))
    for failure in failures:
        variants = "".join(f"\n  {kernel}: {name}" for kernel, name in failure["variants"].items())
        print(plain_lines(f"FAILED {failure['case']}{variants}\n  {failure['fault']}\n"))
    runs = sum(family["runs"] for family in families)
    if failures:
        print(f"{len(failures)} of {runs} runs failed. Please report this, with all of the above.")
    else:
        print(f"All {runs} runs passed.")
