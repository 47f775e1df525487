"""Fixtures that force a session's choice of kernels."""

import dataclasses
import importlib
import os
import tempfile

import pytest

import wgonnx.session
from shader_lint import complaints
from wgonnx.gpu.pipelines import Pipelines

# Every test also checks that no kernel depends on what its buffers held before.
os.environ.setdefault("WGONNX_POISON", "1")
# ONNX Runtime reports to its maker as soon as it is imported, and tests use no network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# No test sees what the user has tuned, or adds to it.
_cache = tempfile.TemporaryDirectory(prefix="wgonnx-tests-")
os.environ["WGONNX_CACHE_DIR"] = _cache.name


def pytest_collectstart():
    importlib.import_module("support").draws.clear()


pytest_runtest_setup = pytest_collectstart


@pytest.fixture(autouse=True, scope="session")
def lint_every_shader():
    create = Pipelines._create

    def linted(pipelines, name, source, layout):
        assert not complaints(source), f"in the {name} shader"
        return create(pipelines, name, source, layout)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pipelines, "_create", linted)
        yield


@pytest.fixture
def retarget(monkeypatch):
    """`retarget(family="gpu")` changes the Target of the sessions that are opened from then on."""
    original = wgonnx.session.tuned_target

    def change(**fields):
        def target_of(device):
            return dataclasses.replace(original(device), **fields)

        monkeypatch.setattr(wgonnx.session, "tuned_target", target_of)

    return change


@pytest.fixture(params=["gpu", "cpu"])
def family(request, retarget):
    """Runs a test with the kernels for real GPUs, and with those for software adapters."""
    retarget(family=request.param)
    return request.param


@pytest.fixture
def each_variant(retarget):
    """`for variant in each_variant("gemm"):` forces every variant of a kernel in turn."""

    def variants(kernel, **fields):
        offered, number = [None], 0

        def chooser(name, sizes, choices):
            if name != kernel:
                return choices[0]
            offered[:] = choices
            return choices[min(number, len(choices) - 1)]

        retarget(chooser=chooser, **fields)
        while number < len(offered):
            yield number
            assert offered != [None], f"the model never asked for a {kernel} kernel"
            number += 1

    return variants
