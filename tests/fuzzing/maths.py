"""Recipes that compute. A step that jumps, such as a comparison, only gets exact values."""

import numpy as np
from onnx import helper

from fuzzing.builder import DTYPES, MAX_ELEMENTS, bulk, fixed, is_fixed, need
from fuzzing.views import SOME_AXES, any_axis, some_axes

SMOOTH = ["Tanh", "Sigmoid", "Erf", "Softsign", "LeakyRelu", "Elu", "HardSwish", "Gelu", "Sin"]
REDUCTIONS = ["Sum", "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]
EPSILON = 0.05
"""Large, so that normalising a flat row does not magnify rounding errors."""
IMAGES = [3, 4, 4, 4, 5]


def unary(b):
    x = b.pick("fiu")
    ops = ["Abs", "Neg", "Relu", "Identity"] + ["Floor", "Ceil", "Round", "Sign"] * (not x.noise)
    return b.node(b.random.choice(ops + SMOOTH * (x.dtype.kind == "f")), x)


def binary(b):
    x = b.pick("fiu")
    op = b.random.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"])
    return b.node(op, *b.random.sample([x, b.partner(x)], 2))


def divide(b):
    x = b.pick("fiu")
    divisor = b.node("Add", b.node("Abs", b.partner(x)), 1)
    need(all((array > 0).all() for array in divisor.arrays))
    return b.node("Div" if x.dtype.kind == "f" or b.chance(0.5) else "Mod", x, divisor)


def many(b):
    """More operands than one shader can bind."""
    x = b.pick("f")
    parts = [b.fresh(x.sizes, x.dtype) for _ in range(b.random.randint(3, 18))]
    return b.node(b.random.choice(["Sum", "Max", "Mean"]), x, *parts)


def compare(b):
    x = b.pick("fiu", exact=True)
    op = b.random.choice(["Less", "Greater", "Equal", "LessOrEqual"])
    test = b.node(op, x, b.partner(x, exact=True))
    if b.chance(0.3):
        return b.node(b.random.choice(["And", "Or", "Xor"]), test, b.partner(test))
    return b.node("Not", test) if b.chance(0.2) else test


def where(b):
    x = b.pick("fiu")
    return b.node("Where", b.partner(x, "bool"), *b.random.sample([x, b.partner(x)], 2))


def clip(b):
    x = b.pick("fi")
    return b.node("Clip", x, b.fresh([], x.dtype, high=0), b.fresh([], x.dtype, low=0))


def cast(b):
    dtype = np.dtype(b.random.choice(DTYPES[9:]))
    x = b.pick(exact=dtype.kind != "f")
    need(x.dtype.kind != "f" or dtype.itemsize > 1 or dtype.kind == "b")
    return b.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def quantise(b):
    x = b.pick("f", exact=True)
    scale, zero = b.constant(0.5, x.dtype), b.fresh([], b.random.choice(["int8", "uint8"]))
    return b.node("DequantizeLinear", b.node("QuantizeLinear", x, scale, zero), scale, zero)


def reduce(b):
    x = b.pick("fi", SOME_AXES)
    op = "Reduce" + b.random.choice(REDUCTIONS if x.dtype.kind == "f" else ["Sum", "Max", "Min"])
    axes = b.ints(some_axes(b, x)) if b.chance(0.9) else None
    return b.node(op, x, axes, keepdims=b.random.randint(0, 1))


def order(b):
    x = b.pick("fi", SOME_AXES, exact=True)
    axis, flag = any_axis(b, x), b.random.randint(0, 1)
    if b.chance(0.5):
        op = b.random.choice(["ArgMax", "ArgMin"])
        return b.node(op, x, axis=axis, keepdims=b.random.randint(0, 1), select_last_index=flag)
    count = b.random.choice([x.sizes[axis], min(*x.sizes[axis], b.number())])
    return b.node("TopK", x, b.ints([count]), outputs=2, axis=axis, largest=flag)


def running_sum(b):
    x = b.pick("fi", SOME_AXES)
    flags = {name: b.random.randint(0, 1) for name in ("exclusive", "reverse")}
    return b.node("CumSum", x, b.constant(any_axis(b, x)), **flags)


def _weights(b, sizes, dtype, constant=0.8):
    return b.fresh(sizes, dtype, constant=constant, low=-0.5, high=0.5)


def matmul(b):
    x = b.pick("fi" if b.chance(0.1) else "f", SOME_AXES)
    if x.rank > 1 and b.chance(0.2):
        swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        need(bulk([*x.sizes[:-1], x.sizes[-2]]) <= MAX_ELEMENTS)
        return b.node("MatMul", x, b.node("Transpose", x, perm=swapped))
    stacks = [b.random.choice([size, fixed(1)]) for size in x.sizes[:-2] * b.chance(0.3)]
    if x.rank > 1 and b.chance(0.2):
        return b.node("MatMul", _weights(b, [*stacks, b.size(), x.sizes[-2]], x.dtype), x)
    sizes = [x.sizes[-1]] if b.chance(0.1) else [*stacks, x.sizes[-1], b.size()]
    return b.node("MatMul", x, _weights(b, sizes, x.dtype))


def dense_layers(b):
    """Layers that share an input, as Q, K and V do."""
    x, layers = b.pick("f", SOME_AXES), []
    for _ in range(b.random.randint(2, 3)):
        width = fixed(b.random.choice([4, 8, 8, 12, 64, 5]))
        y = b.node("MatMul", x, _weights(b, [x.sizes[-1], width], x.dtype, 1))
        layers.append(b.node("Add", y, _weights(b, [width], x.dtype)) if b.chance(0.7) else y)
    return layers


def gemm(b):
    x, flip_a, flip_b = b.pick("f", [2]), b.random.randint(0, 1), b.random.randint(0, 1)
    sizes = [x.sizes[1 - flip_a], b.size()]
    w, bias = _weights(b, sizes[:: 1 - 2 * flip_b], x.dtype), _weights(b, sizes[1:], x.dtype)
    return b.node("Gemm", x, w, bias, transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0)


def einsum(b):
    x = b.pick("f", range(1, 5))
    letters = dict(zip("abcd", x.sizes, strict=False))
    left = "".join(letters)
    letters["z"] = b.size()
    right, result = (b.random.sample([*letters], b.random.randint(1, x.rank)) for _ in range(2))
    result = [letter for letter in result if letter in left or letter in right]
    y = _weights(b, [letters[letter] for letter in right], x.dtype)
    return b.node("Einsum", x, y, equation=f"{left},{''.join(right)}->{''.join(result)}")


def _window(b, x):
    """Attributes for a window that fits `x` in every run."""
    count, side = x.rank - 2, b.random.choice([1, 3, 3, None])
    kernel = [side or b.random.randint(1, 4) for _ in range(count)]
    strides, gaps = ([b.random.choice([1] * n + [2, 3]) for _ in kernel] for n in (4, 12))
    pads = [b.random.choice([k // 2, b.random.randrange(k)]) for k in 2 * kernel]
    for axis, size in enumerate(x.sizes[2:]):
        need(min(size) + pads[axis] + pads[axis + count] > (kernel[axis] - 1) * gaps[axis])
    window = {"kernel_shape": kernel, "strides": strides, "dilations": gaps, "pads": pads}
    if max(gaps) == 1 and all(map(int.__le__, strides, kernel)) and b.chance(0.2):
        window |= {"auto_pad": b.random.choice(["SAME_UPPER", "SAME_LOWER"]), "pads": None}
    return window


def _image(b):
    if b.chance(0.5):
        sizes = [b.random.choice([fixed(1), b.size()]), fixed(b.number()), b.size(), b.size()]
        if not any(x.rank == 4 and is_fixed(x.sizes[1]) for x in b.pool):
            return b.fresh(sizes, "float32", constant=0)
    return b.pick("f", IMAGES)


def conv(b):
    x = _image(b)
    window, channels = _window(b, x), x.sizes[1][0]
    need(is_fixed(x.sizes[1]) and channels)
    groups = b.random.choice([n for n in (1, 1, 1, 2, channels) if channels % n == 0])
    each = b.random.choice([1, 1, 2, 4]) if groups > 2 else b.number()
    transposed, kernel = b.chance(0.2), window["kernel_shape"]
    shape = [channels, each] if transposed else [groups * each, channels // groups]
    w = _weights(b, list(map(fixed, shape + kernel)), x.dtype)
    bias = _weights(b, [fixed(groups * each)], x.dtype) if b.chance(0.6) else None
    return b.node("ConvTranspose" if transposed else "Conv", x, w, bias, group=groups, **window)


def pool(b):
    x = _image(b)
    if b.chance(0.2):
        return b.node(b.random.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
    window = _window(b, x) | {"ceil_mode": b.random.randint(0, 1)}
    if b.chance(0.5):
        return b.node("MaxPool", x, **window)
    return b.node("AveragePool", x, count_include_pad=b.random.randint(0, 1), **window)


def resize(b):
    x = b.pick("f", [4])
    scales = b.constant([1, 1, *(b.random.choice([1, 2, 2, 0.5, 4]) for _ in "hw")], np.float32)
    need(all(min(size) > 1 for size in x.sizes[2:]))
    how = b.random.choice(["half_pixel", "asymmetric"])
    mode = b.random.choice(["nearest", "linear"])
    return b.node("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=how)


def softmax(b):
    x = b.pick("f", SOME_AXES)
    if b.chance(0.6):
        return b.node(b.random.choice(["Softmax", "LogSoftmax"]), x, axis=any_axis(b, x))
    axes = b.ints(some_axes(b, x))
    weights = b.node("Exp", b.node("Sub", x, b.node("ReduceMax", x, axes)))
    return b.node("Div", weights, b.node("ReduceSum", weights, axes))


def normalise(b):
    x = b.pick("f", range(2, 6))
    if b.chance(0.5):
        axis = any_axis(b, x)
        gain, bias = (b.fresh(x.sizes[axis:], x.dtype) for _ in range(2))
        return b.node("LayerNormalization", x, gain, bias, axis=axis, epsilon=EPSILON)
    gain, bias, mean, variance = (b.fresh(x.sizes[1:2], x.dtype, low=0) for _ in range(4))
    if b.chance(0.5):
        return b.node("InstanceNormalization", x, gain, bias, epsilon=EPSILON)
    return b.node("BatchNormalization", x, gain, bias, mean, variance, epsilon=EPSILON)


def spelt_out_norm(b):
    """LayerNorm and RMSNorm as exporters write them, and near misses that are neither."""
    x = b.pick("f", SOME_AXES)
    usual = b.ints([-1] if b.chance(0.6) else some_axes(b, x))

    def mean(y):
        axes = b.ints(some_axes(b, x)) if b.chance(0.1) else usual
        return b.node("ReduceMean", y, axes, keepdims=int(b.chance(0.95)))

    centred = b.node("Sub", x, mean(x)) if b.chance(0.6) else x
    square = b.node("Pow", centred, 2) if b.chance(0.5) else b.node("Mul", centred, centred)
    root = b.node("Sqrt", b.node("Add", mean(square), EPSILON))
    top = x if b.chance(0.1) else centred
    if b.chance(0.5):
        return [centred, b.node("Div", top, root)]
    return b.node("Mul", top, b.node("Mul", b.node("Reciprocal", root), b.partner(x)))


def attention(b):
    q = b.pick("f", range(2, 6))
    *stacks, _, width = q.sizes
    length, scale = b.size(), b.random.choice([0.25, -0.5])
    shared = [b.random.choice([size, size, fixed(1)]) for size in stacks]
    k = _weights(b, [*shared, width, length], q.dtype, 0.2)
    v = b.fresh([*b.random.choice([stacks, shared, []]), length, b.size()], q.dtype, constant=0.2)
    scores = b.node("MatMul", b.node("Mul", q, scale) if b.chance(0.3) else q, k)
    for _ in range(b.random.randint(0, 3)):
        match b.random.randrange(4):
            case 0:
                scores = b.node("Div", scores, 2)
            case 1:
                scores = b.node("Add", scores, b.partner(scores))
            case 2:
                scores = b.node(
                    "Where", b.partner(scores, "bool"), scores, b.constant(-30, q.dtype)
                )
            case 3:
                scores = b.node("Mul", scores, b.node("Tanh", scores))
    weights = b.node("Softmax", scores, axis=-1 if b.chance(0.9) else -2)
    return [weights] * b.chance(0.2) + [b.node("MatMul", weights, v)]


RECIPES = {
    unary: 8, binary: 14, divide: 2, many: 1, compare: 2, where: 3, clip: 1, cast: 3, quantise: 1,
    reduce: 6, order: 2, running_sum: 1, matmul: 6, dense_layers: 1, gemm: 1, einsum: 1, conv: 7,
    pool: 3, resize: 1, softmax: 2, normalise: 2, spelt_out_norm: 2, attention: 3,
}  # fmt: skip
