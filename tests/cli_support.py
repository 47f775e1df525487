"""Runs the command line in this process, on models that are written to a test's own folder."""

import contextlib
import io
import json
from typing import NamedTuple

import onnx

from support import parse
from wgonnx.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def wgonnx(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def printed(*words):
    outcome = wgonnx(*words)
    assert outcome.status == 0, outcome.err
    return outcome.out


def report(*words):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(printed(*words, "--json"), parse_constant=refuse)


def refusal(*words):
    outcome = wgonnx(*words)
    assert outcome.status != 0
    assert outcome.err.count("error:") == 1, outcome.err
    return outcome.err


def saved(folder, model, **weights):
    """The path of a model, given as a ModelProto or as text. It has a space and an accent."""
    path = folder / "le modèle.onnx"
    onnx.save(parse(model, **weights) if isinstance(model, str) else model, path)
    return path
