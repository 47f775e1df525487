"""Recipes that move elements about. Each takes a builder, and returns one value or several."""

import numpy as np

from fuzzing.builder import MAX_ELEMENTS, RUNS, bulk, fixed, is_fixed, need, product

SOME_AXES = range(1, 6)
HUGE = 2**63 - 1


def any_axis(b, x):
    return b.random.randrange(-x.rank, x.rank)


def some_axes(b, x):
    axes = b.random.sample(range(x.rank), b.random.choice([1, b.random.randint(1, x.rank)]))
    return [axis - x.rank * b.chance(0.3) for axis in axes]


def transpose(b):
    x = b.pick(ranks=range(2, 6))
    return b.node("Transpose", x, perm=b.random.sample(range(x.rank), x.rank))


def reshape(b):
    x = b.pick()
    sizes = x.sizes
    for _ in range(b.random.randint(1, 3)):
        axis, kind = b.random.randint(0, len(sizes)), b.random.randrange(5)
        if kind < 2:
            sizes[axis : axis + 2] = [product(sizes[axis : axis + 2])]
        elif kind < 4:
            size = product(sizes[axis : axis + 1])
            part = b.random.choice([n for n in (1, 2, 3, 4, 8) if not (np.array(size) % n).any()])
            parts = [fixed(part), tuple(number // part for number in size)]
            sizes[axis : axis + 1] = b.random.sample(parts, 2)
        else:
            b.random.shuffle(sizes)
    if sizes and b.chance(0.5):
        varying = [axis for axis, size in enumerate(sizes) if not is_fixed(size)]
        sizes[b.random.choice(varying or range(len(sizes)))] = -1
    if x.is_empty and -1 not in sizes:
        return b.node("Reshape", x, b.ints(sizes), allowzero=1)
    if x.rank and sizes[0] == x.sizes[0] and b.chance(0.5):
        sizes[0] = 0
    return b.node("Reshape", x, b.ints(sizes))


def change_rank(b):
    x = b.pick()
    units = [axis for axis, size in enumerate(x.sizes) if size == fixed(1)]
    if units and b.chance(0.5):
        return b.node("Squeeze", x, b.ints([b.random.choice(units)]))
    axis = b.random.randint(-x.rank, x.rank)
    if b.chance(0.5):
        return b.node("Flatten", x, axis=axis)
    return b.node("Unsqueeze", x, b.ints([axis]))


def slice_(b):
    x = b.pick(ranks=SOME_AXES)
    axes, rows = some_axes(b, x), []
    for _ in axes:
        step = b.random.choice([1, 1, 1, 1, 2, 3, 4, -1, -1, -2])
        first = b.random.choice([0, 0, 1, 2, 4, -3, -8, -HUGE, b.size()])
        last = b.random.choice([HUGE, HUGE, -1, -2, 3, 4, 8, b.size()])
        rows.append((first, last, step) if step > 0 else (last, first, step))
    starts, ends, steps = (b.ints(column) for column in zip(*rows, strict=True))
    return b.node("Slice", x, starts, ends, b.ints(axes), steps)


def expand(b):
    x = b.pick()
    sizes = [b.size() if size == fixed(1) else b.random.choice([size, 1]) for size in x.sizes]
    added = [b.size()] * b.chance(0.5)
    grown = [size for size, old in zip(sizes, x.sizes, strict=True) if old == fixed(1)]
    need(bulk(added + grown + x.sizes) <= MAX_ELEMENTS)
    return b.node("Expand", x, b.ints(added + sizes))


def tile(b):
    x = b.pick(ranks=SOME_AXES)
    return b.node("Tile", x, b.ints([b.random.choice([1, 1, 1, 2, 3]) for _ in x.sizes]))


def pad(b):
    x = b.pick(ranks=SOME_AXES)
    mode = b.random.choice(["constant", "constant", "constant", "edge", "reflect", "wrap"])
    need(mode == "constant" or not x.is_empty)
    widths = [0, 0, 0, 1, 2, 4] + [-1] * (mode == "constant")
    pads = [b.random.choice(widths) for _ in 2 * x.sizes]
    need(
        all(
            min(size) + min(pads[a], 0) + min(pads[a + x.rank], 0) >= 0
            for a, size in enumerate(x.sizes)
        )
    )
    fill = b.fresh([], x.dtype) if b.chance(0.5) else None
    return b.node("Pad", x, b.ints(pads), fill, mode=mode)


def concat(b):
    x = b.pick(ranks=SOME_AXES)
    axis = b.random.randrange(x.rank)

    def others(y):
        return y.dtype, y.rank, y.sizes[:axis], y.sizes[axis + 1 :]

    parts = [x]
    for _ in range(b.random.choice([0, 1, 1, 1, 2, 3, 5, 11, 20])):
        if b.chance(0.5):
            parts.append(b.random.choice([y for y in [x, *b.pool] if others(y) == others(x)]))
        else:
            parts.append(b.fresh([*x.sizes[:axis], b.size(), *x.sizes[axis + 1 :]], x.dtype))
    b.random.shuffle(parts)
    return b.node("Concat", *parts, axis=axis)


def split(b):
    x = b.pick(ranks=SOME_AXES)
    axis, count = any_axis(b, x), b.random.randint(2, 3)
    if b.chance(0.5):
        return b.node("Split", x, outputs=count, axis=axis, num_outputs=count)
    first = b.random.randint(0, min(x.sizes[axis]))
    rest = tuple(number - first for number in x.sizes[axis])
    return b.node("Split", x, b.ints([first, rest]), outputs=2, axis=axis)


def indices(b, sizes, limit):
    """Indices into an axis of size `limit`, from either end."""
    need(min(limit) > 0 and bulk(sizes) <= MAX_ELEMENTS)
    shapes = [[size[run] for size in sizes] for run in range(RUNS)]
    if all(map(is_fixed, sizes)) and b.chance(0.5):
        return b.constant(b.data.integers(-min(limit), min(limit), shapes[0]))
    return b.feed([b.data.integers(-n, n, shape) for n, shape in zip(limit, shapes, strict=True)])


def gather(b):
    x = b.pick(ranks=SOME_AXES)
    axis, sizes = any_axis(b, x), [b.size() for _ in range(b.random.randint(0, 2))]
    need(bulk(sizes + x.sizes) <= 100 * MAX_ELEMENTS)
    return b.node("Gather", x, indices(b, sizes, x.sizes[axis]), axis=axis)


def look_up(b):
    """Computed indices, brought into range."""
    x, found = b.pick(ranks=range(1, 4)), b.pick("i", range(3))
    axis = any_axis(b, x)
    need(not x.is_empty and bulk(found.sizes + x.sizes) <= 100 * MAX_ELEMENTS)
    length = b.node("Gather", b.node("Shape", x), b.constant(axis))
    return b.node("Gather", x, b.node("Mod", b.node("Cast", found, to=7), length), axis=axis)


def by_elements(b):
    x = b.pick(ranks=SOME_AXES)
    axis, sizes = any_axis(b, x), x.sizes
    sizes[axis] = b.size()
    places = indices(b, sizes, x.sizes[axis])
    if b.chance(0.6):
        return b.node("GatherElements", x, places, axis=axis)
    need(x.dtype.kind != "b")
    updates, how = b.fresh(sizes, x.dtype), b.random.choice(["add", "max", "min"])
    return b.node("ScatterElements", x, places, updates, axis=axis, reduction=how)


def by_rows(b):
    x = b.pick(ranks=SOME_AXES)
    if b.chance(0.5):
        return b.node("GatherND", x, indices(b, [b.size(), fixed(1)], x.sizes[0]))
    row, update = indices(b, [fixed(1)] * 2, x.sizes[0]), b.fresh([fixed(1), *x.sizes[1:]], x.dtype)
    return b.node("ScatterND", x, row, update)


def triangle(b):
    x = b.pick(ranks=range(2, 6))
    return b.node("Trilu", x, b.fresh([], "int64", low=-1, high=1), upper=b.random.randint(0, 1))


def blocks(b):
    x = b.pick("f", [4])
    if b.chance(0.5):
        return b.node("SpaceToDepth", x, blocksize=2)
    return b.node("DepthToSpace", x, blocksize=2, mode=b.random.choice(["DCR", "CRD"]))


def select(b):
    """Sizes that only the GPU knows."""
    x = b.pick(ranks=SOME_AXES, exact=b.chance(0.5))
    if x.noise or b.chance(0.4):
        axis = any_axis(b, x)
        return b.node("Compress", x, b.fresh([x.sizes[axis]], "bool"), axis=axis)
    found = b.node("NonZero", x)
    return found if b.chance(0.5) else b.node("GatherND", x, b.node("Transpose", found))


def from_shape(b):
    x = b.pick(ranks=SOME_AXES)
    shape = b.node("Shape", x)
    length = b.node("Gather", shape, b.constant(any_axis(b, x)))
    for _ in range(b.random.randint(0, 3)):
        op = b.random.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        length = b.node(op, length, b.random.choice([1, 2, 3, 4, 7, -2]))
    match b.random.randrange(4):
        case 0:
            return b.node("Cast", length, to=b.random.choice([1, 6, 7]))
        case 1:
            return b.node("Cast", b.node("ConstantOfShape", shape), to=b.random.choice([1, 7, 9]))
        case 2:
            stop = b.node("Unsqueeze", length, b.ints([0]))
            return b.node("Slice", x, b.ints([0]), stop, b.ints([any_axis(b, x)]))
    start, step = b.constant(b.random.randint(-1, 2)), b.random.choice([1, 1, 2, 3])
    return b.node("Cast", b.node("Range", start, length, step), to=b.random.choice([1, 7]))


RECIPES = {
    transpose: 7, reshape: 7, change_rank: 3, slice_: 6, expand: 2, tile: 1, pad: 3, concat: 5,
    split: 2, gather: 2, look_up: 1, by_elements: 2, by_rows: 1, triangle: 1, blocks: 1, select: 2,
    from_shape: 3,
}  # fmt: skip
