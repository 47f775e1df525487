"""Scripts written for ONNX Runtime do the same after a change of import."""

import numpy as np
import onnxruntime
import pytest

import wgonnx
from support import assert_same, parse, random

MODELS = {
    "declared": "g (float[batch, 3] x, float[3] w) => (float[batch, 3] y) { y = Add(x, w) }",
    "undeclared": """g (float[batch, 3] x, float[3] w) => (y, s, nz) {
        y = Concat<axis = 1>(x, x)
        s = Shape(w)
        nz = NonZero(x)
    }""",
    "partly declared": "g (float[batch, 3] x, float[3] w) => (float[?, ?] y) { y = Mul(x, w) }",
    "unnamed sizes": "g (float[?, 3] x, float[3] w) => (y) { y = Less(x, w) }",
    "sequence": "g (float[batch, 3] x, float[3] w) => (y) { y = SequenceConstruct(x, x) }",
}
FEEDS = {"x": random(2, 3)}


def model_bytes(name):
    model = parse(MODELS[name], w=random(3, seed=1))
    model.producer_name, model.doc_string, model.model_version = "test", "about", 7
    model.metadata_props.add(key="labels", value="cat, dog")
    return model.SerializeToString()


def both(script, *arguments):
    return script(wgonnx, *arguments), script(onnxruntime, *arguments)


def described(ort, name):
    session = ort.InferenceSession(model_bytes(name), providers=["CPUExecutionProvider"])
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    fields = "producer_name", "graph_name", "description", "version", "custom_metadata_map"
    arguments = [[(x.name, x.type, x.shape) for x in infos] for infos in lists]
    return arguments, [getattr(meta, field) for field in fields]


@pytest.mark.parametrize("name", MODELS)
def test_descriptions(name):
    ours, theirs = both(described, name)
    assert ours == theirs


def with_options(ort):
    ort.set_default_logger_severity(3)
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ort.get_available_providers()[-1:]
    session = ort.InferenceSession(model_bytes("undeclared"), options, providers=providers)
    session.disable_fallback()
    assert session.get_providers() == providers
    assert session.get_session_options().intra_op_num_threads == 1
    assert ort.get_device() in ("CPU", "GPU")
    run_options = ort.RunOptions()
    run_options.log_severity_level = 3
    return [*session.run(["s", "y"], FEEDS, run_options), *session.run([], input_feed=FEEDS)]


def with_values(ort):
    session = ort.InferenceSession(model_bytes("declared"))
    x = ort.OrtValue.ortvalue_from_numpy(FEEDS["x"])
    (y,) = session.run_with_ort_values(["y"], {"x": x})
    assert (y.shape(), y.data_type(), y.is_tensor()) == ([2, 3], "tensor(float)", True)
    return session.run(None, {"x": y})


def with_binding(ort, device="cpu"):
    session = ort.InferenceSession(model_bytes("declared"))
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEEDS["x"])
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("script", [with_options, with_values, with_binding])
def test_scripts(script):
    assert_same(*both(script))


def test_any_other_device_is_the_gpu():
    assert_same(with_binding(wgonnx, "cuda"), with_binding(onnxruntime))
    value = wgonnx.OrtValue.ortvalue_from_numpy(FEEDS["x"], "cuda", 0)
    assert value.device_name() == "webgpu"
    np.testing.assert_array_equal(value.numpy(), FEEDS["x"])


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations(name):
    ours, theirs = both(lambda ort: {k: int(v) for k, v in getattr(ort, name).__members__.items()})
    assert ours.items() <= theirs.items()
