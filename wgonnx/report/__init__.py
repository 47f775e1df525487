"""The measurements of `wgonnx report`, which the tools for speed share.

workloads   small models of the main kernels, with their feeds
runs        runs a workload again and again on either engine, and times that from the host
peer        ONNX Runtime's WebGPU provider
peaks       what the device can do at best
variants    a workload's GPU time with its default variants, and with its best
privacy     takes paths and user names out of an error's text
"""
