"""The parts of ONNX's Backend interface that its own runner leaves alone, and what we refuse."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

import wgonnx
from support import assert_same, one_node, parse, random

X, W = random(2, 3), random(3)
ADD = parse("g (float[n, 3] x, float[3] w) => (y) { y = Add(x, w) }", w=W)


@pytest.mark.parametrize("inputs", [X, [X], [X, W], {"x": X}])
def test_forms_of_input(inputs):
    outputs = wgonnx.backend.run_model(ADD, inputs)
    assert_same([outputs[0], outputs["y"], outputs.y], [X + W] * 3)


def test_run_node():
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_same(list(wgonnx.backend.run_node(node, [X, np.float32(0)])), [np.minimum(X, 0)])
    old = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    assert_same(list(wgonnx.backend.run_node(old, [X], opset_version=7)), [np.maximum(X, 0)])


def test_bad_calls():
    with pytest.raises(wgonnx.InputError, match=r"got 3 inputs, but the model takes 1: \['x'\]"):
        wgonnx.backend.run_model(ADD, [X, X, X])
    with pytest.raises(wgonnx.DeviceError, match="no device 'CUDA'"):
        wgonnx.backend.prepare(ADD, "CUDA")


def test_the_backend_is_an_attribute_of_the_package():
    script = "import wgonnx; assert wgonnx.backend.supports_device('CPU')"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (one_node("Adam", [X], domain="ai.onnx.preview.training", opset=1)[0], "is for training"),
        (one_node("ImageDecoder", [np.zeros(3, np.uint8)])[0], "decode the image beforehand"),
        (one_node("Identity", [X.astype(np.complex64)])[0], "'x0' is a complex64 tensor"),
        (one_node("Cast", [X], to=15)[0], "no complex numbers"),
    ],
    ids=["optimiser", "image", "complex input", "complex cast"],
)
def test_refusals_come_at_load_with_their_reason(model, reason):
    assert wgonnx.backend.is_compatible(ADD)
    assert not wgonnx.backend.is_compatible(model)
    with pytest.raises(wgonnx.UnsupportedError, match=reason):
        wgonnx.Session(model)
