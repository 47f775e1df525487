"""Symbolic sizes and index arithmetic, against brute force over all indices."""

import itertools
import math
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wgonnx.compiler.guards import Guards
from wgonnx.tensor import dim, division, dtypes, views
from wgonnx.tensor.core import Tensor, postorder

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
randoms = st.randoms(use_true_random=True)
N, M = dim.symbol("n", low=2), dim.symbol("m", low=2)
SIZES = [1, 2, 2, 3, 4, 4, 6, 8, N, N, M, 2 * N, N + 1, N - 1, (N + 1) // 2, 4 * M]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


def evaluate(value, known):
    """Sums may wrap in a shader and do no harm. What it divides must fit an unsigned word."""
    total = 0
    for atoms, coefficient in dim.terms_of(value):
        total = total + coefficient * math.prod(_atom(atom, known) for atom in atoms)
    return total


def _atom(atom, known):
    if atom.kind in ("symbol", "index"):
        value = known[atom.text]
    else:
        operands = [evaluate(arg, known) for arg in atom.args]
        if atom.indexed:  # A dividend past the largest tensor would overflow at real sizes.
            assert np.all((operands[0] >= 0) & (operands[0] < known["largest"])), atom.text
        value = divmod(*operands)[atom.kind == "%"]
    assert np.all((atom.low <= value) & (value <= atom.high)), f"{atom.text} is out of bounds"
    return value


def _size(random, depth):
    """An expression, and a function that works out the same with plain integers."""
    if depth == 0 or random.random() < 0.2:
        leaf = random.choice([N, N, M, 1, 2, 3, 4, 6, -1, -3])
        return leaf, lambda known: known.get(str(leaf), leaf)
    step = random.choice([*OPERATORS, dim.minimum, dim.maximum])
    (a, left), (b, right) = _size(random, depth - 1), _size(random, depth - 1)
    if step in OPERATORS[3:] and isinstance(b, int) and b == 0:
        return a, left
    if step in OPERATORS[3:] and isinstance(b, dim.Expr) and not b > 0:
        return a, left
    return step(a, b), lambda known: step(left(known), right(known))


@seeded
@given(randoms)
def test_a_size_is_right_wherever_its_guards_hold(random):
    guards = Guards()
    for name in "nm":
        guards.symbol(name, random.randint(2, 9))
    with dim.consulting(guards):
        size, plainly = _size(random, 4)
        small = size <= 5
    holds, compiled = guards.checker().holds, guards.checker().evaluator([size])
    assert holds(*guards.symbols.values())
    low, high = dim.bounds(size)
    for n, m in itertools.product(range(2, 12), repeat=2):
        if holds(n, m):
            wanted = plainly({"n": n, "m": m})
            assert compiled(n, m) == (wanted,)
            assert low <= wanted <= high
            assert small == (wanted <= 5)


def _view(random, x):
    axis = random.randrange(x.rank)
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    match random.randrange(7):
        case 0:
            return x.permute(random.sample(range(x.rank), x.rank))
        case 1:
            return x.reshape(random.sample(x.shape, x.rank))
        case 2:
            return x.reshape([*before, dim.product([size, *after[:1]]), *after[1:]])
        case 3:
            part = random.choice([n for n in (1, 2, 3, 4) if dim.multiple_of(size, n)])
            return x.reshape([*before, *random.sample([part, size // part], 2), *after])
        case 4:
            return x.flip(axis)
    start, step = random.randint(0, 2), random.randint(1, 3)
    if not dim.always_natural(size - start - 1):
        return x
    if random.random() < 0.3:
        return x.windows(axis, dim.ceil_div(size - start, step), start + 1, step)
    return x.slice(axis, start, dim.ceil_div(size - start, step), step)


def _arranged(x, known):
    """The position in the buffer of each element of a view, by NumPy."""
    shape = [evaluate(size, known) for size in x.shape]
    if not x.sources:
        return np.arange(math.prod(shape)).reshape(shape)
    source = _arranged(x.source, known)
    if isinstance(x, views.Reshape):
        return source.reshape(shape)
    where = [np.full(shape, evaluate(start, known)) for start in x.starts]
    for coordinate, (axis, step) in zip(np.indices(shape), x.walks, strict=True):
        where[axis] += step * coordinate
    return source[tuple(where)]


@seeded
@given(randoms)
def test_a_chain_of_views_finds_each_element(random):
    guards = Guards()
    for name in "nm":
        guards.symbol(name, 3)
    with dim.consulting(guards):
        x = Tensor(random.choices(SIZES, k=random.randint(1, 3)), dtypes.FLOAT32)
        for _ in range(random.randint(1, 10)):
            x = _view(random, x)
    width = 4 if dim.multiple_of(x.size, 4) else 1
    item, lane = dim.index("item", x.size // width), random.randrange(width)
    base, place = views.located(x, tuple(division.unravel(width * item + lane, x.shape)))
    address, limit = division.ravel(place, base.shape), random.choice(SIZES)
    for n, m in [(2, 2), (3, 5), (4, 3), (7, 2)]:
        if not guards.checker().holds(n, m):
            continue
        known = {"n": n, "m": m}
        wanted = _arranged(x, known).ravel()[lane::width]
        known["item"] = np.arange(wanted.size)
        known["largest"] = max(evaluate(view.size, known) for view in postorder([x]))
        for got, want in [
            (address, wanted),
            (address // 4, wanted // 4),
            (address % 4, wanted % 4),
        ]:
            np.testing.assert_array_equal(evaluate(got, known), want, str(got))
        for coordinate in place:
            if division.within(coordinate, limit):
                assert np.all(evaluate(coordinate, known) < evaluate(limit, known))


def test_repeated_halving_is_one_division():
    size = N
    for _ in range(5):
        size = dim.ceil_div(size, 2)
    assert size is dim.ceil_div(N, 32)
