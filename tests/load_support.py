"""Small models for the loader's tests, and the way back from a loaded graph to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from wgonnx.model import Graph, Weight

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>\n'
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>\n'


def parse(graph, *functions):
    """A model from ONNX's text syntax, with functions in the domain 'local'."""
    return onnx.parser.parse_model(HEADER + graph + "".join(LOCAL + body for body in functions))


def holding(tensor):
    """A model whose only output is this initializer, named 'w'."""
    model = parse("g () => (w) {}")
    if isinstance(tensor, np.ndarray):
        tensor = numpy_helper.from_array(tensor, "w")
    is_sparse = isinstance(tensor, onnx.SparseTensorProto)
    (model.graph.sparse_initializer if is_sparse else model.graph.initializer).append(tensor)
    return model


def external(location, **entries):
    """A model whose initializer is four floats in another file."""
    tensor = onnx.TensorProto(name="w", dims=[4], data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return holding(tensor)


def write(model, path):
    """Save a model exactly as it is, with none of onnx.save's checks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def to_proto(graph):
    """A loaded graph as protobuf again."""

    def attribute(value):
        if isinstance(value, Weight):
            return numpy_helper.from_array(value.read())
        return to_proto(value) if isinstance(value, Graph) else value

    def declare(info):
        if info.dtype is None:
            return onnx.ValueInfoProto(name=info.name)
        code = helper.np_dtype_to_tensor_dtype(info.dtype)
        if info.type.startswith("seq"):
            return helper.make_tensor_sequence_value_info(info.name, code, info.shape)
        return helper.make_tensor_value_info(info.name, code, info.shape)

    nodes = []
    for node in graph.nodes:
        attributes = {name: attribute(value) for name, value in node.attributes.items()}
        nodes.append(helper.make_node(node.op, node.inputs, node.outputs, **attributes))
    weights = [numpy_helper.from_array(value.read(), name) for name, value in graph.weights.items()]
    inputs, outputs = map(declare, graph.inputs), map(declare, graph.outputs)
    return helper.make_graph(nodes, graph.name, list(inputs), list(outputs), weights)


def run(model, feeds):
    """Run a ModelProto, or a loaded graph, in ONNX Runtime."""
    if isinstance(model, Graph):
        opset = helper.make_opsetid("", max(node.opset for node in model.walk()))
        model = helper.make_model(to_proto(model), ir_version=10, opset_imports=[opset])
        # Unlike ONNX Runtime, the checker insists on sorted nodes and on names used only once.
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = 10, {"": opset.version}
        bare = onnx.GraphProto(name="bare", node=model.graph.node, input=model.graph.input)
        bare.initializer.extend(model.graph.initializer)
        onnx.checker.check_graph(bare, context)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
