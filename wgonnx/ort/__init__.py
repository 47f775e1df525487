"""ONNX Runtime's interface, so that its scripts run after `import wgonnx as ort`.

session, binding    the classes that scripts see
engine              what runs a model behind them
descriptions        what a session says of its model
overrides           the options that edit a model before it is loaded
trace               the file that `enable_profiling` asks for
"""

from wgonnx.ort.binding import IOBinding
from wgonnx.ort.descriptions import ModelMetadata, NodeArg
from wgonnx.ort.session import InferenceSession

__all__ = ["IOBinding", "InferenceSession", "ModelMetadata", "NodeArg"]
