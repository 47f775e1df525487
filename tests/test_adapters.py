"""The choice of adapter, among fake ones and on a computer with no driver."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from wgonnx.errors import DeviceError
from wgonnx.gpu import adapters


def fake(device, backend, kind):
    return SimpleNamespace(info={"device": device, "backend_type": backend, "adapter_type": kind})


DISCRETE = fake("GeForce RTX 3060", "Vulkan", "DiscreteGPU")
DISCRETE_DX12 = fake("GeForce RTX 3060", "D3D12", "DiscreteGPU")
INTEGRATED = fake("Intel Iris Xe", "Vulkan", "IntegratedGPU")
VIRTUAL = fake("Virtio-GPU Venus", "Vulkan", "Unknown")
LAVAPIPE = fake("llvmpipe", "Vulkan", "CPU")
WARP = fake("Microsoft Basic Render Driver", "D3D12", "IntegratedGPU")
OPENGL = fake("GeForce RTX 3060/PCIe", "OpenGL", "Unknown")
BEST_FIRST = [DISCRETE, DISCRETE_DX12, INTEGRATED, VIRTUAL, WARP, LAVAPIPE, OPENGL]


@pytest.fixture
def computer(monkeypatch):
    """Pretend to have some adapters, with some WGPU_ variables set."""

    def pretend(found, **settings):
        monkeypatch.setattr(adapters, "_enumerate", lambda: found)
        for name in ("ADAPTER_NAME", "BACKEND", "POWER_PREFERENCE"):
            monkeypatch.setenv(f"WGPU_{name}", settings.get(name, ""))
        monkeypatch.setenv("WGONNX_ADAPTER_INDEX", settings.get("INDEX", ""))

    return pretend


def test_order(computer):
    computer(BEST_FIRST[::-1])
    assert adapters.list_adapters() == BEST_FIRST


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, DISCRETE),
        ({"POWER_PREFERENCE": "high"}, DISCRETE),
        ({"POWER_PREFERENCE": "LOW"}, INTEGRATED),
        ({"POWER_PREFERENCE": "low-power", "BACKEND": "dx12"}, DISCRETE_DX12),
        ({"ADAPTER_NAME": "iris"}, INTEGRATED),
        ({"ADAPTER_NAME": " LLVMpipe "}, LAVAPIPE),
        ({"ADAPTER_NAME": "GeForce RTX 3060 (D3D12, discrete GPU)"}, DISCRETE_DX12),
        ({"ADAPTER_NAME": "geforce", "BACKEND": "gl"}, OPENGL),
        ({"BACKEND": "gl, DX12"}, DISCRETE_DX12),
        ({"INDEX": "0"}, DISCRETE),
        ({"INDEX": "1", "BACKEND": "vulkan"}, INTEGRATED),
    ],
)
def test_choice(computer, settings, expected):
    computer(BEST_FIRST[::-1], **settings)
    assert adapters.choose_adapter() is expected


@pytest.mark.parametrize("index", range(3))
def test_an_index_tells_identical_gpus_apart(computer, index):
    cards = [fake("GeForce RTX 3060", "Vulkan", "DiscreteGPU") for _ in range(3)]
    computer([LAVAPIPE, *cards], INDEX=str(index))
    assert adapters.choose_adapter() is cards[index]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ADAPTER_NAME": "radeon"}, ["WGPU_ADAPTER_NAME='radeon'", "Iris Xe (Vulkan, integrated"]),
        ({"BACKEND": "metal"}, ["WGPU_BACKEND='metal'", "llvmpipe (Vulkan, software)"]),
        ({"ADAPTER_NAME": "iris", "BACKEND": "dx12"}, ["'iris' and WGPU_BACKEND='dx12'"]),
        ({"ADAPTER_NAME": "iris", "INDEX": "1"}, ["'iris' and WGONNX_ADAPTER_INDEX='1'"]),
        ({"INDEX": "-1"}, ["WGONNX_ADAPTER_INDEX is '-1'"]),
        ({"BACKEND": "cuda"}, ["WGPU_BACKEND is 'cuda'", "vulkan", "dx12"]),
        ({"POWER_PREFERENCE": "max"}, ["WGPU_POWER_PREFERENCE is 'max'", "high", "low"]),
    ],
)
def test_refusal(computer, settings, words):
    computer(BEST_FIRST, **settings)
    with pytest.raises(DeviceError) as caught:
        adapters.choose_adapter()
    assert [word for word in words if word not in str(caught.value)] == []


@pytest.mark.parametrize(("adapter", "count"), [(DISCRETE, 0), (LAVAPIPE, 1), (WARP, 1)])
def test_software_warns_once(computer, adapter, count):
    computer([adapter])
    adapters._warn_of_software.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        adapters.choose_adapter()
        adapters.choose_adapter()
    assert len(caught) == count


def opening(*broken):
    def open_one(adapter):
        if any(adapter is each for each in broken):
            raise DeviceError("the driver refuses")
        return adapter

    return open_one


@pytest.mark.parametrize(
    ("found", "broken", "expected"),
    [
        (BEST_FIRST, [DISCRETE], DISCRETE_DX12),
        (BEST_FIRST, [DISCRETE, DISCRETE_DX12], INTEGRATED),
        ([DISCRETE, LAVAPIPE, OPENGL], [DISCRETE], OPENGL),
        ([WARP, LAVAPIPE], [WARP], LAVAPIPE),
    ],
)
def test_the_next_adapter_is_opened_with_a_warning(computer, found, broken, expected):
    computer(found)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert adapters.open_best(opening(*broken)) is expected
    message = str(caught[-1].message)
    assert message.startswith(f"wgonnx is using {adapters.describe(expected.info)}")
    for adapter in broken:
        assert f"cannot open {adapters.describe(adapter.info)}: the driver refuses" in message


def test_a_broken_gpu_gives_way_to_software_only_on_request(computer):
    computer([DISCRETE, WARP, LAVAPIPE])
    with pytest.raises(DeviceError, match="cannot open GeForce") as caught:
        adapters.open_best(opening(DISCRETE))
    name = re.search("WGPU_ADAPTER_NAME to '(.*)'", str(caught.value))[1]
    computer([DISCRETE, WARP, LAVAPIPE], ADAPTER_NAME=name)
    assert adapters.open_best(opening(DISCRETE)) is WARP


@pytest.mark.parametrize("settings", [{"INDEX": "0"}, {"ADAPTER_NAME": "3060 (Vulkan"}])
def test_an_adapter_that_was_asked_for_gives_way_to_none(computer, settings):
    computer(BEST_FIRST, **settings)
    with pytest.raises(DeviceError, match="cannot open GeForce"):
        adapters.open_best(opening(DISCRETE))


def test_a_back_end_with_no_adapter(computer):
    computer([], BACKEND="metal")
    with pytest.raises(DeviceError, match="WGPU_BACKEND='metal'. Other back ends were not started"):
        adapters.choose_adapter()


def test_this_computer_has_an_adapter():
    info = adapters.choose_adapter().info
    assert info["device"] in adapters.describe(info)


def python(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", f"from wgonnx.gpu import adapters\n{code}"],
        env=os.environ | variables,
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
        check=False,
    )


def test_wgpu_is_imported_lazily():
    assert python("import sys; print('wgpu' in sys.modules)").stdout == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets us hide its drivers")
def test_no_driver(tmp_path):
    lists = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES")
    nowhere = dict.fromkeys(lists, str(tmp_path / "missing.json"))
    message = python("adapters.choose_adapter()", WGPU_BACKEND="", **nowhere).stderr
    assert "DeviceError: Found no GPU adapter" in message
    assert "apt install mesa-vulkan-drivers" in message
