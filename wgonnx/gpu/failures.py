"""Turns wgpu's errors, and a lack of memory, into a DeviceError that says what to do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgonnx import stops
from wgonnx.errors import DeviceError
from wgonnx.gpu.queue import StuckError

if TYPE_CHECKING:
    from wgonnx.gpu.device import Device


class DeviceUse(stops.Stoppable):
    """What `Device.in_use` returns."""

    def __init__(self, device: Device, timeout: float | None) -> None:
        super().__init__(timeout)
        self._device = device

    def __enter__(self) -> None:
        self._device.require_alive()
        super().__enter__()
        self._device.users.add(self)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._device.users.discard(self)
        super().__exit__(kind)
        if isinstance(error := details[0], Exception):
            _translate(error, self._device)


def is_device_failure(error: BaseException) -> bool:
    """Whether an error is that of a device or of the host's memory, and not of a model."""
    import wgpu

    return isinstance(error, DeviceError | MemoryError | StuckError | wgpu.GPUError)


def _translate(error: Exception, device: Device) -> None:
    import wgpu

    if isinstance(error, StuckError):
        device.loss = str(error)
        device.abandon()
    from_wgpu = isinstance(error, wgpu.GPUError | wgpu.GPUPipelineError)
    # A wait that fails raises a plain RuntimeError.
    if from_wgpu or isinstance(error, RuntimeError):
        device.require_alive(probe=True)
    # wgpu reports a lack of memory as a validation error.
    if isinstance(error, MemoryError) or (from_wgpu and "enough memory" in str(error)):
        raise DeviceError(
            f"out of memory {f'on {device.description}' if from_wgpu else 'on the host'}, with "
            f"{device.live_bytes / 2**20:,.0f} MiB of buffers in use.\n"
            "  Try smaller inputs, and close the sessions and drop the Arrays you do not need."
        ) from error
    if from_wgpu:
        raise DeviceError(f"{device.description} failed: {error}") from error
