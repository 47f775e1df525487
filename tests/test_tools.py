"""The tools that judge wgonnx must themselves tell right from wrong."""

import os
import time

import ml_dtypes
import numpy as np
import pytest

import dev
import drivers
from answers import Tolerance, difference
from check_fxc import needs_optional_feature
from check_tint import with_directives
from check_wheels import PLATFORMS, requirements_on
from wgonnx.worker import CallError, CrashError, Worker

EACH, OVERALL = Tolerance(), Tolerance(relative_l2=1e-2)
floats = np.float32
SOUND, TIME = Tolerance(spectrogram=0.12), np.arange(4000)


@pytest.mark.parametrize(
    ("got", "want", "tolerance", "complaint"),
    [
        (floats([1.0001, np.nan, np.inf]), floats([1, np.nan, np.inf]), EACH, None),
        (floats([100, 0.5]), floats([100, 0]), OVERALL, None),
        ([None, np.array(["a"])], [None, np.array(["a"], object)], EACH, None),
        (floats([100, 0.5]), floats([100, 0]), EACH, "1 of 2 values wrong, first at [1]"),
        (floats([100, 2]), floats([100, 0]), OVERALL, "relative L2 error 0.02"),
        (floats([1]), floats([0]), OVERALL, "relative L2 error inf"),
        (floats([100, np.nan]), floats([100, 0]), OVERALL, "nan, expected 0"),
        (np.array(2**60 + 1), np.array(2**60), EACH, "1 of 1 values wrong"),
        (np.ones(1, ml_dtypes.bfloat16), np.full(1, 1.01, ml_dtypes.bfloat16), EACH, "wrong"),
        (np.float64([1]), floats([1]), EACH, "dtype float64"),
        (floats([[1]]), floats([1]), EACH, "shape (1, 1)"),
        (1.0, np.array(1.0), EACH, "expected an array"),
        ([floats([1])], [], EACH, "expected a list of 0"),
        (floats([1]), None, EACH, "empty optional"),
        (np.cos(0.3 * TIME), np.sin(0.3 * TIME), SOUND, None),
        (np.sin(0.31 * TIME), np.sin(0.3 * TIME), SOUND, "spectrogram off by 0."),
        (np.sin(0.3 * TIME) * 0.9, np.sin(0.3 * TIME), SOUND, "loudness 0.9,"),
        (TIME * np.nan, np.sin(0.3 * TIME), SOUND, "off by nan"),
    ],
)
def test_difference(got, want, tolerance, complaint):
    found = difference(got, want, tolerance)
    assert complaint in found if complaint else found is None


def test_a_worker_outlives_errors_and_crashes():
    with Worker(timeout=60) as worker:
        with pytest.raises(CallError, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
        with pytest.raises(CrashError, match="status 7"):
            worker.call(os._exit, 7)
        assert worker.call(divmod, 7, 2) == (3, 1)


def test_a_worker_gives_up_on_a_hang():
    with Worker(timeout=0.1) as worker, pytest.raises(CrashError, match="no answer in 0.1 s"):
        worker.call(time.sleep, 600)


@pytest.mark.parametrize(
    ("source", "subgroups", "optional"),
    [
        ("let total = subgroupAdd(x);", True, True),
        ("fn main(@builtin(subgroup_size) width: u32)", True, True),
        ("enable f16;", False, True),
        ("var<storage> x: array<i64>;", False, True),
        ("let x = add_i64(a, b); // No f16 or subgroupAdd(x) here.", False, False),
    ],
)
def test_features_of_a_shader(source, subgroups, optional):
    assert with_directives(source).startswith("enable subgroups;") == subgroups
    assert needs_optional_feature(source) == optional


@pytest.mark.parametrize("name", PLATFORMS)
def test_only_old_macs_go_without_re2(name):
    has_it = any(line.startswith("google-re2") for line in requirements_on(PLATFORMS[name]))
    assert has_it != name.startswith(("macOS 13", "macOS 14"))


def test_dev_gives_the_commands_that_it_cannot_run(monkeypatch):
    monkeypatch.setattr(dev.sys, "platform", "linux")
    monkeypatch.setattr(drivers.shutil, "which", lambda _: None)
    monkeypatch.setattr(dev, "has_adapter", lambda _: False)
    monkeypatch.setattr(drivers, "LAVAPIPE_MANIFEST", "no-such-driver.json")
    with pytest.raises(drivers.SetupError) as caught:
        dev.ensure_adapter()
    assert "micromamba create" in str(caught.value)
    assert "sudo apt install mesa-vulkan-drivers libvulkan1" in str(caught.value)
