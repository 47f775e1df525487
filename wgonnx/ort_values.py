"""ONNX Runtime's way of keeping values on the GPU. Any device but 'cpu' means our adapter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from wgonnx.array import Array
from wgonnx.errors import InputError, UnsupportedError


class OrtValue:
    """A NumPy array, or an `Array` on the GPU."""

    def __init__(self, data: Any) -> None:
        self._data = data

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls(numpy_obj if device_type == "cpu" else Array(numpy_obj))

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self._data)

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def data_type(self) -> str:
        element = helper.np_dtype_to_tensor_dtype(self._data.dtype)
        return f"tensor({TensorProto.DataType.Name(element).lower()})"

    def device_name(self) -> str:
        return "webgpu" if isinstance(self._data, Array) else "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | Array)


class IOBinding:
    """The feeds and the wanted outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._feeds: dict[str, Any] = {}
        self._devices: dict[str, str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._feeds[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is not None:
            raise UnsupportedError(f"cannot write {name!r} to a pointer: use get_outputs()")
        self._devices[name] = device_type

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._devices.clear()

    def synchronize_inputs(self) -> None:
        """Reading a value waits for it, and the device runs its work in order."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        return self._results

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy() for value in self._results]

    def _run(self, run: Callable[[list[str], dict[str, Any], list[str]], list[Any]]) -> None:
        if not self._devices:
            raise InputError("no output is bound: call bind_output() first")
        kept = [name for name, device in self._devices.items() if device != "cpu"]
        self._results = list(map(OrtValue, run(list(self._devices), self._feeds, kept)))
