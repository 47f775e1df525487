"""A wgpu device, with the caches that all its sessions share."""

from __future__ import annotations

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from wgonnx.errors import DeviceError, InputError
from wgonnx.gpu import adapters

# WebGPU's buffer usage flags, named here so that importing this module does not import wgpu.
MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE, COMPUTE_STAGE = 1, 4, 8, 64, 128, 4

UNIFORM_ALIGNMENT = 256
CACHED_PIPELINES = 2048
OPTIONAL_FEATURES = ("shader-f16", "shader-int64", "subgroup", "timestamp-query")
BASELINE_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
}


@dataclass(eq=False)
class Buffer:
    """Device memory. It is freed by dropping it: `destroy()` would abort pending work."""

    raw: Any
    size: int
    shared: bool = False
    """Whether the user holds it too, and so may have mapped or destroyed it."""


@dataclass(frozen=True)
class Layout:
    """What a shader binds: its sizes, its buffers and its step number, in that order."""

    has_sizes: bool
    writable: tuple[bool, ...]
    has_steps: bool


_wrappers: WeakValueDictionary[int, Device] = WeakValueDictionary()
"""By the id of the wgpu device, which its wrapper keeps alive."""


class Device:
    def __init__(self, raw: Any) -> None:
        self.raw = raw
        _wrappers[id(raw)] = self
        self._buffers: WeakSet[Buffer] = WeakSet()
        self.info = dict(raw.adapter.info)
        self.description = adapters.describe(self.info)
        self.limits: dict[str, int] = dict(raw.limits)
        self.features = frozenset(raw.features)
        self.counts: Counter[str] = Counter()
        """How many pipelines, bind groups, buffers, dispatches, submits and readbacks so far."""
        self.pipeline = lru_cache(CACHED_PIPELINES)(self._create_pipeline)
        self._bindings = lru_cache(None)(self._create_bindings)
        self._steps: tuple[int, Any] = (0, None)
        self._step_layout = raw.create_bind_group_layout(
            entries=[_entry(0, "uniform", has_dynamic_offset=True)]
        )

    @property
    def live_bytes(self) -> int:
        """The size of all the buffers that we have made and still hold."""
        return sum(buffer.size for buffer in self._buffers)

    def buffer(self, size: int, usage: int = STORAGE | COPY_SRC | COPY_DST) -> Buffer:
        size = max(16, -(-size // 16) * 16)  # An array of vec4 needs whole elements.
        self.counts["buffers"] += 1
        buffer = Buffer(self.raw.create_buffer(size=size, usage=usage), size)
        self._buffers.add(buffer)
        return buffer

    def require_usable(self, buffer: Buffer) -> None:
        """Submitting work on a mapped or destroyed buffer would end the process."""
        import wgpu

        if buffer.raw.map_state != "unmapped":
            raise InputError("an Array's buffer is mapped: unmap it first")
        layout, _ = self._bindings(Layout(has_sizes=False, writable=(False,), has_steps=False))
        try:
            self._group(layout, [(buffer, 0, 4)])
        except wgpu.GPUError as error:
            raise InputError("an Array's buffer has been destroyed") from error

    def bind_group(
        self, layout: Layout, sizes: tuple[Buffer, int, int] | None, buffers: Sequence[Buffer]
    ) -> Any:
        """`sizes` is a uniform buffer, with the offset and the length of this shader's part."""
        limit = self.limits["max-storage-buffer-binding-size"] // 16 * 16
        ranges = [*filter(None, [sizes]), *((b, 0, min(b.size, limit)) for b in buffers)]
        self.counts["bind groups"] += 1
        return self._group(self._bindings(layout)[0], ranges)

    def step_numbers(self, count: int) -> Any:
        """A bind group in which the offset `UNIFORM_ALIGNMENT * n` holds n, for n below `count`."""
        known, group = self._steps
        if count > known:
            known = max(256, 1 << (count - 1).bit_length())
            table = np.zeros((known, UNIFORM_ALIGNMENT // 4), np.uint32)
            table[:, 0] = np.arange(known)
            buffer = self.buffer(table.nbytes, UNIFORM | COPY_DST)
            self.raw.queue.write_buffer(buffer.raw, 0, table)
            group = self._group(self._step_layout, [(buffer, 0, 16)])
            self._steps = known, group
        return group

    def _group(self, layout: Any, ranges: Sequence[tuple[Buffer, int, int]]) -> Any:
        entries = [
            {"binding": number, "resource": {"buffer": buffer.raw, "offset": start, "size": size}}
            for number, (buffer, start, size) in enumerate(ranges)
        ]
        return self.raw.create_bind_group(layout=layout, entries=entries)

    def _create_bindings(self, layout: Layout) -> tuple[Any, Any]:
        types = ["uniform"] * layout.has_sizes
        types += ["storage" if writes else "read-only-storage" for writes in layout.writable]
        group = self.raw.create_bind_group_layout(entries=[_entry(*e) for e in enumerate(types)])
        groups = [group, self._step_layout] if layout.has_steps else [group]
        return group, self.raw.create_pipeline_layout(bind_group_layouts=groups)

    def _create_pipeline(self, name: str, source: str, layout: Layout) -> Any:
        if folder := os.environ.get("WGONNX_DUMP_SHADERS"):
            digest = hashlib.sha256(source.encode()).hexdigest()[:12]
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{name}-{digest}.wgsl").write_text(source, encoding="utf-8")
        self.counts["pipelines"] += 1
        module = self.raw.create_shader_module(label=name, code=source)
        return self.raw.create_compute_pipeline(
            label=name,
            layout=self._bindings(layout)[1],
            compute={"module": module, "entry_point": "main"},
        )

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turn wgpu's errors into ours."""
        import wgpu

        try:
            yield
        except (wgpu.GPUError, wgpu.GPUPipelineError) as error:
            raise DeviceError(f"{self.description} failed: {error}") from error


def _entry(binding: int, kind: str, **options: bool) -> dict[str, Any]:
    return {"binding": binding, "visibility": COMPUTE_STAGE, "buffer": {"type": kind, **options}}


def open_device(*, baseline: bool = False) -> Device:
    """A new device on the best adapter. `baseline` asks for no more than WebGPU guarantees."""
    adapter = adapters.choose_adapter()
    features = [name for name in OPTIONAL_FEATURES if name in adapter.features]
    return Device(
        adapter.request_device_sync(
            required_features=[] if baseline else features,
            required_limits=BASELINE_LIMITS if baseline else {},
        )
    )


_shared: list[Device] = []
_opening = threading.Lock()


def default_device() -> Device:
    """The device that sessions share unless they are given one. It opens on first use."""
    with _opening:
        if not _shared:
            _shared.append(open_device(baseline=os.environ.get("WGONNX_BASELINE") == "1"))
        return _shared[0]


def device_for(given: Any) -> Device:
    """The one wrapper of the wgpu device that a user has given, or else the default device."""
    if given is None or isinstance(given, Device):
        return given or default_device()
    import wgpu

    if not isinstance(given, wgpu.GPUDevice):
        raise InputError(f"device must be a wgpu.GPUDevice, not {given!r}")
    with _opening:
        return _wrappers.get(id(given)) or Device(given)
