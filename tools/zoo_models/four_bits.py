"""Turns a model's MatMuls into MatMulNBits: 4 bits, blocks of 32, and no zero points.

Rounding each weight to its nearest level makes a small language model babble. So, as in GPTQ
(Frantar et al., 2022), rows are rounded in turn, and those still to come make up for the error,
as far as their inputs go together with the rounded one's.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from zoo_models.sources import Feeds

Matrix = NDArray[np.float32]

BLOCK, MIDDLE = 32, 8
SHRINKAGE = 0.03
"""How far to distrust correlations, which come from few samples."""


def in_four_bits(
    model: onnx.ModelProto, feeds: Callable[[ort.InferenceSession], Feeds]
) -> onnx.ModelProto:
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    products = [n for n in graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    samples = _values(model, sorted({node.input[0] for node in products}), feeds)
    for node in products:
        x, name = node.input
        weight = numpy_helper.to_array(weights[name])
        depth, width = weight.shape
        levels, scales = _rounded(weight, samples[x].reshape(-1, depth))
        nibbles = (levels.T + MIDDLE).astype(np.uint8).reshape(width, -1, BLOCK // 2, 2)
        packed = numpy_helper.from_array(nibbles[..., 0] | nibbles[..., 1] << 4, name)
        weights[name].CopyFrom(packed)
        graph.initializer.append(numpy_helper.from_array(scales.T, f"{name}_scales"))
        node.input.append(f"{name}_scales")
        node.op_type, node.domain = "MatMulNBits", "com.microsoft"
        sizes = {"K": depth, "N": width, "bits": 4, "block_size": BLOCK}
        node.attribute.extend(helper.make_attribute(*item) for item in sizes.items())
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def _values(
    model: onnx.ModelProto, names: list[str], feeds: Callable[[ort.InferenceSession], Feeds]
) -> Feeds:
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = ort.InferenceSession(model.SerializeToString())
    del model.graph.output[-len(names) :]
    return dict(zip(names, session.run(names, feeds(session)), strict=True))


def _rounded(weight: Matrix, inputs: Matrix) -> tuple[Matrix, Matrix]:
    """Levels of -8 to 7 in the shape of `weight`, and a row of scales for each block of rows."""
    moments = _moments(inputs)
    powers = np.diag(moments).astype(np.float32)
    starts = range(0, len(weight), BLOCK)
    scales = np.array([_best_scale(weight[n : n + BLOCK], powers[n : n + BLOCK]) for n in starts])
    order = np.argsort(
        -powers
    )  # The rows that matter most have the most others to make up for them.
    shares = np.linalg.cholesky(np.linalg.inv(moments[order][:, order])).T.astype(np.float32)
    rows, levels = weight[order], np.empty_like(weight)
    for start in starts:
        stop, errors = start + BLOCK, []
        for n in range(start, stop):
            scale = scales[order[n] // BLOCK]
            level = levels[order[n]] = _level(rows[n], scale)
            errors.append((rows[n] - level * scale) / shares[n, n])
            rows[n:stop] -= np.outer(shares[n, n:stop], errors[-1])
        rows[stop:] -= shares[start:stop, stop:].T @ np.array(errors)
    return levels, scales


def _moments(inputs: Matrix) -> NDArray[np.float64]:
    # A few tokens have huge values, and would otherwise be all that counts.
    rows = inputs / np.linalg.norm(inputs, axis=1, keepdims=True)
    moments = (rows.T @ rows).astype(np.float64)
    powers = np.diag(moments)
    return np.asarray(moments + np.diag(SHRINKAGE * (powers + np.median(powers))))


def _best_scale(block: Matrix, importance: Matrix) -> Matrix:
    """For each column, one that puts its largest weight near the level -8."""
    largest = np.take_along_axis(block, np.abs(block).argmax(0)[None], 0)[0]
    trials = np.where(largest == 0, 1, largest) / -np.linspace(7, 9, 9, dtype=np.float32)[:, None]
    costs = [importance @ (block - _level(block, scale) * scale) ** 2 for scale in trials]
    return np.asarray(np.take_along_axis(trials, np.argmin(costs, 0)[None], 0)[0], np.float32)


def _level(weight: Matrix, scale: Matrix) -> Matrix:
    return np.asarray(np.clip(np.rint(weight / scale), -MIDDLE, MIDDLE - 1))
