"""Small models of the main kernels, with their feeds.

Figures from different machines and versions are compared by name, so a name keeps its sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Values = dict[str, Any]
Shape = Sequence[int]

WARM_UP_RUNS = 3
OPSET = 21


@dataclass(frozen=True)
class Workload:
    """A model and its feeds. The result of a built-in one is called `y`."""

    title: str
    model: Path | bytes
    feeds: Callable[[int], Values]
    """Takes the number of a run: 0 for the first warm one, and negative before that."""
    depth: int = 0
    """Multiply-adds for each element of the result."""
    weight_bytes: int = 0
    kept: dict[str, str] = field(default_factory=dict)
    """The outputs that stay on the device, and the inputs that they are the next value of."""
    cache: Values = field(default_factory=dict)
    """What those inputs start as."""
    decodes: bool = False
    """Whether the cache grows from run to run. If not, each run starts with `cache` again."""


Recipe = Callable[[], Workload]


def one_node(
    op: str,
    feeds: Sequence[Shape],
    weights: Sequence[Shape] = (),
    *,
    depth: int = 0,
    dtype: DTypeLike = np.float32,
    opset: int = OPSET,
    **attributes: Any,
) -> Workload:
    fed = {f"x{n}": _noise(*shape, dtype=dtype) for n, shape in enumerate(feeds)}
    stored = {f"w{n}": _noise(*shape, dtype=dtype) for n, shape in enumerate(weights)}
    node = helper.make_node(op, [*fed, *stored], ["y"], **attributes)
    title = " by ".join("x".join(map(str, shape)) for shape in (feeds[0], *weights[:1]))
    return _workload(title, [node], fed, stored, depth, opset=opset)


def gemm(m: int, k: int, n: int, dtype: DTypeLike = np.float32) -> Workload:
    return one_node("MatMul", [(m, k)], [(k, n)], depth=k, dtype=dtype)


def conv(side: int, channels: int, features: int, taps: int = 3, group: int = 1) -> Workload:
    x, w = (1, channels, side, side), (features, channels // group, taps, taps)
    depth = channels // group * taps * taps
    return one_node("Conv", [x], [w], depth=depth, pads=[taps // 2] * 4, group=group)


def channels_last(recipe: Recipe) -> Workload:
    """A convolution as it is inside a model, where the transposes on either side cancel."""
    workload = recipe()
    assert isinstance(workload.model, bytes)
    graph = onnx.load_from_string(workload.model).graph
    [node], [x] = graph.node, workload.feeds(0).values()
    last = [0, *range(2, x.ndim), 1]
    nodes = [
        helper.make_node("Transpose", ["x"], [node.input[0]], perm=np.argsort(last).tolist()),
        node,
        helper.make_node("Transpose", ["features"], ["y"], perm=last),
    ]
    node.output[0] = "features"
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    feeds = {"x": np.ascontiguousarray(x.transpose(last))}
    return _workload(workload.title, nodes, feeds, weights, workload.depth)


def four_bit(rows: int, size: int = 2048, block: int = 32) -> Workload:
    """A square layer, whose `accuracy_level` allows 8-bit activations."""
    codes = np.random.default_rng(0).integers(0, 256, (size, size // block, block // 2), np.uint8)
    weights = {"w": codes, "scales": _noise(size * size // block)}
    form: Values = {"K": size, "N": size, "bits": 4, "block_size": block, "accuracy_level": 4}
    node = helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **form)
    feeds = {"x": _noise(1, rows, size)}
    return _workload(f"{rows}x{size} by {size}x{size}", [node], feeds, weights, size)


def attention(width: int, *, prompt: int = 0, past: int = 0) -> Workload:
    """Causal attention for a prompt, or else for one token after `past`, with a kept cache."""
    heads, key_heads = 9, 3
    start, new = (0, prompt) if prompt else (past - WARM_UP_RUNS, 1)
    counts = {"query": heads, "key": key_heads, "value": key_heads}
    tokens = {name: _noise(1, new, count * width) for name, count in counts.items()}
    kept = {"present_key": "past_key", "present_value": "past_value"}
    cache = {name: _noise(1, key_heads, start, width) for name in kept.values()}

    def feeds(run: int) -> Values:
        keys = prompt or past + run + 1
        return tokens | {"last": np.array([keys - 1], np.int32), "total": np.array(keys, np.int32)}

    node = helper.make_node(
        "GroupQueryAttention",
        [*tokens, *cache, "last", "total"],
        ["y", *kept],
        domain="com.microsoft",
        num_heads=heads,
        kv_num_heads=key_heads,
    )
    title = f"{new} by {prompt or past} tokens, {heads} heads of {width}"
    # Each key that a query sees is multiplied twice, and a prompt's queries see half of them.
    workload = _workload(title, [node], feeds(0) | cache, {}, prompt or 2 * past, growing=[*cache])
    return replace(workload, feeds=feeds, kept=kept, cache=cache, decodes=not prompt)


def chain(length: int, size: int = 16) -> Workload:
    """Products so small that all their time is the host's."""
    names = [*(f"x{n}" for n in range(length)), "y"]
    nodes = [helper.make_node("MatMul", [names[n], "w"], [names[n + 1]]) for n in range(length)]
    rotation = np.linalg.qr(_noise(size, size)).Q  # Its powers neither overflow nor vanish.
    return _workload(f"{length} tiny products", nodes, {"x0": _noise(size, size)}, {"w": rotation})


