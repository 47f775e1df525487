"""Options, values, bindings and errors, after a change of import and under wgonnx.accel.

Each script's results are held to those of the real ONNX Runtime.
"""

import json
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as real_errors

import wgonnx
from support import assert_same, parse, random
from wgonnx import accel
from wgonnx.capi import onnxruntime_pybind11_state as our_errors

X, W = random(2, 3), random(3)
SUM = parse("g (float[n, 3] x) => (float[n, 3] y, s) { y = Add(x, w)  s = Shape(x) }", w=W)
MODEL = SUM.SerializeToString()
ENDLESS = """g (float[4] x) => (y) <int64 n = {1000000000000}> { y = Loop(n, "", x) <
    body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
        on = Identity(go)  w = Cos(v) }> }"""


def as_bytes(graph, **weights):
    return parse(graph, **weights).SerializeToString()


@pytest.fixture(params=["import", "accel"])
def ort(request):
    if request.param == "accel":
        accel.install(strict=True)
    yield onnxruntime if request.param == "accel" else wgonnx
    accel.uninstall()


def with_fixed_sizes(ort):
    model = parse("g (float[n, m] x) => (float[n, m] y) { y = Add(x, w) }", w=W)
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_denotation("data_channel", 3)
    session = ort.InferenceSession(model.SerializeToString(), options)
    with pytest.raises(real_errors.InvalidArgument):
        session.run(None, {"x": X[:1]})
    shapes = [each.shape for each in (*session.get_inputs(), *session.get_outputs())]
    return [np.array(shapes), *session.run(None, {"x": X})]


def with_initializer(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(W * 7)
    options.add_initializer("w", value)
    options.add_initializer("of another model", value)
    return ort.InferenceSession(MODEL, options).run(None, {"x": X})


def without_its_data():
    model = onnx.load_from_string(MODEL)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin", 4, 12)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def with_external_initializer(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(W * 7)
    options.add_external_initializers(["w"], [value])
    return ort.InferenceSession(without_its_data(), options).run(None, {"x": X})


def with_file_in_memory(ort):
    options, data = ort.SessionOptions(), b"head" + (W * 5).tobytes()
    options.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    return ort.InferenceSession(without_its_data(), options).run(None, {"x": X})


def with_data_folder(ort):
    options = ort.SessionOptions()
    Path("data").mkdir(exist_ok=True)
    Path("data/w.bin").write_bytes(b"head" + (W * 3).tobytes())
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(Path("data").absolute()))
    return ort.InferenceSession(without_its_data(), options).run(None, {"x": X})


def with_loose_feeds(ort):
    """None is no feed, and a declared scalar takes any shape."""
    session = ort.InferenceSession(as_bytes("g (float x) => (y) { y = Neg(x) }"))
    assert session.get_inputs()[0].shape == []
    return [session.run(None, {"x": x, "speaker": None})[0] for x in (W, W[0, ...])]


def with_names_that_are_numbers(ort):
    model = as_bytes("g (float[n, 3] x) => (float[n, Negy_dim_1] y) { y = Neg(x) }")
    return [np.array(ort.InferenceSession(model).get_outputs()[0].shape)]


def with_callbacks(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(MODEL, options)
    with pytest.raises(ValueError, match="'x'"):
        session.run_async(None, {}, print, "none")
    session.run_async(["y"], {"x": W}, lambda *answer: answers.put(answer), "bad")
    results, tag, fault = answers.get(timeout=60)
    assert (results, tag, "x" in fault) == ([], "bad", True)
    session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), "good")
    results, tag, fault = answers.get(timeout=60)
    assert (tag, fault) == ("good", "")
    return results


def with_threads(ort):
    session = ort.InferenceSession(MODEL)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda n: session.run(["y"], {"x": X * n})[0], range(16)))


def with_subclass(ort):
    class Named(ort.InferenceSession):
        def __init__(self, path):
            super().__init__(path, providers=["CPUExecutionProvider"])
            self._session, self._model, self._options = "a", "b", "c"

    Path("m.onnx").write_bytes(MODEL)
    session = Named(Path("m.onnx"))
    assert (session._model_path, session._model_bytes) == ("m.onnx", None)
    assert session._providers == session.get_providers() == list(session._provider_options)
    assert [each.name for each in session._inputs_meta] == ["x"]
    return session.run(None, {"x": X})


