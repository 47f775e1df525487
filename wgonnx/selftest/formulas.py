"""Right answers in plain NumPy, for operators that onnx.reference lacks in some releases."""

from __future__ import annotations

import numpy as np

from wgonnx.selftest.case import Array


def four_bit_product(a: Array, codes: Array, scales: Array) -> list[Array]:
    """MatMulNBits. `codes` is [N, blocks, bytes], low half first, about a zero point of 8."""
    halves = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*scales.shape, -1)
    weights = (halves.astype(np.float32) - 8) * scales[..., None]
    return [a @ weights.reshape(len(codes), -1).T]


def top_expert(x: Array, logits: Array, up: Array, _: None, down: Array) -> list[Array]:
    """MoE with one expert for each token, whose share is normalised to 1."""
    chosen = logits.argmax(1)
    inner = np.maximum(np.einsum("tnk,tk->tn", up[chosen], x), 0)
    return [np.einsum("tnk,tk->tn", down[chosen], inner)]


def half_product(a: Array, b: Array) -> list[Array]:
    """MatMul of float16, summed in float32."""
    return [(a.astype(np.float32) @ b).astype(a.dtype)]


def linear_attention(query: Array, key: Array, value: Array) -> list[Array]:
    """One head, the 'linear' rule and a scale of 1: causal attention with no softmax."""
    return [np.tril(query @ key.swapaxes(1, 2)) @ value]


def region_maxima(x: Array, boxes: Array) -> list[Array]:
    """MaxRoiPool into a single bin. A box holds both its corners."""
    maxima = [
        x[image, :, top : bottom + 1, left : right + 1].max(axis=(1, 2), keepdims=True)
        for image, left, top, right, bottom in boxes.astype(int)
    ]
    return [np.stack(maxima)]


def stretched(x: Array, boxes: Array, images: Array, size: Array) -> list[Array]:
    """CropAndResize of one box, which is the whole of the one image."""
    for axis, count in enumerate(size, 2):
        pixels = np.arange(x.shape[axis])
        places = np.linspace(0, pixels[-1], count)
        shares = np.maximum(1 - abs(places[:, None] - pixels), 0).astype(x.dtype)
        x = np.moveaxis(np.tensordot(shares, x, (1, axis)), 0, axis)
    return [x]
