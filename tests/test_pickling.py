"""A session travels as a pickle, with its weights and options, and needs no file on arrival."""

import copy
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import wgonnx
from support import assert_same, ort_oracle, parse, random
from wgonnx.gpu.device import default_device, open_device
from wgonnx.model import storage

FEEDS = {"x": random(3, 64)}
RECEIVER = """
import pickle, sys
session, feeds = pickle.load(sys.stdin.buffer)
pickle.dump(session.run(feeds), sys.stdout.buffer)
"""


def dense():
    graph = "dense (float[n, 64] x) => (float[n, 48] y) { h = MatMul(x, w)  y = Tanh(h) }"
    return parse(graph, w=random(64, 48, seed=1) / 8)


def travelled(session, protocol=None):
    return pickle.loads(pickle.dumps(session, protocol))


def on_disk(folder, monkeypatch):
    """A session whose weights wait in a file of their own, as those of a large model do."""
    monkeypatch.setattr(storage, "MEMORY_BUDGET", 0)
    folder.mkdir()
    onnx.save(dense(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return wgonnx.Session(folder / "m.onnx")


def test_another_process_needs_none_of_the_files(tmp_path, monkeypatch):
    parcel = pickle.dumps((on_disk(tmp_path / "model", monkeypatch), FEEDS))
    shutil.rmtree(tmp_path / "model")
    variables = os.environ | {"PYTHONPATH": str(Path(wgonnx.__file__).parent.parent)}
    command = [sys.executable, "-c", RECEIVER]
    answer = subprocess.check_output(command, input=parcel, env=variables, cwd=tmp_path)
    assert_same(list(pickle.loads(answer).values()), ort_oracle(dense()).run(None, FEEDS))


def test_weights_that_have_changed_on_disk_are_not_sent(tmp_path, monkeypatch):
    session = on_disk(tmp_path / "model", monkeypatch)
    (tmp_path / "model" / "m.data").write_bytes(b"other weights")
    with pytest.raises(wgonnx.ModelError, match="has changed since the model was loaded"):
        pickle.dumps(session)


def test_a_session_that_has_run_can_travel_twice():
    session = wgonnx.Session(dense().SerializeToString())
    expected = session.run(FEEDS)["y"]
    for other in (travelled(travelled(session)), copy.copy(session), copy.deepcopy(session)):
        np.testing.assert_array_equal(other.run(FEEDS)["y"], expected)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", [np.float16, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_weights_of_any_type_and_in_branches(dtype, protocol):
    stored = random(4, 3, low=-7, high=7).round().astype(dtype)
    graph = """g (bool c) => (float[4, 3] y) { y = If(c) <
        then_branch = a () => (float[4, 3] p) { p = Cast<to = 1>(w) },
        else_branch = b () => (float[4, 3] q) <float one = {1}> {
            f = Cast<to = 1>(w)  q = Add(f, one) }> }"""
    session = travelled(wgonnx.Session(parse(graph, w=stored)), protocol)
    for condition in (True, False):
        expected = stored.astype(np.float32) + np.float32(not condition)
        assert_same(session.run({"c": np.array(condition)})["y"], expected)


def test_options_are_kept():
    session = wgonnx.Session(dense(), ["h"], precision="float16")
    other = travelled(session)
    assert list(other.run(FEEDS)) == ["h"]
    np.testing.assert_array_equal(other.run(FEEDS)["h"], session.run(FEEDS)["h"])
    assert other._program.context.options.target.precision == "float16"
    assert list(other.run(FEEDS, ["y"])) == ["y"]
    assert other._tuner is None
    assert travelled(wgonnx.Session(dense(), tune=0.5))._tuner is not None


def test_it_opens_on_the_default_device():
    session = wgonnx.Session(dense(), device=open_device().raw)
    assert travelled(session).device is default_device().raw


def test_weights_can_travel_out_of_band():
    """That is how Ray shares them between the actors of a machine, without a copy."""
    buffers = []
    rest = pickle.dumps(wgonnx.Session(dense()), 5, buffer_callback=buffers.append)
    assert [buffer.raw().nbytes for buffer in buffers] == [64 * 48 * 4]
    result = pickle.loads(rest, buffers=buffers).run(FEEDS)
    assert_same(list(result.values()), ort_oracle(dense()).run(None, FEEDS))


def test_inference_session():
    options = wgonnx.SessionOptions(logid="mine")
    session = wgonnx.InferenceSession(dense().SerializeToString(), options)
    other = travelled(session)
    assert_same(other.run(None, FEEDS), ort_oracle(dense()).run(None, FEEDS))
    assert other.get_outputs() == session.get_outputs()
    assert other.get_modelmeta() == session.get_modelmeta()
    assert other.get_session_options() == options
    assert len(pickle.dumps(session)) < 2 * 64 * 48 * 4, "the weights should be there once"


def test_a_closed_session_is_refused():
    session = wgonnx.Session(dense())
    session.close()
    with pytest.raises(wgonnx.InputError, match="has been closed"):
        pickle.dumps(session)
