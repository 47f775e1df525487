"""ONNX's operators, one module for each family. They know tensors, and nothing of WGSL."""
