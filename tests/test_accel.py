"""wgonnx.accel: what it swaps, whom it reaches, and when it leaves a model to ONNX Runtime."""

import os
import pickle
import re
import subprocess
import sys
import types
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import _pybind_state as state
from onnxruntime.capi import onnxruntime_inference_collection as collection

import wgonnx
from support import Counting, assert_same, parse, random
from wgonnx import accel
from wgonnx.accel import switch

X, W = random(2, 3), random(3)
MODEL = parse("g (float[n, 3] x) => (y) { y = Add(x, w) }", w=W).SerializeToString()
FOREIGN = "g (float[n, 3] x) => (y) { h = Add(x, w)  y = com.microsoft.SampleOp(h) }"
"""Only ONNX Runtime has this op."""


@pytest.fixture(autouse=True)
def undone():
    yield
    accel.uninstall()


@pytest.fixture
def gpu(monkeypatch):
    """The mode is on, and takes this machine's adapter for a real GPU."""
    monkeypatch.setattr(switch, "_lack_of_gpu", lambda: "")
    accel.install()


def dispatches(session, x=X):
    with Counting() as made:
        session.run(None, {"x": x})
    return made["dispatches"]


def python(folder, script, *arguments):
    (folder / "m.onnx").write_bytes(MODEL)
    (folder / "app.py").write_text(script)
    path = [str(Path(wgonnx.__file__).parent.parent), str(folder / "site")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300, check=False
    )


def test_little_changes_and_all_is_undone(monkeypatch):
    names = ["InferenceSession", "OrtValue", "IOBinding"]
    early = types.ModuleType("early")
    early.InferenceSession = onnxruntime.InferenceSession
    monkeypatch.setitem(sys.modules, "early", early)
    places = onnxruntime, collection, state, early, onnxruntime.SessionOptions
    before = [dict(vars(place)) for place in places], dict(os.environ), list(sys.meta_path)

    accel.install(strict=True)
    accel.install()
    assert accel.is_installed()
    changed = {name for name, old in before[0][0].items() if getattr(onnxruntime, name) is not old}
    assert changed == {*names, "copy_tensors", "get_available_providers", "get_device", "set_seed"}
    assert all(getattr(collection, name) is getattr(onnxruntime, name) for name in names)
    session = early.InferenceSession(MODEL, providers=["CUDAExecutionProvider"])
    assert dispatches(session) == 1
    assert session.get_providers() == state.get_available_providers() == ["CPUExecutionProvider"]
    assert isinstance(session.get_session_options(), onnxruntime.SessionOptions)

    accel.uninstall()
    assert ([dict(vars(place)) for place in places], dict(os.environ), sys.meta_path) == before
    assert not accel.is_installed()
    assert dispatches(session) == 1


def test_real_sessions_and_values_get_along_with_ours():
    theirs, value = onnxruntime.InferenceSession(MODEL), onnxruntime.OrtValue.ortvalue_from_numpy(X)
    accel.install(strict=True)
    for session in (theirs, onnxruntime.InferenceSession(MODEL)):
        for x in (value, onnxruntime.OrtValue.ortvalue_from_numpy(X)):
            binding = session.io_binding()
            binding.bind_ortvalue_input("x", x)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            results = [*binding.get_outputs(), *session.run_with_ort_values(None, {"x": x})]
            assert all(isinstance(y, onnxruntime.OrtValue) for y in results)
            assert_same([y.numpy() for y in results], [X + W] * 2)
            assert {y.device_name() for y in results} == {"cpu"}


def test_a_subclass_from_before():
    class Idle(onnxruntime.InferenceSession):
        pass

    class Busy(onnxruntime.InferenceSession):
        pass

    busy = Busy(MODEL)
    with pytest.warns(RuntimeWarning, match="Busy were open before install"):
        accel.install(strict=True)
    assert (dispatches(Idle(MODEL)), dispatches(busy)) == (1, 0)
    accel.uninstall()
    assert dispatches(Idle(MODEL)) == 0


def test_feeds_are_held_to_onnxruntimes_rules(gpu):
    model = parse("g (float[n, 3] x, float[3] idle) => (y) { y = Add(x, w) }", w=W)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    with pytest.raises(ValueError, match="no feed for 'idle'"):
        session.run(None, {"x": X})
    with pytest.raises(state.InvalidArgument, match="holds float64 values"):
        session.run(None, {"x": X.astype(np.float64), "idle": W})


