"""Well-known networks at full depth and a small width, spelt as their exporters spell them."""

import itertools

import numpy as np

from support import parse, random


class Builder:
    def __init__(self):
        self.lines, self.weights, self.numbers = [], {}, itertools.count()

    def __call__(self, op, *inputs):
        """Add a node. An input that is not a name becomes an initializer."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = f"v{next(self.numbers)}"
        self.lines.append(f"{output} = {op}({', '.join(names)})")
        return output

    def constant(self, value):
        name = f"c{next(self.numbers)}"
        self.weights[name] = np.float32(value) if isinstance(value, float) else value
        return name

    def weight(self, *shape, fan=1):
        return random(*shape, seed=next(self.numbers), low=-1.5, high=1.5) / np.float32(fan**0.5)

    def conv(self, x, before, after, taps=1, stride=1, group=1, pad=None):
        pads = [taps // 2 if pad is None else pad] * 4
        w = self.weight(after, before // group, taps, taps, fan=before // group * taps**2)
        attributes = f"pads={pads}, strides={[stride] * 2}, group={group}"
        return self(f"Conv<{attributes}>", x, w, self.weight(after, fan=16))

    def dense(self, x, before, after):
        return self(
            "Add", self.weight(after), self("MatMul", x, self.weight(before, after, fan=before))
        )

    def model(self, inputs, output):
        return parse(f"g ({inputs}) => ({output}) {{ {' '.join(self.lines)} }}", **self.weights)


def classifier(b, x, width):
    pooled = b("Flatten", b("GlobalAveragePool", x))
    logits = b("Gemm<transB=1>", pooled, b.weight(10, width, fan=width), b.weight(10))
    return b.model("float[n, 3, 64, 64] image", logits), {"image": random(1, 3, 64, 64)}


def resnet50():
    b, width = Builder(), 4
    x = b("Relu", b.conv("image", 3, width, taps=7, stride=2))
    x = b("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>", x)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            inner, stride = 4 << stage, 2 if stage and not block else 1
            y = b("Relu", b.conv(x, width, inner))
            y = b.conv(b("Relu", b.conv(y, inner, inner, 3, stride)), inner, 4 * inner)
            skip = x if block else b.conv(x, width, 4 * inner, stride=stride)
            x, width = b("Relu", b("Add", y, skip)), 4 * inner
    return classifier(b, x, width)


def mobilenetv2():
    b = Builder()

    def layer(x, before, after, taps=1, stride=1, group=1):
        edges = [taps // 2 - (stride - 1)] * 2, [taps // 2] * 2
        x = b("Pad", x, [0, 0, *edges[0], 0, 0, *edges[1]])
        return b("Clip", b.conv(x, before, after, taps, stride, group, pad=0), 0.0, 6.0)

    x, width = b.conv(layer(layer("image", 3, 8, 3, 2), 8, 8, 3, group=8), 8, 4), 4
    for after, blocks, first_stride in [
        (8, 2, 2),
        (12, 3, 2),
        (16, 4, 2),
        (20, 3, 1),
        (24, 3, 2),
        (28, 1, 1),
    ]:
        for block in range(blocks):
            wide, stride = 6 * width, 1 if block else first_stride
            y = b.conv(layer(layer(x, width, wide), wide, wide, 3, stride, wide), wide, after)
            x, width = b("Add", x, y) if block else y, after
    return classifier(b, layer(x, width, 64), 64)


WIDTH, HEADS = 32, 4


def heads_of(b, x, order):
    sizes = (b("Unsqueeze", b("Gather", b("Shape", x), axis), [0]) for axis in (0, 1))
    shape = b("Concat<axis=0>", *sizes, [HEADS], [WIDTH // HEADS])
    return b(f"Transpose<perm={order}>", b("Reshape", b.dense(x, WIDTH, WIDTH), shape))


def attention(b, x, weigh):
    q, k, v = (heads_of(b, x, order) for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    mixed = b("Transpose<perm=[0, 2, 1, 3]>", b("MatMul", weigh(q, k), v))
    return b.dense(b("Reshape", mixed, b("Shape", x)), WIDTH, WIDTH)


def minilm():
    b = Builder()

    def norm(x):
        centred = b("Sub", x, b("ReduceMean", x, [-1]))
        spread = b("Sqrt", b("Add", b("ReduceMean", b("Pow", centred, 2.0), [-1]), 1e-12))
        return b("Add", b("Mul", b("Div", centred, spread), b.weight(WIDTH)), b.weight(WIDTH))

    def weigh(q, k):
        return b("Softmax", b("Add", b("Div", b("MatMul", q, k), 2.8), shut))

    shut = b("Mul", b("Sub", 1.0, b("Cast<to=1>", b("Unsqueeze", "mask", [1, 2]))), -3e38)
    length = b("Unsqueeze", b("Gather", b("Shape", "ids"), 1), [0])
    places = b("Slice", np.arange(512)[None], [0], length, [1])
    x = b("Add", b("Gather", b.weight(200, WIDTH), "ids"), b("Gather", b.weight(2, WIDTH), "types"))
    x = norm(b("Add", x, b("Gather", b.weight(512, WIDTH), places)))
    for _ in range(6):
        x = norm(b("Add", attention(b, x, weigh), x))
        wide = b.dense(x, WIDTH, 4 * WIDTH)
        gelu = b("Mul", b("Mul", wide, b("Add", b("Erf", b("Div", wide, 2**0.5)), 1.0)), 0.5)
        x = norm(b("Add", b.dense(gelu, 4 * WIDTH, WIDTH), x))
    inputs = ", ".join(f"int64[batch, length] {name}" for name in ("ids", "mask", "types"))
    return b.model(inputs, x), sentences(1, 128)


def sentences(batch, length):
    ids = random(batch, length, dtype=np.int64, low=0, high=199)
    return {"ids": ids, "mask": (ids > 20).astype(np.int64), "types": ids % 2}


def vit():
    b = Builder()

    def norm(x):
        return b("LayerNormalization", x, b.weight(WIDTH), b.weight(WIDTH))

    def weigh(q, k):
        soft = b("Softmax", b("MatMul", b("Mul", q, 0.6), b("Mul", k, 0.6)))
        return b("Where", b("IsNaN", soft), 0.0, soft)

    patches = b("Reshape", b.conv("image", 3, WIDTH, 8, 8, pad=0), [0, WIDTH, -1])
    token = b(
        "Expand", b.weight(1, 1, WIDTH), b("Concat<axis=0>", b("Shape<end=1>", "image"), [1, 1])
    )
    x = b("Concat<axis=1>", token, b("Transpose<perm=[0, 2, 1]>", patches))
    x = b("Add", x, b.weight(1, 65, WIDTH))
    for _ in range(12):
        x = b("Add", attention(b, norm(x), weigh), x)
        x = b("Add", b.dense(b("Gelu", b.dense(norm(x), WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH), x)
    logits = b.dense(b("Gather<axis=1>", norm(x), 0), WIDTH, 10)
    return b.model("float[n, 3, 64, 64] image", logits), {"image": random(1, 3, 64, 64)}
