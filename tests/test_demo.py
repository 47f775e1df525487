"""The digit classifier that ships in the package, and the command that shows it."""

import io
import sys

import numpy as np
import onnxruntime
import pytest

import wgonnx
from wgonnx import demo
from wgonnx.cli import main


def test_matches_onnx_runtime():
    session, oracle = wgonnx.Session(demo.MODEL), onnxruntime.InferenceSession(demo.MODEL)
    for images in (demo.sample_digits(), demo.sample_digits()[7:4:-1]):
        [expected] = oracle.run(None, {"image": images})
        probabilities = session.run({"image": images})["probabilities"]
        np.testing.assert_allclose(probabilities, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_report(monkeypatch, encoding):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main(["demo"]) == 0
    terminal.seek(0)
    report = terminal.read()
    assert f"Adapter: {wgonnx.Session(demo.MODEL).adapter}" in report
    assert "Predictions: 0 1 2 3 4 5 6 7 8 9" in report
    assert "ms for 10 digits" in report


def test_wrong_predictions_are_an_error(monkeypatch, capsys):
    backwards = demo.sample_digits()[::-1]
    monkeypatch.setattr(demo, "sample_digits", lambda: backwards)
    assert main(["demo"]) == 1
    assert "should be 0 to 9" in capsys.readouterr().err
