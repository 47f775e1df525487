"""Where each model ran, how often and for how long, over a process and all its workers.

Pools kill their workers, which thus never get to hand anything in. So each process keeps each
row's numbers in a mapped file, and the first process reads the folder as it exits.
"""

from __future__ import annotations

import json
import mmap
import os
import shutil
import struct
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from wgonnx import text

_NUMBERS = struct.Struct("qd")
"""Runs and seconds. The row's text follows them."""


class Row(NamedTuple):
    model: str
    place: str
    reason: str


_tallies: dict[tuple[str, Row], mmap.mmap | None] = {}
_lock = threading.Lock()


def new_folder() -> str:
    return tempfile.mkdtemp(prefix="wgonnx-accel-")


def count(folder: str, row: Row, runs: int, seconds: float) -> None:
    with _lock:
        if (folder, row) not in _tallies:
            _tallies[folder, row] = _new_tally(folder, row)
        if (tally := _tallies[folder, row]) is not None:
            old_runs, old_seconds = _NUMBERS.unpack_from(tally)
            _NUMBERS.pack_into(tally, 0, old_runs + runs, old_seconds + seconds)


def _new_tally(folder: str, row: Row) -> mmap.mmap | None:
    try:
        descriptor, _ = tempfile.mkstemp(dir=folder)
    except FileNotFoundError:  # This worker has outlived the report, or is on another machine.
        return None
    with os.fdopen(descriptor, "r+b", buffering=0) as file:
        file.write(_NUMBERS.pack(0, 0) + json.dumps(row).encode())
        return mmap.mmap(descriptor, 0)


def print_report(folder: str, process: int) -> None:
    if process == os.getpid():  # A forked child inherits this call.
        print(_table(_totals(folder)), file=sys.stderr)
        _tallies.clear()
        shutil.rmtree(folder, ignore_errors=True)


def _totals(folder: str) -> dict[Row, tuple[int, float]]:
    totals: dict[Row, tuple[int, float]] = {}
    for data in filter(None, map(Path.read_bytes, Path(folder).iterdir())):
        row, (runs, seconds) = Row(*json.loads(data[_NUMBERS.size :])), _NUMBERS.unpack_from(data)
        old_runs, old_seconds = totals.get(row, (0, 0))
        totals[row] = old_runs + runs, old_seconds + seconds
    ran = {row.model for row, (runs, _) in totals.items() if runs}
    return {row: totals[row] for row in sorted(totals) if totals[row][0] or row.model not in ran}


def _table(totals: dict[Row, tuple[int, float]]) -> str:
    if not totals:
        return "wgonnx.accel: no model was opened"
    rows = [
        (row.model, row.place, runs, f"{seconds:.3f}", " ".join(row.reason.split()))
        for row, (runs, seconds) in totals.items()
    ]
    headers = ("Model", "Ran on", "Runs", "Seconds", "Because" * any(row[-1] for row in rows))
    return f"wgonnx.accel:\n{text.table(headers, rows, right='Runs,Seconds')}"


def _start_afresh() -> None:
    global _lock  # noqa: PLW0603 (another thread may have held it at the fork)
    _lock = threading.Lock()
    _tallies.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
