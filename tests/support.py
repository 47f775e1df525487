"""Builds small models from text or from one node, and checks them against another runtime."""

import functools
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import wgonnx
from wgonnx.gpu.device import default_device
from wgonnx.gpu.queue import Queue

OPSET = 21
IR_VERSION = 10


draws = Counter()
"""How often each shape was drawn. It starts again with each module and with each test."""


def random(*shape, dtype=np.float32, low=-2, high=2, seed=None):
    """Other values on each call, so that swapped operands show, but the same in each test run."""
    if seed is None:
        draws[shape] += 1
        seed = [*shape, draws[shape], "PYTEST_CURRENT_TEST" in os.environ]
    rng = np.random.default_rng(seed)
    if np.dtype(dtype) == bool:
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind in "iu":
        return np.asarray(rng.integers(max(low, np.iinfo(dtype).min), high + 1, shape), dtype)
    return np.asarray(rng.uniform(low, high, shape)).astype(dtype)


def parse(graph, opset=OPSET, **weights):
    """A model from `name (float[n] x) => (y) { y = Relu(x) }`, with arrays as initializers."""
    imports = f'["" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3]'
    model = onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: {imports}> {graph}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def one_node(op, inputs, *, outputs=1, opset=OPSET, domain="", constants=(), **attributes):
    """A model of one node, and its feeds. None leaves an input out; `constants` are positions."""
    names = ["" if array is None else f"x{n}" for n, array in enumerate(inputs)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    stored = [numpy_helper.from_array(arrays.pop(names[n]), names[n]) for n in constants]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in arrays.items()
    ]
    results = [f"y{n}" for n in range(outputs)]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    untyped = [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph([node], op, declared, untyped, stored)
    imports = {"": OPSET, domain: opset}
    opsets = [helper.make_opsetid(*item) for item in imports.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), arrays


def ort_oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    if isinstance(want, list):
        assert len(got) == len(want)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, rtol, atol)
        return
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if "float" in want.dtype.name:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
    else:
        np.testing.assert_array_equal(got, want)


def check(model, *feed_sets, oracle=ort_oracle, rtol=1e-4, atol=1e-5):
    """Run the feeds in turn on one session, then the first again. Returns the session."""
    session, reference = wgonnx.Session(model), oracle(model)
    for feeds in (*feed_sets, feed_sets[0]):
        assert_same(list(session.run(feeds).values()), reference.run(None, feeds), rtol, atol)
    return session


def check_node(op, inputs, *, oracle=ort_oracle, rtol=1e-4, atol=1e-5, **options):
    return check(*one_node(op, inputs, **options), oracle=oracle, rtol=rtol, atol=atol)


reference_oracle = ReferenceEvaluator


def in_new_process(test, more_variables=dict):
    """Decorates a test with no arguments that could harm the process in which it runs."""

    @functools.wraps(test)
    def launch():
        code = f"from {test.__module__} import {test.__name__} as test; test.__wrapped__()"
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | more_variables()
        done = subprocess.run(
            [sys.executable, "-c", code],
            env=variables,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stderr

    return launch


class Counting:
    """`with Counting() as made:` then `made["pipelines"]`: what the device did meanwhile."""

    def __enter__(self):
        self.before = default_device().counts.copy()
        return self

    def __exit__(self, *_):
        self.counts = default_device().counts - self.before

    def __getitem__(self, name):
        return self.counts[name]


def hold_budget(monkeypatch, work):
    """Have every submit hold so much work, whatever time it takes, and slice what is longer."""
    for name in ("budget", "least", "most", "whole"):
        monkeypatch.setattr(default_device().queue.pace, name, work)


def steps_of(session):
    """The dispatches of all the plans that it has made."""
    return [step for executable in session._program.executables for step in executable.steps]


def kernels_of(session):
    return [step.dispatch.name for step in steps_of(session)]


def shaders_of(session):
    return [step.shader.source for step in steps_of(session)]


def weight_bytes(session):
    """On the device."""
    leases = {w for plan in session._program.executables for w in plan.weights.values()}
    return sum(buffer.size for lease in leases for buffer in lease.buffers)


def calls_of(function):
    """The calls that it makes, to Python and to C, but for those of waiting for the GPU."""
    count, waits = 0, []

    def note(frame, event, _):
        nonlocal count
        if frame.f_code is Queue.wait.__code__ and event in ("call", "return"):
            waits.append(frame) if event == "call" else waits.pop()
        count += not waits and event in ("call", "c_call")

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count
