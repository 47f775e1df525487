"""ONNX's operators, one module for each family. They know tensors and kernels, but no shaders.

Other domains have a package each: `ml` and `microsoft`. These modules hold no ops:

    registry        finds the op for a node
    calling         hands it the node's inputs and attributes
    own             a user's ops
    attributes      holds attributes to the types that an op declares
    checks          validation that many families share
    windows         the geometry of convolutions and pools
    string_views    lets the ops that only move elements take strings
    memo            keeps what an op builds from its attributes
    refusals        what is left out on purpose
"""
