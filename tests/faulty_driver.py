"""Runs a test in a new process, on a Vulkan driver that fails on request: faulty_driver.c."""

import ctypes
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

import drivers
from support import in_new_process

_folder = tempfile.TemporaryDirectory(prefix="wgonnx-driver-")


class Switches(ctypes.Structure):
    """What the test sets, and what the driver counts. faulty_driver.c describes each."""

    _fields_ = [
        (name, ctypes.c_int)
        for name in (
            *("victim", "survivors", "stuck", "lost", "refusals", "out_of_memory"),
            *("passes", "most_unsubmitted", "polls"),
        )
    ]


def switches():
    return Switches.in_dll(ctypes.CDLL(os.environ["FAULTY_DRIVER"]), "driver")


def reset_during_the_next_wait():
    """As a watchdog would."""
    driver = switches()
    driver.stuck, driver.polls = 1, 0

    def watch():
        while driver.polls < 100:
            time.sleep(0.01)
        driver.lost = 1

    threading.Thread(target=watch, daemon=True).start()


@functools.cache
def variables():
    """Those under which it is the only driver. It is built the first time."""
    chosen = [Path(name) for name in os.getenv("VK_DRIVER_FILES", "").split(os.pathsep) if name]
    manifests = chosen or sorted(Path("/usr").glob(drivers.LAVAPIPE_MANIFEST), reverse=True)
    if not (sys.platform == "linux" and manifests and shutil.which("cc")):
        pytest.skip("the faulty driver needs Linux, a software driver and a C compiler")
    description = json.loads(manifests[0].read_text(encoding="utf-8"))
    real = description["ICD"]["library_path"]
    library, manifest = Path(_folder.name, "faulty.so"), Path(_folder.name, "faulty.json")
    # nodelete: the Vulkan loader may unload a driver, and the switches must last.
    flags = ["-Wall", "-shared", "-fPIC", "-Wl,-z,nodelete"]
    subprocess.check_call(["cc", *flags, Path(__file__).with_suffix(".c"), "-o", library, "-ldl"])
    description["ICD"]["library_path"] = str(library)
    manifest.write_text(json.dumps(description), encoding="utf-8")
    return drivers.select(manifest) | {
        "FAULTY_DRIVER": str(library),
        "REAL_DRIVER": str(manifests[0].parent / real) if "/" in real else real,
        "WGPU_BACKEND": "vulkan",
        "WGPU_ADAPTER_NAME": "",
        "WGONNX_POISON": "0",  # It adds submits.
    }


def on_faulty_driver(test):
    return in_new_process(test, variables)