def with_values(ort):
    mine = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(mine)
    value.update_inplace(X * 2)
    blank = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], onnx.TensorProto.FLOAT)
    blank.update_inplace(value)
    narrow = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(3, np.uint16), 16)
    packed = ort.OrtValue.ortvalue_from_shape_and_type([3], onnx.TensorProto.INT4)
    shared = ort.OrtValue.from_dlpack(mine)
    capsule = ort.OrtValue.from_dlpack(mine.__dlpack__())
    assert value.data_ptr() == shared.data_ptr() == capsule.data_ptr() == mine.ctypes.data
    capsule.update_inplace(X * 5)
    orphan = ort.OrtValue.from_dlpack(X + 1)
    with pytest.raises(RuntimeError):
        ort.OrtValue.from_dlpack(mine.T)
    facts = [
        f"{x.element_type(), x.data_type(), x.shape(), x.tensor_size_in_bytes(), x.has_value()}"
        for x in (value, narrow, packed)
    ]
    strided = ort.OrtValue.ortvalue_from_numpy(X.T)
    return [np.array(facts), mine, np.from_dlpack(value), *map(np.array, [blank, strided, orphan])]


def with_sequence(ort):
    session = ort.InferenceSession(as_bytes("g (float[3] x) => (y) { y = SequenceConstruct(x) }"))
    (y,) = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(W)})
    return [np.array([y.data_type(), y.is_tensor(), y.is_tensor_sequence(), y.is_sparse_tensor()])]


def with_pointers(ort):
    session, x, y, seen = ort.InferenceSession(MODEL), X.copy(), np.zeros_like(X), []
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("s")
    for _ in range(2):
        session.run_with_iobinding(binding)
        seen += [y.copy(), *binding.copy_outputs_to_cpu()]
        x *= 3
    binding.bind_output("y", "cpu", 0, np.float32, [3, 2], y.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    assert binding.get_outputs() == []
    return [*seen, y]


def with_bound_values(ort, device="cpu"):
    session = ort.InferenceSession(MODEL)
    x = ort.OrtValue.ortvalue_from_numpy(X.copy(), device)
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, device)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    for _ in range(3):
        session.run_with_iobinding(binding)
        x.update_inplace(y)
    assert isinstance(binding.get_outputs()[0], ort.OrtValue)
    return [np.asarray(y), np.from_dlpack(x)]


SCRIPTS = [script for name, script in dict(globals()).items() if name.startswith("with_")]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script(script, ort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    got = script(ort)
    accel.uninstall()
    assert_same(got, list(script(onnxruntime)))


def test_values_on_the_gpu(ort):
    got = with_bound_values(ort, "cuda")
    assert_same(got, [X + 3 * W] * 2)
    with pytest.raises(wgonnx.UnsupportedError, match="no pointers"):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda").data_ptr()


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (("cuda", 0, np.float32, [2, 3], 4096), "no pointers to GPU memory"),
        (("cpu", 0, np.float32, [2, 3], 0), "0 is no pointer"),
        (("cpu", 0, np.float32, [-2, 3], X.ctypes.data), "negative size"),
        (("cpu", 0, 999, [2, 3], X.ctypes.data), "no element type"),
        (("cpu", 0, object, [2, 3], X.ctypes.data), "numbers or bools"),
        (("cpu", 0, ml_dtypes.int4, [2, 3], X.ctypes.data), "cannot be shared"),
    ],
)
def test_a_bad_pointer(arguments, fault):
    binding = wgonnx.InferenceSession(MODEL).io_binding()
    for bind in (binding.bind_input, binding.bind_output):
        with pytest.raises(wgonnx.WgonnxError, match=fault):
            bind("x", *arguments)


def test_arguments_of_the_wrong_kind(ort):
    with pytest.raises(TypeError, match="sess_options must be SessionOptions"):
        ort.InferenceSession(MODEL, ["CPUExecutionProvider"])
    with pytest.raises(wgonnx.InputError, match="feeds must be a dict"):
        ort.InferenceSession(MODEL).run(None, [X])


def test_an_update_must_fit():
    value = wgonnx.OrtValue.ortvalue_from_numpy(X.copy())
    for other in (W, X.astype(np.float64)):
        with pytest.raises(RuntimeError, match=r"cannot update a value of float32 \[2, 3\]"):
            value.update_inplace(other)
    assert_same(value.numpy(), X)


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    ort.InferenceSession(MODEL).run(None, {"x": X}, options)


def misfit(ort):
    model = as_bytes("g (float[n] a, float[m] b) => (y) { y = Add(a, b) }")
    ort.InferenceSession(model).run(None, {"a": W, "b": W[:2]})


