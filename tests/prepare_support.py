"""Holds a prepared model's types against the values that ONNX Runtime produces."""

import numpy as np
import onnx
from onnx import helper

import wgonnx
from support import assert_same, ort_oracle


def shape_of(info):
    tensor = info.type.tensor_type
    assert tensor.HasField("shape"), f"{info.name} has no rank"
    return [getattr(axis, axis.WhichOneof("value")) for axis in tensor.shape.dim]


def infos_of(graph):
    return {info.name: info for info in (*graph.input, *graph.value_info, *graph.output)}


def shapes_of(model):
    """The shape of every tensor of the main graph."""
    infos = infos_of(model.graph).values()
    return {info.name: shape_of(info) for info in infos if info.type.HasField("tensor_type")}


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def assert_all_declared(model):
    for graph in graphs_of(model.graph):
        infos = infos_of(graph)
        for name in (name for node in graph.node for name in node.output if name):
            assert infos[name].type.WhichOneof("value"), f"{name} has no type"


def assert_fit(model, arrays):
    """A name stands for one size throughout, and an expression for what it works out to."""
    infos, shapes = infos_of(model.graph), shapes_of(model)
    claims = []
    for name, array in arrays.items():
        if name in shapes:
            dtype = helper.tensor_dtype_to_np_dtype(infos[name].type.tensor_type.elem_type)
            assert (dtype, len(shapes[name])) == (array.dtype, array.ndim), name
            claims += [(name, *pair) for pair in zip(shapes[name], array.shape, strict=True)]
    claims = [(name, str(claim).replace(".", "_"), size) for name, claim, size in claims]
    sizes = {claim: size for _, claim, size in claims if claim.isidentifier()}
    for name, claim, size in claims:
        claimed = eval(claim, dict(sizes))
        assert claimed == size, f"{name}: {claim} is {size}, not {claimed}"


def every_value(model, feeds):
    """Run the model in ONNX Runtime, with no type left in it that could sway the answer."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    names = [name for node in bare.graph.node for name in node.output if name]
    del bare.graph.value_info[:], bare.graph.output[:]
    bare.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = ort_oracle(bare).run(None, feeds)
    return {name: np.asarray(x) for name, x in feeds.items() if not isinstance(x, list)} | dict(
        zip(names, values, strict=True)
    )


def check_prepared(model, *feed_sets, **options):
    """Prepare a model, check all that is promised of the result, and return it."""
    before = model.SerializeToString()
    prepared = wgonnx.prepare(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(prepared, full_check=True)
    assert_all_declared(prepared)
    assert wgonnx.prepare(prepared, fold_constants=options.get("fold_constants", True)) == prepared
    for feeds in feed_sets:
        assert_fit(prepared, every_value(prepared, feeds))
        assert_same(ort_oracle(prepared).run(None, feeds), ort_oracle(model).run(None, feeds))
    return prepared