def test_a_model_that_wgonnx_lacks_goes_to_onnxruntime_alone(gpu):
    model, options = parse(FOREIGN, w=W).SerializeToString(), onnxruntime.SessionOptions()
    options.add_initializer("w", value := onnxruntime.OrtValue.ortvalue_from_numpy(W * 2))
    with pytest.warns(RuntimeWarning, match="(?s)CPU provider, because.*SampleOp") as warned:
        session = onnxruntime.InferenceSession(model, options)
    assert len(warned) == 1
    assert (dispatches(session), dispatches(onnxruntime.InferenceSession(MODEL))) == (0, 1)
    with pytest.warns(RuntimeWarning, match="SampleOp"):
        copy = pickle.loads(pickle.dumps(session))

    y, binding = np.zeros_like(X), copy.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(X, "cuda"))
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    copy.run_with_iobinding(binding)
    with pytest.raises(wgonnx.InputError) as raised:
        session.run(None, {"x": W})
    assert isinstance(raised.value, state.InvalidArgument)
    accel.uninstall()
    oracle = onnxruntime.InferenceSession(parse(FOREIGN, w=value.numpy()).SerializeToString())
    assert_same([y, *session.run(None, {"x": X})], oracle.run(None, {"x": X}) * 2)


@pytest.mark.parametrize("kind", [wgonnx.UnsupportedError, wgonnx.DeviceError])
def test_a_run_that_wgonnx_cannot_do(gpu, monkeypatch, recwarn, kind):
    def refuse(*arguments, **keywords):
        raise kind("it is too much")

    session = onnxruntime.InferenceSession(MODEL)
    accel.install(strict=True)
    strict = onnxruntime.InferenceSession(MODEL)
    monkeypatch.setattr(wgonnx.Session, "run", refuse)
    recwarn.clear()
    for x in (X, 2 * X):
        assert_same(session.run(None, {"x": x}), [x + W])
    assert [str(each.message).split("because ")[1] for each in recwarn] == ["it is too much"]
    with pytest.raises(kind, match="it is too much"):
        strict.run(None, {"x": X})


MALFORMED = """g (float[2, 3] x) => (label, y) { label, y = ai.onnx.ml.LinearClassifier<
    coefficients = [1., 2., 3., 4., 5., 6., 7., 8.], intercepts = [0., 0.],
    classlabels_ints = [0, 1]>(x) }"""
"""It has too many coefficients. We see that in the first run, and ONNX Runtime never does."""


