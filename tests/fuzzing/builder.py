"""Grows a graph node by node, and knows the value of everything in it for several runs.

ONNX Runtime works out each node as it is added. A node that it refuses in any run is `Rejected`,
so recipes need no shape rules, and may be careless.

A size is a tuple with one number for each run. An axis whose numbers differ is symbolic.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import IR_VERSION, OPSET, ort_oracle, reference_oracle
from wgonnx.closeness import departure

RUNS = 4
MAX_ELEMENTS = 80_000
MAX_RANK = 5
MAX_FLOAT = 500
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 7, 8, 8, 12, 13, 16, 17, 31, 32, 64, 67, 130, 260]
LONG_SIZES = [512, 1023, 2049, 4100, 9001, 33_000]
"""Past the points at which kernels split their work into stages."""
DTYPES = ["float32"] * 12 + ["int64", "int64", "int32", "bool", "uint8", "int8", "float16"]

# Data is made of quarters, so sums and products are exact, and comparing them is safe.
SINGLE_NOISE, HALF_NOISE = 1e-4, 4e-3
EXACT_OPS = {
    *("Abs", "Add", "CumSum", "Einsum", "Gemm", "MatMul", "Max", "Min", "Mul", "Neg", "Sub"),
    *("Ceil", "Floor", "Round", "Sign", "Sum", "ReduceL1", "ReduceSum", "ScatterElements"),
}
MOVING_OPS = {
    *("Cast", "Clip", "Compress", "Concat", "ConstantOfShape", "DepthToSpace", "Expand", "Flatten"),
    *("Gather", "GatherElements", "GatherND", "Identity", "MaxPool", "Pad", "ReduceMax"),
    *("ReduceMin", "Relu", "Reshape", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze"),
    *("Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
# ONNX Runtime can kill the process when one of these gets an empty tensor.
NEVER_EMPTY = {
    *("ArgMax", "ArgMin", "AveragePool", "Conv", "ConvTranspose", "Einsum", "GatherElements"),
    *("GatherND", "GlobalAveragePool", "GlobalMaxPool", "GroupNormalization", "LayerNormalization"),
    *("InstanceNormalization", "BatchNormalization", "LpPool", "MaxPool", "Resize", "TopK"),
    *("ScatterElements", "ScatterND", "OneHot", "Trilu", "ReduceMean"),
}


class Rejected(Exception):  # noqa: N818
    """The step makes no sense for these values."""


def need(condition):
    if not condition:
        raise Rejected


def fixed(number):
    return (number,) * RUNS


def is_fixed(size):
    return len(set(size)) == 1


def product(sizes):
    return tuple(math.prod(size[run] for size in sizes) for run in range(RUNS))


def bulk(sizes):
    """The most elements in any run. An empty tensor takes time too, so a 0 counts as 1."""
    return max(product([[max(number, 1) for number in size] for size in sizes]))


@dataclass(eq=False)
class Value:
    name: str
    arrays: list
    noise: float = 0.0
    """How far another right answer may lie, as a share of `scale`."""
    scale: float = 1.0
    """The largest magnitude on the way to this value."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def sizes(self):
        return list(zip(*(array.shape for array in self.arrays), strict=True))

    @property
    def is_empty(self):
        return any(array.size == 0 for array in self.arrays)

    @property
    def is_wide(self):
        """Whether it holds integers that a float32 cannot."""
        wide = (array.size > 4 and np.abs(array).max() > 2**24 for array in self.arrays)
        return self.dtype.kind == "i" and any(wide)

    def info(self, shape=None):
        return helper.make_tensor_value_info(
            self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape
        )


