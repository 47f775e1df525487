"""ONNX Runtime's options and its functions about itself, for the scripts that set or ask them.

Most tune threads, arenas and logs that wgonnx does not have, so they are kept and change nothing.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wgonnx._version import __version__
from wgonnx.capi.families import of_both
from wgonnx.errors import InputError

if TYPE_CHECKING:
    from wgonnx.ort_values import OrtValue

PROVIDER = "WebGpuExecutionProvider"

DATA_FOLDER = "session.model_external_initializers_file_folder_path"
"""The config entry that says where the external data of a model's bytes lies."""

UNHEEDED_ENTRIES = (
    "ep.context_enable",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "optimization.enable_gelu_approximation",
    "session.collect_node_memory_stats_to_file",
    "session.debug_layout_transformation",
    "session.qdq_matmulnbits_accuracy_level",
    "session.set_denormal_as_zero",
    "session.x64quantprecision",
)
"""Config entries that change a result or write a file in ONNX Runtime, and not here."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class Overrides:
    """What the methods of SessionOptions have changed in the model."""

    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, OrtValue] = field(default_factory=dict)
    external: set[str] = field(default_factory=set)
    """Those initializers that stand for external data."""
    files: dict[str, bytes] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)

    def copy(self) -> Overrides:
        return Overrides(*(part.copy() for part in vars(self).values()))


@dataclass
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            fault = InputError(f"there is no config entry {key!r}")
            raise of_both(fault, RuntimeError, KeyError)
        return self._entries[key]


@dataclass
class SessionOptions(_Options):
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    @cached_property
    def _overrides(self) -> Overrides:
        return Overrides()

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._overrides.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, name: str, size: int) -> None:
        self._overrides.sizes_by_denotation[name.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use this value in place of the model's weight of that name, if it has one."""
        self._overrides.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._overrides.initializers.update(zip(names, values, strict=True))
        self._overrides.external.update(names)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._overrides.files[name] = bytes(buffer)[:length]

    def register_custom_ops_library(self, path: str) -> None:
        self._overrides.libraries.append(path)

    def add_provider(self, name: str, options: object) -> None:
        """There is only one provider."""

    def has_providers(self) -> bool:
        return False


@dataclass
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)


def copy_of(options: Any) -> SessionOptions:
    """The options as they are now, from ours or from those of the real ONNX Runtime."""
    if not hasattr(options, "get_session_config_entry"):
        fault = InputError(f"sess_options must be SessionOptions, not {options!r}")
        raise of_both(fault, "InvalidArgument", TypeError)
    copy = SessionOptions()
    for name in (each.name for each in fields(copy) if hasattr(options, each.name)):
        value, kind = getattr(options, name), type(getattr(copy, name))
        setattr(copy, name, kind(int(value) if issubclass(kind, IntEnum) else value))
    for key in (DATA_FOLDER, *UNHEEDED_ENTRIES):  # The real ones cannot be listed.
        with suppress(RuntimeError):
            copy._entries[key] = options.get_session_config_entry(key)
    if isinstance(options, SessionOptions):
        copy._overrides = options._overrides.copy()
    return copy


def warn_of_unheeded(options: SessionOptions) -> None:
    if path := options.optimized_model_filepath:
        _warn(f"wgonnx writes no optimised model to {path!r}: `wgonnx prepare` can write one")
    for path in options._overrides.libraries:
        _warn(f"wgonnx does not load the operators in {path!r}: write them with wgonnx.extend")
    for key in UNHEEDED_ENTRIES:
        if options._entries.get(key, "0") != "0":
            _warn(f"the config entry {key!r} has no effect on wgonnx")


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "GPU"


def get_version_string() -> str:
    return __version__


def _accept(*arguments: object, **keywords: object) -> None:
    """There are no logs to quieten, no telemetry to turn off and no libraries to load."""


set_default_logger_severity = set_default_logger_verbosity = _accept
disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
