"""The cases of the self-test, by family of kernels.

Sizes are awkward on purpose: primes, and one past a tile. The arithmetic is aimed at what
drivers are known to get wrong. A new template needs a case here, and a test sees to that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import onnx
from numpy.typing import DTypeLike

from wgonnx.selftest import formulas
from wgonnx.selftest.case import Array, Case

Cases = Iterator[Case]
FAMILIES: dict[str, Callable[[], Cases]] = {}


def family(cases: Callable[[], Cases]) -> Callable[[], Cases]:
    FAMILIES[cases.__name__] = cases
    return cases


def reals(*shape: int, low: float = -1, high: float = 1, seed: int = 0) -> Array:
    return np.random.default_rng([*shape, seed]).uniform(low, high, shape).astype(np.float32)


def integers(*shape: int, low: int = 0, high: int, dtype: DTypeLike = np.int64) -> Array:
    return np.random.default_rng([*shape, high]).integers(low, high, shape).astype(dtype)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


@family
def elementwise() -> Cases:
    special = np.array([0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan], np.float32)
    yield Case("Add", [reals(3, 1, 67), reals(5, 1)], symbolic=True)
    yield Case("Where", [reals(4, 68) > 0, reals(4, 68, seed=1), reals(68)])
    for op, reach in (("Sin", 1e4), ("Cos", 1e4), ("Tan", 1.4), ("Asin", 1), ("Atan", 50)):
        yield Case(op, [reals(257, low=-reach, high=reach)])
    for op, reach in (("Tanh", 100), ("Sigmoid", 100), ("Exp", 5), ("Erf", 4), ("Gelu", 6)):
        yield Case(op, [reals(257, low=-reach, high=reach)])
    for op in ("Log", "Sqrt", "Round", "IsNaN", "IsInf"):
        yield Case(op, [special])
    yield Case("Max", [special, special[::-1]])
    yield Case("Pow", [reals(65, low=-3, high=3), integers(65, high=4, dtype=np.float32)])
    yield Case("Cast", [reals(65) * 1e3], {"to": onnx.TensorProto.FLOAT16}, tolerance=0)
    yield Case("QuantizeLinear", [reals(65) * 40, np.array(0.25, np.float32)], stored=[1])


@family
def integer() -> Cases:
    large, odd = integers(65, low=-(2**52), high=2**52), integers(65, low=-999, high=999) | 1
    for op in ("Add", "Mul", "Div", "Mod", "Less"):
        yield Case(op, [large, odd])
    yield Case("Mod", [large.astype(np.int32), odd.astype(np.int32)])
    yield Case("Mul", [large.astype(np.int8), odd.astype(np.int8)])
    yield Case("Cast", [large], {"to": onnx.TensorProto.FLOAT})


@family
def float64() -> Cases:
    x, y = (reals(3, 300, low=0.1, high=9, seed=n).astype(float) / 3 for n in (0, 1))
    for op, inputs in (("Div", [x, y]), ("Sqrt", [x]), ("Pow", [x, y]), ("Sin", [x * 1e9])):
        yield Case(op, inputs, tolerance=1e-14)
    yield Case("MatMul", [x, y.T.copy()], tolerance=1e-14)


@family
def movement() -> Cases:
    yield Case("Transpose", [reals(5, 33, 7)], {"perm": [2, 0, 1]})
    yield Case("Pad", [reals(5, 7), ints(1, 2, 3, 0)], {"mode": "reflect"}, stored=[1])
    for table in (reals(999, 7), reals(999, 7).astype(np.float16)):
        yield Case("Gather", [table, integers(33, low=-999, high=999)], stored=[0])
    yield Case("Concat", [reals(2, 5, 8), reals(2, 1, 8)], {"axis": 1}, symbolic=True, kept=True)


@family
def matmul() -> Cases:
    layer = [reals(67, 37), reals(37, 131), reals(131)]
    yield Case("Gemm", layer, stored=[1, 2], symbolic=True, spared=())
    yield Case("MatMul", [reals(2, 1, 257), reals(2, 257, 33)])
    yield Case("MatMul", [reals(9, 1031), reals(1031, 33)], stored=[1])
    yield Case(
        "MatMul", [reals(3, 132) + 2, reals(132, 37)], stored=[1], normalised=True, spared=()
    )
    halves = [reals(*shape).astype(np.float16) for shape in ((67, 36), (36, 132))]
    yield Case("MatMul", halves, stored=[1], formula=formulas.half_product, tolerance=1e-3)


@family
def quantised() -> Cases:
    codes, scales = integers(131, 3, 16, high=256, dtype=np.uint8), reals(131, 3)
    attributes = {"K": 96, "N": 131, "bits": 4, "block_size": 32}
    inputs = [reals(2, 96), codes, scales]
    formula = formulas.four_bit_product
    token = Case("com.microsoft.MatMulNBits", inputs, attributes, stored=[1, 2], formula=formula)
    yield token
    # Each block of these is whole steps of its greatest, so rounding to 8 bits changes nothing.
    steps = integers(37, 96, low=-127, high=128, dtype=np.float32)
    steps[:, ::32] = 127
    prompt = replace(token, inputs=[steps / 64, codes, scales])
    yield prompt
    rounded = attributes | {"accuracy_level": 4}
    yield replace(prompt, attributes=rounded, forced={"block product": "dots"})
    weights = integers(67, 65, low=-128, high=128, dtype=np.int8)
    inputs = [integers(9, 67, high=256, dtype=np.uint8), weights]
    yield Case("MatMulInteger", inputs, stored=[1], spared=(), forced={"byte product": "dots"})
    image = integers(1, 13, 7, 5, high=256, dtype=np.uint8)
    window = integers(37, 13, 3, 3, high=256, dtype=np.uint8)
    zeros = np.array(77, np.uint8), np.array(131, np.uint8)
    yield Case("ConvInteger", [image, window, *zeros], {"pads": [1, 1, 1, 1]}, stored=[1, 2, 3])


@family
def experts() -> Cases:
    for tokens in (2, 67):
        inputs = [reals(tokens, 37), reals(tokens, 3), reals(3, 19, 37), None, reals(3, 37, 19)]
        attributes = {"k": 1, "normalize_routing_weights": 1}
        yield Case(
            "com.microsoft.MoE", inputs, attributes, stored=[2, 4], formula=formulas.top_expert
        )


@family
def convolution() -> Cases:
    x, same = reals(1, 6, 9, 11), {"pads": [1, 1, 1, 1]}
    yield Case("Conv", [x, reals(7, 6, 3, 3), reals(7)], same, stored=[1, 2])
    yield Case("Conv", [x, reals(6, 1, 3, 3)], {"group": 6, "strides": [1, 2], **same}, stored=[1])
    yield Case("ConvTranspose", [reals(1, 3, 13), reals(3, 5, 4)], {"strides": [2]}, stored=[1])


@family
def reduction() -> Cases:
    yield Case("ReduceSum", [reals(3, 1031), ints(1)], stored=[1], symbolic=True)
    yield Case("ReduceMax", [reals(70001)])
    yield Case("ArgMax", [reals(67, 5)])
    yield Case("Softmax", [reals(5, 257) * 30])
    yield Case("LayerNormalization", [reals(5, 132) + 10, reals(132)], stored=[1])


@family
def attention() -> Cases:
    keys, values = reals(1, 2, 131, 12), reals(1, 2, 131, 8)
    yield Case("Attention", [reals(1, 4, 131, 12), keys, values], {"is_causal": 1})
    yield Case("Attention", [reals(1, 6, 1, 12), keys, values, reals(1, 131)])


@family
def spatial() -> Cases:
    x = reals(1, 5, 9, 11)
    boxes = np.array([[0, 1, 2, 7, 6], [0, 0, 0, 10, 8]], np.float32)
    yield Case("MaxPool", [x], {"kernel_shape": [3, 3], "strides": [2, 2]})
    yield Case("AveragePool", [x], {"kernel_shape": [7, 7]})
    yield Case("Resize", [x, None, None, ints(1, 5, 4, 17)], {"mode": "cubic"}, stored=[3])
    yield Case("GridSample", [x, reals(1, 3, 7, 2) * 1.2])
    bins = {"output_height": 2, "output_width": 3}
    yield Case("RoiAlign", [x, boxes[:, 1:], ints(0, 0)], bins)
    yield Case("MaxRoiPool", [x, boxes], {"pooled_shape": [1, 1]}, formula=formulas.region_maxima)
    whole = [
        np.array([[0, 0, 1, 1]], np.float32),
        np.zeros(1, np.int32),
        np.array([17, 6], np.int32),
    ]
    yield Case("com.microsoft.CropAndResize", [x, *whole], stored=[3], formula=formulas.stretched)


@family
def scan() -> Cases:
    yield Case("CumSum", [reals(3, 1031), np.array(1)], stored=[1])
    yield Case("NonZero", [reals(7, 67) > 0.5])


@family
def scatter() -> Cases:
    slots = integers(257, high=11)
    yield Case("ScatterElements", [reals(11), slots, reals(257)], {"reduction": "add"})
    wide = [integers(11, high=2**40), slots, integers(257, high=2**40)]
    yield Case("ScatterElements", wide, {"reduction": "max"})


@family
def sorting() -> Cases:
    yield Case("TopK", [reals(3, 1031), ints(70)], stored=[1], outputs=2)
    yield Case("Unique", [integers(257, high=40)], outputs=4)
    corners = reals(1, 67, 2, low=0, high=4)
    boxes, overlap = np.concatenate([corners, corners + 1], axis=2), np.array([0.3], np.float32)
    yield Case("NonMaxSuppression", [boxes, reals(1, 2, 67), ints(20), overlap], stored=[2, 3])


@family
def recurrent() -> Cases:
    for op, gates in (("LSTM", 4), ("GRU", 3)):
        inputs = [reals(5, 2, 3), reals(1, gates * 9, 3), reals(1, gates * 9, 9)]
        yield Case(op, inputs, {"hidden_size": 9}, stored=[1, 2], outputs=2)
    yield Case(
        "LinearAttention",
        [reals(2, 7, 6, seed=seed) for seed in range(3)],
        {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "scale": 1.0},
        opset=onnx.defs.onnx_opset_version(),
        formula=formulas.linear_attention,
    )


@family
def algebra() -> Cases:
    yield Case("DFT", [reals(3, 120, 2)])
    yield Case("Det", [reals(3, 9, 9)])


@family
def classical() -> Cases:
    """The operators of ai.onnx.ml."""
    table = {"keys_int64s": [2, 3, 5, 7], "values_int64s": [20, 30, 50, 70], "default_int64": -1}
    yield Case("ai.onnx.ml.LabelEncoder", [integers(67, high=9)], table)
    stump = {
        "n_targets": 1,
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.25, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [-1.0, 2.0],
    }
    yield Case(
        "ai.onnx.ml.TreeEnsembleRegressor",
        [reals(67, 2)],
        stump,
        formula=lambda x: [np.where(x[:, 1:] <= 0.25, -1, 2).astype(np.float32)],
    )
    # The odds of each pair of classes are those of these chances, which coupling must recover.
    chances = np.array([[0.6, 0.3, 0.1]], np.float32)
    machine = {
        "classlabels_ints": [0, 1, 2],
        "vectors_per_class": [1, 1, 1],
        "support_vectors": [0.0] * 3,
        "coefficients": [0.0] * 6,
        "rho": [1.0] * 3,
        "prob_a": [0.0] * 3,
        "prob_b": [float(np.log(b / a)) for a, b in combinations(chances[0], 2)],
    }
    yield Case(
        "ai.onnx.ml.SVMClassifier",
        [reals(1, 1)],
        machine,
        outputs=2,
        formula=lambda x: [ints(0), chances],
        tolerance=1e-2,
    )
