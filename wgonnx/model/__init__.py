"""The load stage: from an ONNX file to a checked, sorted `Model` whose weights wait on disk.

storage, wire, tensors   bytes: files, the protobuf wire format, element types
skeleton                 the protobuf without its large payloads
parse, link, order       plain graphs: copied out, then named, inlined and sorted
functions, limits        what is refused before it can grow
pruning, standard        services for later stages: dead nodes, ONNX's own operator bodies
"""

from wgonnx.model.graph import Graph, Model, Node, ValueInfo, Weight
from wgonnx.model.limits import MAX_ELEMENTS, MAX_RANK
from wgonnx.model.loader import load
from wgonnx.model.pruning import prune
from wgonnx.model.skeleton import Skeleton, Source, open_skeleton, stored_tensors
from wgonnx.model.standard import expand_function, has_function

__all__ = [
    "MAX_ELEMENTS",
    "MAX_RANK",
    "Graph",
    "Model",
    "Node",
    "Skeleton",
    "Source",
    "ValueInfo",
    "Weight",
    "expand_function",
    "has_function",
    "load",
    "open_skeleton",
    "prune",
    "stored_tensors",
]
