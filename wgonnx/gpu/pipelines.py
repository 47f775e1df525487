"""Compiles shaders for a device and keeps the pipelines, with the layouts of their bindings."""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from wgonnx import stops
from wgonnx.errors import UnsupportedError, bug
from wgonnx.gpu import shortcuts
from wgonnx.wgsl.workgroup import workgroup_bytes

COMPUTE_STAGE = 4
CACHED_PIPELINES = 512
MAX_THREADS = 8


@dataclass(frozen=True)
class Layout:
    """What a shader binds: its sizes, its buffers, and the numbers of its step and slice."""

    has_sizes: bool
    writable: tuple[bool, ...]
    has_steps: bool
    in_range: bool = False
    """Whether the shader keeps within them by itself."""


class Pipelines:
    """`get(name, source, layout)` gives a pipeline, which is compiled the first time."""

    def __init__(
        self, device: Any, description: str, limits: Mapping[str, int], counts: Counter[str]
    ) -> None:
        self._limits = limits
        self._device, self._description, self._counts = device, description, counts
        self.checks_all = os.environ.get("WGONNX_CHECKED") == "1"
        """Whether wgpu checks the indices even of shaders that keep in range by themselves."""
        # OpenGL has one context, in which threads would only take turns.
        self._threads = 0 if "OpenGL" in description else min(os.cpu_count() or 1, MAX_THREADS)
        self._lock = threading.Lock()
        self.get = lru_cache(CACHED_PIPELINES)(self._create)
        self._layouts = cache(self._create_layouts)
        self._step_layout = device.create_bind_group_layout(
            entries=[_entry(number, "uniform", has_dynamic_offset=True) for number in (0, 1)]
        )

    @contextmanager
    def compiling(self, shaders: Iterable[tuple[str, str, Layout]]) -> Iterator[None]:
        """Other threads `get` these meanwhile. It ends once they have. Errors wait for `get`."""
        distinct = list(dict.fromkeys(shaders))[:CACHED_PIPELINES]
        if len(distinct) < 2 or not self._threads:
            yield
            return
        pool = ThreadPoolExecutor(self._threads, "wgonnx pipelines")
        try:
            pending = [pool.submit(self.get, *shader) for shader in distinct]
            yield
            while wait(pending, stops.WAKE_SECONDS).not_done:
                stops.check()
        finally:
            pool.shutdown(cancel_futures=True)

    def bind_group(self, layout: Layout, ranges: Sequence[Sequence[Any]]) -> Any:
        """Each range is a wgpu buffer, an offset and a size."""
        return self._bind(self._layouts(layout)[0], ranges)

    def bind_steps(self, table: Any) -> Any:
        return self._bind(self._step_layout, [(table, 0, 16)] * 2)

    def _bind(self, layout: Any, ranges: Sequence[Sequence[Any]]) -> Any:
        assert all(size for _, _, size in ranges), "an empty binding would end the process"
        entries = [
            {"binding": number, "resource": {"buffer": buffer, "offset": start, "size": size}}
            for number, (buffer, start, size) in enumerate(ranges)
        ]
        return self._device.create_bind_group(layout=layout, entries=entries)

    def _create_layouts(self, layout: Layout) -> tuple[Any, Any]:
        types = ["uniform"] * layout.has_sizes
        types += ["storage" if writes else "read-only-storage" for writes in layout.writable]
        entries = [_entry(*pair) for pair in enumerate(types)]
        group = self._device.create_bind_group_layout(entries=entries)
        groups = [group, self._step_layout] if layout.has_steps else [group]
        return group, self._device.create_pipeline_layout(bind_group_layouts=groups)

    def _create(self, name: str, source: str, layout: Layout) -> Any:
        stops.check()
        limit = self._limits["max-compute-workgroup-storage-size"]
        if (needed := workgroup_bytes(source)) > limit:
            raise UnsupportedError(
                f"the {name} kernel needs {needed:,} bytes of workgroup memory, "
                f"and {self._description} has {limit:,}"
            )
        if folder := os.environ.get("WGONNX_DUMP_SHADERS"):
            digest = hashlib.sha256(source.encode()).hexdigest()[:12]
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{name}-{digest}.wgsl").write_text(source, encoding="utf-8")
        with self._lock:
            self._counts["pipelines"] += 1
            _, pipeline_layout = self._layouts(layout)
        return self._device.create_compute_pipeline(
            label=name,
            layout=pipeline_layout,
            compute={"module": self._module(name, source, layout), "entry_point": "main"},
        )

    def _module(self, name: str, source: str, layout: Layout) -> Any:
        import wgpu

        unchecked = layout.in_range and not self.checks_all
        create = shortcuts.unchecked_modules() if unchecked else shortcuts.checked_module
        try:
            return create(self._device, name, source)
        except wgpu.GPUValidationError as error:
            if re.search(r"Shader .* (parsing|validation) error|Shader validation", str(error)):
                raise bug(f"the {name} shader is not valid WGSL: {error}") from error
            raise


def _entry(binding: int, kind: str, **options: bool) -> dict[str, Any]:
    return {"binding": binding, "visibility": COMPUTE_STAGE, "buffer": {"type": kind, **options}}