class Builder:
    """`random` is a `random.Random`. With `outer`, it builds a subgraph."""

    def __init__(self, random, outer=None):
        self.random, self.outer = random, outer
        self.nodes = []
        self.pool = list(outer.pool) if outer else []
        """The values that later steps may build on."""
        self.focus = 0.65
        """The share of steps that build on the latest value."""
        if outer:
            self.values, self.inputs, self.weights = outer.values, outer.inputs, outer.weights
            self.symbols, self.data = outer.symbols, outer.data
        else:
            self.values, self.inputs, self.weights = {}, [], []
            self.symbols = [self._symbol() for _ in range(random.choice([0, 1, 2, 2, 3]))]
            self.data = np.random.default_rng(random.randrange(2**32))

    def chance(self, share):
        return self.random.random() < share

    def _symbol(self):
        # Sizes of 0 and 1 get plans of their own. Only the others put guards to the test.
        choices = SIZES[2 : self.random.choice([12, 16, 22])]
        choices += self.random.choice([[], [], [], [], [1] * 4, [0, 0, 0, 1], LONG_SIZES])
        return tuple(self.random.choice(choices) for _ in range(RUNS))

    def size(self):
        if self.symbols and self.chance(0.4):
            return self.random.choice(self.symbols)
        return fixed(self.random.choice([0, *LONG_SIZES]) if self.chance(0.05) else self.number())

    def number(self):
        return self.random.choice(SIZES if self.chance(0.4) else SIZES[:14])

    def value(self, arrays, noise=0.0, scale=1.0):
        value = Value(f"v{len(self.values)}", [np.asarray(a) for a in arrays], noise, scale)
        self.values[value.name] = value
        return value

    def constant(self, array, dtype=None):
        value = self.value([np.asarray(array, dtype)] * RUNS)
        self.weights.append(numpy_helper.from_array(value.arrays[0], value.name))
        return value

    def feed(self, arrays):
        value = self.value(arrays)
        self.inputs.append(value.info(list(map(self._declared, value.sizes))))
        return value

    def _declared(self, size):
        if is_fixed(size) and self.chance(0.95):
            return size[0]
        return None if self.chance(0.1) else "n" + "_".join(map(str, size))

    def fresh(self, sizes, dtype, *, constant=0.5, low=-2, high=2):
        """A new feed or, by this chance, a weight."""
        need(bulk(sizes) <= MAX_ELEMENTS)
        shapes = [[size[run] for size in sizes] for run in range(RUNS)]
        arrays = [self._noise(shape, np.dtype(dtype), low, high) for shape in shapes]
        if all(map(is_fixed, sizes)) and self.chance(constant):
            return self.constant(arrays[0])
        return self.feed(arrays)

    def _noise(self, shape, dtype, low, high):
        if dtype.kind == "f":
            return (self.data.integers(4 * low, 4 * high + 1, shape) / 4).astype(dtype)
        if dtype.kind == "b":
            return self.data.random(shape) < 0.5
        numbers = self.data.integers(4 * low, 4 * high + 1, shape)
        if dtype == np.int64 and len(shape) > 1 and self.chance(0.1):
            numbers += self.data.integers(-1, 2, shape) << 32
        return numbers.astype(dtype)

    def start(self, rank=None, dtype=None):
        rank = self.random.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 5]) if rank is None else rank
        sizes = [self.size() for _ in range(rank)]
        return self.fresh(sizes, dtype or self.random.choice(DTYPES), constant=0.15)

    def pick(self, kinds="fiub", ranks=range(MAX_RANK + 1), *, exact=False):
        """A value to build on: most often a late one, so that graphs grow deep."""
        fit = [x for x in self.pool if x.dtype.kind in kinds and x.rank in ranks]
        fit = [x for x in fit if not (exact and x.noise)]
        if not fit:
            dtype = {"f": "float32", "i": "int64", "b": "bool"}[kinds[0]]
            self.pool.append(self.start(self.random.choice(ranks), dtype))
            return self.pool[-1]
        return fit[-1] if self.chance(self.focus) else self.random.choice(fit)

    def partner(self, x, dtype=None, *, exact=False):
        """A value that broadcasts with `x`."""
        dtype = dtype or x.dtype
        fit = [y for y in self.pool if y.dtype == dtype and _broadcasts(x, y)]
        fit = [y for y in fit if not (exact and y.noise)]
        if fit and self.chance(0.6):
            return self.random.choice(fit)
        sizes = x.sizes[self.random.choice([0, self.random.randint(0, x.rank)]) :]
        return self.fresh(list(map(self._broadcast, sizes)), dtype)

    def _broadcast(self, size):
        if size == fixed(1):
            return self.size() if self.chance(0.2) else size
        if self.chance(0.05):
            return tuple(self.random.choice([1, number]) for number in size)
        return fixed(1) if self.chance(0.3) else size

    def ints(self, sizes):
        """An int64 vector: a constant, read off the shapes of other values, or fed."""
        sizes = [fixed(size) if isinstance(size, int) else size for size in sizes]
        if all(map(is_fixed, sizes)) and self.chance(0.9):
            return self.constant([size[0] for size in sizes], np.int64)
        if not sizes or self.chance(0.15):
            return self.feed([np.int64([size[run] for size in sizes]) for run in range(RUNS)])
        return self.node("Concat", *map(self._measured, sizes), axis=0)

    def _measured(self, size):
        if is_fixed(size):
            return self.constant(size[:1], np.int64)
        for x, count in itertools.product(reversed(self.pool), (1, 2)):
            for axes in itertools.combinations(range(x.rank), count):
                if product([x.sizes[axis] for axis in axes]) == size:
                    found = self.node("Gather", self.node("Shape", x), self.constant(axes))
                    return found if count == 1 else self.node("ReduceProd", found)
        return self.feed([np.int64([number]) for number in size])

    def node(self, op, *inputs, outputs=1, **attributes):
        """Add a node. Python numbers become constants of the first input's type."""
        inputs = [
            self.constant(x, inputs[0].dtype) if isinstance(x, int | float) else x for x in inputs
        ]
        results = [f"y{number}" for number in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], results, **attributes)
        sources = [self.values[name] for name in _reads(node)]
        made = [self._result(op, arrays, sources) for arrays in _evaluate(node, sources)]
        node.output[:] = [value.name for value in made]
        self.nodes.append(node)
        return made[0] if outputs == 1 else made

    def _result(self, op, arrays, sources):
        need(len({array.ndim for array in arrays}) == 1 and arrays[0].ndim <= MAX_RANK)
        need(bulk(Value("", arrays).sizes) <= MAX_ELEMENTS)
        need(not self.outer or all(array.size for array in arrays))
        if arrays[0].dtype.kind != "f":
            return self.value(arrays)
        flat = np.concatenate([array.ravel() for array in arrays]).astype(np.float64)
        largest = np.abs(flat).max(initial=1)
        need(largest <= MAX_FLOAT)
        noise = max(source.noise for source in sources)
        if arrays[0].dtype == np.float16 and (op not in MOVING_OPS or noise):
            noise = HALF_NOISE
        elif op not in MOVING_OPS and (op not in EXACT_OPS or (flat * 256 % 1).any()):
            noise = max(noise, SINGLE_NOISE)
        return self.value(arrays, noise, max(largest, *(source.scale for source in sources)))

    def model(self, outputs):
        """The model that computes these values, and the feeds of each run."""
        nodes, needed = self.needed(outputs)
        inputs = [info for info in self.inputs if info.name in needed]
        weights = [tensor for tensor in self.weights if tensor.name in needed]
        model = _model(nodes, inputs, [x.info() for x in outputs], weights)
        return model, _feeds([self.values[info.name] for info in inputs])

    def needed(self, outputs):
        nodes, names = [], {x.name for x in outputs}
        for node in reversed(self.nodes):
            if names.intersection(node.output):
                nodes.insert(0, node)
                names.update(_reads(node))
        return nodes, names


