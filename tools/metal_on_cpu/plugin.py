"""`pytest -p metal_on_cpu.plugin --metal MODE` makes the stand-in the device of all sessions."""

from __future__ import annotations

import pytest
import wgpu

from metal_on_cpu import translate
from metal_on_cpu.device import Buffer, Device
from wgonnx.gpu import device, shortcuts


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--metal", choices=list(translate.MODES), default="fast")


def pytest_configure(config: pytest.Config) -> None:
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(device, "open_device", lambda **_: device.Device(Device(config.option.metal)))
    patch.setattr(shortcuts, "unchecked_modules", lambda: Device.create_unchecked_module)
    patch.setattr(wgpu, "GPUBuffer", Buffer)
    patch.setattr(wgpu, "GPUDevice", Device)
