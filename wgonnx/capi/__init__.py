"""Where scripts for ONNX Runtime look for its exceptions, after `import wgonnx as ort`."""

from wgonnx.capi import onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state
