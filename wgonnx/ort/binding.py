"""ONNX Runtime's `IOBinding`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.array import Array
from wgonnx.ort_values import ElementType, OrtValue, described, is_host, misuse, no_gpu_pointers
from wgonnx.tensor.sequences import map_leaves

if TYPE_CHECKING:
    from wgonnx.ort.session import InferenceSession


class IOBinding:
    """The feeds and the wanted outputs of `InferenceSession.run_with_iobinding`.

    What is bound is read at each run, so a change to it in place counts.
    """

    _Value = OrtValue

    def __init__(self, session: InferenceSession) -> None:
        self._feeds: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | str] = {}
        """For each output, the value to write to, or the device on which to make one."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._feeds[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        if not is_host(device_type):
            raise no_gpu_pointers()
        self._feeds[name] = self._Value._at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        value = ortvalue if isinstance(ortvalue, OrtValue) else self._Value.from_dlpack(ortvalue)
        self._targets[name] = self._results[name] = value

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._targets[name], self._results[name] = device_type, self._Value(None)
        elif not is_host(device_type):
            raise no_gpu_pointers()
        elif element_type is None or shape is None:
            raise misuse(f"the pointer for {name!r} needs an element_type and a shape", ValueError)
        else:
            self.bind_ortvalue_output(name, self._Value._at(buffer_ptr, element_type, shape))

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Reading a value waits for it, and the device runs its work in order."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [map_leaves(_copied, value._data) for value in self._results.values()]

    def _run(self, run: Callable[[list[str], dict[str, Any], list[str]], list[Any]]) -> None:
        if not self._targets:
            raise misuse("no output is bound: call bind_output() first")
        kept = [name for name, target in self._targets.items() if _is_on_gpu(target)]
        results = dict(zip(self._targets, run([*self._targets], self._feeds, kept), strict=True))
        for name, target in self._targets.items():  # Nothing is written unless all of it fits.
            if isinstance(target, OrtValue):
                _require_fit(name, self._Value(results[name])._tensor, target._tensor)
        for name, target in self._targets.items():
            value = self._Value(results[name])
            if isinstance(target, OrtValue):
                target.update_inplace(value)
            else:
                self._results[name] = value


def _is_on_gpu(target: OrtValue | str) -> bool:
    return not is_host(target if isinstance(target, str) else target.device_name())


def _require_fit(name: str, result: NDArray[Any] | Array, target: NDArray[Any] | Array) -> None:
    if (result.dtype, result.shape) != (target.dtype, target.shape):
        raise misuse(f"{name!r} is {described(result)}, but was bound to {described(target)}")


def _copied(leaf: Any) -> Any:
    return np.array(leaf) if isinstance(leaf, np.ndarray | Array) else leaf