FAULTS = {
    "shape": (lambda ort: ort.InferenceSession(MODEL).run(None, {"x": W}), wgonnx.InputError),
    "name": (lambda ort: ort.InferenceSession(MODEL).run(["q"], {"x": X}), wgonnx.InputError),
    "no feed": (lambda ort: ort.InferenceSession(MODEL).run(None, {}), wgonnx.InputError),
    "no file": (lambda ort: ort.InferenceSession("no such.onnx"), wgonnx.ModelError),
    "no model": (lambda ort: ort.InferenceSession(b"Dear reader"), wgonnx.ModelError),
    "no source": (lambda ort: ort.InferenceSession(3), wgonnx.InputError),
    "no op": (
        lambda ort: ort.InferenceSession(
            as_bytes("g (float x) => (y) { y = com.microsoft.No(x) }")
        ),
        wgonnx.UnsupportedError,
    ),
    "misfit": (misfit, wgonnx.InputError),
    "terminated": (terminated, wgonnx.WgonnxError),
}


@pytest.mark.parametrize(("script", "ours"), FAULTS.values(), ids=FAULTS)
def test_an_error_is_of_both_families(script, ours, ort):
    with pytest.raises(ours) as raised:
        script(ort)
    accel.uninstall()
    with pytest.raises(Exception, match=r"\w") as theirs:
        script(onnxruntime)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, ours)
        assert isinstance(error, theirs.type)
        assert isinstance(error, getattr(our_errors, theirs.typename, theirs.type))
        assert str(error) == str(raised.value)


def test_terminate_stops_a_run_from_another_thread(ort):
    session, options = ort.InferenceSession(as_bytes(ENDLESS)), ort.RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    with pytest.raises(real_errors.Fail, match="terminate"):
        session.run(None, {"x": random(4)}, options)
    assert_same(ort.InferenceSession(MODEL).run(["y"], {"x": X}), [X + W])


def test_a_seed_repeats_random_numbers(ort, monkeypatch):
    monkeypatch.setattr("wgonnx.ops.random._unseeded", [None])
    model, draws = as_bytes("g (float[2, 3] x) => (y) { y = RandomUniformLike(x) }"), []
    for seed in (1, 2, 1):
        ort.set_seed(seed)
        draws.append(ort.InferenceSession(model).run(None, {"x": X})[0].tolist())
    assert draws[0] == draws[2] != draws[1]


def test_a_profile(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "first")
    session = ort.InferenceSession(MODEL, options)
    for _ in range(2):
        assert_same(session.run(["y"], {"x": X}), [X + W])
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events].count("model_run") == 2
    assert [event["args"]["op_name"] for event in events if event["cat"] == "Node"] == ["Add"] * 2
    assert session.end_profiling() == ""

    options.profile_file_prefix = str(tmp_path / "dropped")
    ort.InferenceSession(MODEL, options)
    assert sorted(path.name.split("_")[0] for path in tmp_path.iterdir()) == ["dropped", "first"]


def test_an_option_without_effect_is_warned_of(ort):
    options = ort.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    with pytest.warns(RuntimeWarning, match="enable_gelu_approximation"):
        ort.InferenceSession(MODEL, options)


def test_an_optimised_model_is_written_or_warned_of(ort, tmp_path, recwarn):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "better.onnx")
    ort.InferenceSession(MODEL, options)
    warned = any("no optimised model" in str(each.message) for each in recwarn)
    assert (tmp_path / "better.onnx").exists() == (not warned) == (ort is onnxruntime)


def test_an_initializer_of_another_type_is_refused(ort):
    options = ort.SessionOptions()
    options.add_initializer("w", value := ort.OrtValue.ortvalue_from_numpy(np.ones(3)))
    with pytest.raises(wgonnx.InputError, match=f"was given {value.numpy().dtype}"):
        ort.InferenceSession(MODEL, options)


def test_a_pickle_keeps_its_options_and_needs_no_file(ort, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(MODEL)
    options = ort.SessionOptions()
    options.logid = "mine"
    options.add_initializer("w", value := ort.OrtValue.ortvalue_from_numpy(W * 2))
    parcels = [pickle.dumps(ort.InferenceSession(source, options)) for source in (path, MODEL)]
    path.unlink()
    for session in map(pickle.loads, parcels):
        assert_same(session.run(["y"], {"x": X}), [X + value.numpy()])
        assert session.get_session_options().logid == "mine"


@pytest.mark.parametrize(
    "name", ["InferenceSession", "OrtValue", "IOBinding", "SessionOptions", "RunOptions"]
)
def test_the_manual_lists_what_is_left_out(name):
    manual = (Path(__file__).parent.parent / "docs" / "onnxruntime.md").read_text(encoding="utf-8")
    missing = set(dir(getattr(onnxruntime, name))) - set(dir(getattr(wgonnx, name)))
    assert [each for each in missing if each[0] != "_" and f"`{each}`" not in manual] == []
