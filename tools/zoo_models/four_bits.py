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
SHRINKAGE = 0.3
"""How far to distrust correlations, which come from fewer samples than there are inputs."""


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
    shares = _error_shares(inputs)
    weight, levels, scales = weight.copy(), np.empty_like(weight), []
    for start in range(0, len(weight), BLOCK):
        stop = start + BLOCK
        block, errors = weight[start:stop], []
        scale = _best_scale(block, np.diag(shares)[start:stop] ** -2)
        for row in range(start, stop):
            levels[row] = _level(weight[row], scale)
            errors.append((weight[row] - levels[row] * scale) / shares[row, row])
            weight[row:stop] -= np.outer(shares[row, row:stop], errors[-1])
        weight[stop:] -= shares[start:stop, stop:].T @ np.array(errors)
        scales.append(scale)
    return levels, np.array(scales)


def _error_shares(inputs: Matrix) -> Matrix:
    """The upper Cholesky factor of the inverse of the inputs' second moments."""
    # A few tokens have huge values, and would otherwise be all that counts.
    rows = inputs / np.linalg.norm(inputs.astype(np.float64), axis=1, keepdims=True)
    moments = rows.T @ rows
    powers = np.diag(moments)
    moments += np.diag(SHRINKAGE * (powers + np.median(powers)))
    return np.linalg.cholesky(np.linalg.inv(moments)).T.astype(np.float32)


def _best_scale(block: Matrix, importance: Matrix) -> Matrix:
    """For each column, one that puts its largest weight near the level -8."""
    largest = np.take_along_axis(block, np.abs(block).argmax(0)[None], 0)[0]
    trials = np.where(largest == 0, 1, largest) / -np.linspace(7, 9, 9, dtype=np.float32)[:, None]
    costs = [importance @ (block - _level(block, scale) * scale) ** 2 for scale in trials]
    return np.asarray(np.take_along_axis(trials, np.argmin(costs, 0)[None], 0)[0], np.float32)


def _level(weight: Matrix, scale: Matrix) -> Matrix:
    return np.asarray(np.clip(np.rint(weight / scale), -MIDDLE, MIDDLE - 1))