def test_a_late_change_opens_the_same_model_or_none(gpu, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(parse(MALFORMED).SerializeToString())
    first, second = (onnxruntime.InferenceSession(path) for _ in range(2))
    assert [each.name for each in first.get_outputs()] == ["label", "y"]
    with pytest.warns(RuntimeWarning, match="LinearClassifier"):
        results = first.run(None, {"x": X})
    parcel = pickle.dumps(first)
    path.write_bytes(MODEL)
    with pytest.raises(wgonnx.ModelError, match="LinearClassifier"):
        second.run(None, {"x": X})
    with pytest.warns(RuntimeWarning, match="LinearClassifier"):
        assert_same(pickle.loads(parcel).run(None, {"x": X}), results)


def test_strict_refuses_a_model():
    model = parse(FOREIGN, w=W).SerializeToString()
    accel.install(strict=True)
    accel.install()
    with pytest.raises(wgonnx.UnsupportedError, match="SampleOp"):
        onnxruntime.InferenceSession(model)
    accel.install(strict=False)
    with pytest.warns(RuntimeWarning, match="CPU provider"):
        assert dispatches(onnxruntime.InferenceSession(model)) == 0


def test_a_lora_adapter_is_not_dropped():
    accel.install(strict=True)
    options = onnxruntime.RunOptions()
    options.add_active_adapter(onnxruntime.LoraAdapter())
    with pytest.raises(wgonnx.UnsupportedError, match="LoRA"):
        onnxruntime.InferenceSession(MODEL).run(None, {"x": X}, options)


@pytest.mark.parametrize("has_gpu", [True, False])
def test_a_file_that_neither_can_open(monkeypatch, has_gpu):
    monkeypatch.setattr(switch, "_lack_of_gpu", lambda: "" if has_gpu else "it has none")
    accel.install()
    for source, kind in [("no such.onnx", state.NoSuchFile), (b"Dear you", state.InvalidProtobuf)]:
        with pytest.raises(kind) as raised:
            onnxruntime.InferenceSession(source)
        assert isinstance(raised.value, wgonnx.ModelError)


@pytest.mark.parametrize(
    ("kinds", "reason"),
    [([], "no GPU adapter"), (["CPU"], "only a software adapter"), (["DiscreteGPU", "CPU"], "")],
)
def test_a_machine_without_a_gpu(monkeypatch, recwarn, kinds, reason):
    wgonnx.Session(MODEL)  # The first session warns of a software adapter.
    infos = [{"adapter_type": kind, "device": "A", "backend_type": "Vulkan"} for kind in kinds]
    monkeypatch.setattr(switch, "_adapters", lambda: infos)
    accel.install()
    recwarn.clear()
    assert dispatches(onnxruntime.InferenceSession(MODEL)) == (0 if reason else 1)
    assert [reason in str(each.message) for each in recwarn] == [True] * bool(reason)


def calls(run):
    events = []
    for _ in range(3):
        run()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    run()
    sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def test_the_mode_adds_a_tenth_at_most(gpu):
    model, feeds = parse("g (float[n, 3] x) => (y) { y = Relu(x) }"), {"x": X}
    plain, session = wgonnx.Session(model), onnxruntime.InferenceSession(model.SerializeToString())
    least = min(calls(partial(plain.run, feeds)) for _ in range(5))
    for names, options in [(None, None), (["y"], onnxruntime.RunOptions())]:
        counts = [calls(partial(session.run, names, feeds, options)) for _ in range(5)]
        assert least < min(counts) <= 1.1 * least


APP = """
import multiprocessing, os, sys

def work(scale):
    import numpy, onnxruntime
    session = onnxruntime.InferenceSession("m.onnx")
    session.run(None, {"x": numpy.full((2, 3), scale, "f")})
    return type(session).__module__, os.environ["OWN_SITE"] == str(os.getpid())

if __name__ == "__main__":
    print(sys.argv[1:], "numpy" in sys.modules, work(1))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(work, [2, 3]))
    sys.exit(3)
"""


def test_the_command_reaches_workers_and_reports(tmp_path):
    (tmp_path / "site").mkdir()
    own = "import os; os.environ['OWN_SITE'] = str(os.getpid())"
    (tmp_path / "site" / "sitecustomize.py").write_text(own)
    words = ["--report", "-m", "--", "-h"]
    done = python(tmp_path, APP, "-m", "wgonnx.accel", "--strict", "--report", "app.py", *words)
    ours = ("wgonnx.accel.classes", True)
    assert (done.stdout, done.returncode) == (f"{words} False {ours}\n{ours} {ours}\n", 3)
    adapter = re.escape(wgonnx.Session(MODEL).adapter)
    assert len(re.findall(rf"m\.onnx +{adapter} +3 +\d+\.\d+$", done.stderr, re.MULTILINE)) == 1


def test_the_command_runs_a_module(tmp_path):
    script = "import sys, wgonnx; print(__name__, sys.argv[1:], wgonnx.accel.is_installed())"
    done = python(tmp_path, script, "-m", "wgonnx.accel", "-m", "app", "--strict")
    assert (done.stdout, done.stderr) == ("__main__ ['--strict'] True\n", "")


@pytest.mark.parametrize("words", [[], ["gone.py"], ["-m", "gone"]])
def test_the_command_needs_a_program(tmp_path, words):
    done = python(tmp_path, "", "-m", "wgonnx.accel", *words)
    assert done.returncode == 2
    assert re.search("error: (name a script|there is no (script|module) 'gone)", done.stderr)


WITHOUT = """
import sys
sys.modules["onnxruntime"] = None
import wgonnx.accel
wgonnx.accel.load_ipython_extension(None)

import importlib.metadata, numpy, onnxruntime as ort
from onnxruntime.capi import _pybind_state as C
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

assert importlib.metadata.version("onnxruntime") == ort.__version__
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
session = InferenceSession("m.onnx", options, C.get_available_providers())
(y,) = session.run(None, {"x": numpy.ones((2, 3), "f")}, ort.RunOptions())
print(session.get_providers(), y.shape)
try:
    session.run(None, {"x": numpy.ones(2, "f")})
except InvalidArgument as error:
    print(isinstance(error, wgonnx.InputError))
wgonnx.accel.unload_ipython_extension(None)
print([name for name, module in sys.modules.items() if module and name.startswith("onnxruntime")])
"""


def test_without_onnxruntime(tmp_path):
    done = python(tmp_path, WITHOUT, "app.py")
    assert done.stdout == "['CPUExecutionProvider'] (2, 3)\nTrue\n[]\n", done.stderr


def test_a_published_package():
    magika = pytest.importorskip("magika")
    text = Path(__file__).read_bytes()
    wanted = magika.Magika().identify_bytes(text)
    accel.install(strict=True)
    with Counting() as made:
        got = magika.Magika().identify_bytes(text)
    assert (got.output.label, made["dispatches"] > 0) == ("python", True)
    assert got.score == pytest.approx(wanted.score, abs=1e-4)
