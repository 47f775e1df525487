"""What must hold for every random graph."""

import dataclasses
import zlib
from unittest import mock

import numpy as np

import wgonnx
import wgonnx.session
from fuzzing.builder import RUNS

SMALL_BINDING = 64 << 10


def random_target(random):
    """Changes to the device's Target, the kernels' variants, and where feeds and outputs lie."""
    target = {"family": random.choice(["gpu", "cpu"]), "variant": random.randrange(4)}
    if random.random() < 0.5:
        target["max_bindings"] = 8
    if random.random() < 0.2:
        target["max_binding_bytes"] = SMALL_BINDING
    if random.random() < 0.15:
        target["disabled"] = random.choice(["fusion,patterns", "patterns", "folding,sizes"])
    if random.random() < 0.15:
        target["on_device"] = True
    return target


def open_session(model, variant=0, disabled="", **changes):
    def chooser(kernel, sizes, variants):
        return variants[variant and zlib.crc32(repr((variant, sizes)).encode()) % len(variants)]

    def target_of(device):
        return dataclasses.replace(original(device), chooser=chooser, **changes)

    original = wgonnx.session.tuned_target
    with mock.patch.object(wgonnx.session, "tuned_target", target_of):
        session = wgonnx.Session(model)
    session._program.configure(disabled=frozenset(disabled.split(",")))
    return session


def _run_on_device(session, feeds):
    kept = session.run({name: wgonnx.Array(x) for name, x in feeds.items()}, keep=True)
    return {name: x.numpy() for name, x in kept.items()}


def _assert_runs(model, feeds, outputs, on_device=False, **target):
    session = open_session(model, **target)
    for run in [*range(RUNS), 0]:
        results = _run_on_device(session, feeds[run]) if on_device else session.run(feeds[run])
        for x in outputs:
            got, want, where = results[x.name], x.arrays[run], f"{x.name} in run {run}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), where
            if x.noise:
                np.testing.assert_allclose(got, want, 0, x.noise * x.scale, err_msg=where)
            else:
                np.testing.assert_array_equal(got, want, where)


def check_answers(b, outputs, target):
    """One session gives ONNX Runtime's answers while the sizes change."""
    model, feeds = b.model(outputs)
    try:
        _assert_runs(model, feeds, outputs, **target)
    except wgonnx.UnsupportedError as error:
        if "max_binding_bytes" not in target or "this device" not in str(error):
            raise


def check_prepared(b, outputs, target):
    """The prepared model gives the same answers, and the shapes written in it are true."""
    model, feeds = b.model(outputs)
    prepared = wgonnx.prepare(model)
    graph = prepared.graph
    for run in range(RUNS):
        named = {}
        for info in (*graph.input, *graph.value_info, *graph.output):
            declared, x = info.type.tensor_type, b.values.get(info.name)
            if x is None or not declared.HasField("shape"):
                continue
            assert declared.elem_type == x.info().type.tensor_type.elem_type, info.name
            assert len(declared.shape.dim) == x.rank, info.name
            for axis, size in zip(declared.shape.dim, x.arrays[run].shape, strict=True):
                if axis.dim_param:
                    assert named.setdefault(axis.dim_param, size) == size, (info.name, axis, run)
                elif axis.HasField("dim_value"):
                    assert axis.dim_value == size, (info.name, axis, run)
    if graph.node != model.graph.node:
        _assert_runs(prepared, feeds, outputs, family=target["family"])