def _noise(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Not zeros, which an engine might be clever about."""
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)


def _workload(
    title: str,
    nodes: Sequence[onnx.NodeProto],
    feeds: Values,
    weights: Values,
    depth: int = 0,
    *,
    opset: int = OPSET,
    growing: Sequence[str] = (),
) -> Workload:
    """The inputs that are `growing` may have any length along their third axis."""
    inputs = []
    for name, x in feeds.items():
        shape = [*x.shape[:2], "past", *x.shape[3:]] if name in growing else x.shape
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        inputs.append(helper.make_tensor_value_info(name, element, shape))
    result = inputs[0].type.tensor_type.elem_type
    outputs = [helper.make_tensor_value_info(name, result, None) for name in nodes[-1].output]
    constants = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, title, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    return Workload(title, model, lambda _: feeds, depth, sum(x.nbytes for x in weights.values()))


CONVOLUTIONS: dict[str, Recipe] = {
    "conv-wide": partial(conv, 56, 64, 64),
    "conv-deep": partial(conv, 7, 512, 512),
    "depthwise": partial(conv, 56, 144, 144, group=144),
}
KERNELS: dict[str, Recipe] = {
    "gemm-f32": partial(gemm, 1024, 1024, 1024),
    "gemm-f16": partial(gemm, 1024, 1024, 1024, np.float16),
    "gemm-deep": partial(gemm, 8, 4096, 1024),
    "gemv-f32": partial(gemm, 1, 2048, 2048),
    **{name: partial(channels_last, recipe) for name, recipe in CONVOLUTIONS.items()},
    "q4-prompt": partial(four_bit, 512),
    "q4-token": partial(four_bit, 1),
    "attention-prompt-64": partial(attention, 64, prompt=512),
    "attention-prompt-128": partial(attention, 128, prompt=512),
    "attention-decode-64": partial(attention, 64, past=2048),
    "attention-decode-128": partial(attention, 128, past=2048),
    "softmax": partial(one_node, "Softmax", [(4096, 1024)]),
    "layer-norm": partial(one_node, "LayerNormalization", [(4096, 768)], [(768,), (768,)]),
}
HOST_BOUND: dict[str, Recipe] = {
    "one-op": partial(one_node, "Relu", [(1024,)]),
    "chain": partial(chain, 200),
}
