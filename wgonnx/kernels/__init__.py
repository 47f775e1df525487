"""Picks shaders and their sizes. Kernels know WGSL and the device, and nothing of ONNX."""