def _broadcasts(x, y):
    pairs = zip(reversed(x.sizes), reversed(y.sizes), strict=False)
    fits = all(a == b or 1 in (a, b) for pair in pairs for a, b in zip(*pair, strict=True))
    return fits and bulk(x.sizes) * bulk(y.sizes) <= 1000 * MAX_ELEMENTS


def _reads(node):
    """The names of a node's inputs, and of what its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {info.name for info in graph.input}.union(*(inner.output for inner in graph.node))
        names += [name for inner in graph.node for name in _reads(inner) if name not in own]
    return list(dict.fromkeys(names))


def _model(nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def _feeds(values):
    return [{x.name: x.arrays[run] for x in values} for run in range(RUNS)]


def _stays_small(node, sources):
    """Broadcasts and products can ask for more memory than there is, so look before running."""
    if math.prod(bulk(x.sizes) for x in sources) <= 100 * MAX_ELEMENTS:
        return True
    for run in range(RUNS):
        inputs = [x.info(x.arrays[run].shape) for x in sources]
        for info in onnx.shape_inference.infer_shapes(_model([node], inputs, [])).graph.value_info:
            shape = [axis.dim_value or 1 for axis in info.type.tensor_type.shape.dim]
            if math.prod(shape) > MAX_ELEMENTS:
                return False
    return True


def _evaluate(node, sources):
    """For each output, its array in each run."""
    empty = any(x.is_empty for x in sources)
    need(not (empty and node.op_type in NEVER_EMPTY) and _stays_small(node, sources))
    untyped = [onnx.ValueInfoProto(name=name) for name in node.output]
    model, feeds = _model([node], [x.info() for x in sources], untyped), _feeds(sources)
    try:
        oracle = ort_oracle(model)
        results = [oracle.run(None, run) for run in feeds]
        if empty or any(x.is_wide for x in sources):  # ONNX Runtime is not always right on these.
            with np.errstate(all="ignore"):
                second = [list(reference_oracle(model).run(None, run)) for run in feeds]
            need(departure(results, second) < SINGLE_NOISE)
    except Exception as error:  # ONNX Runtime's errors have no base of their own.
        raise Rejected from error
    return list(zip(*results, strict=True))
