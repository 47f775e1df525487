"""The file that `enable_profiling` asks for: a Chrome trace, laid out like ONNX Runtime's."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from wgonnx.ort_settings import PROVIDER
from wgonnx.profiling import KernelInfo, operators_of, timed
from wgonnx.session import Session


class Trace:
    """Has an event for each run, and one for each of its kernels."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._start = time.perf_counter()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def record(self, session: Session, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        results: dict[str, Any] = {}
        with session._lock:
            start = time.perf_counter()
            _, laps = timed(session._program, lambda: results.update(run()))
            self.add("model_run", start, time.perf_counter() - start)
        operators = operators_of(session._model.graph)
        for dispatch, began, seconds in laps:
            kernel = KernelInfo.of(dispatch, operators)
            op, node = kernel.nodes[0] if kernel.nodes else (kernel.name, kernel.name)
            facts = {**kernel.to_dict(), "op_name": op, "provider": PROVIDER}
            self.add(f"{node}_kernel_time", start + began - laps[0].start, seconds, facts)
        return results

    def add(
        self, name: str, start: float, seconds: float, kernel: dict[str, Any] | None = None
    ) -> None:
        event = {"cat": "Node" if kernel else "Session", "name": name, "ph": "X"}
        track = {"pid": os.getpid(), "tid": threading.get_native_id()}
        span = {"ts": round((start - self._start) * 1e6), "dur": round(seconds * 1e6)}
        self._events.append({**event, **track, **span, "args": kernel or {}})

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events), encoding="utf-8")
        return self._path
