"""Whole random graphs, and the recipes for If and Loop, which hold graphs of their own."""

from contextlib import suppress

import numpy as np
from onnx import helper

from fuzzing import maths, views
from fuzzing.builder import RUNS, SINGLE_NOISE, Builder, Rejected, need

MAX_STEPS = 16
CHAIN_NODES = (30, 200)
ATTEMPTS_PER_STEP = 4


def random_graph(random):
    """A builder, and the values that are to be the outputs."""
    b = _started(random)
    # Graphs of a few kinds of step find faults that the full mixture would seldom reach.
    favoured = random.choice([{}, views.RECIPES, maths.RECIPES])
    recipes = {
        recipe: weight * random.random() ** 4 * (4 if recipe in favoured else 1)
        for recipe, weight in RECIPES.items()
    }
    _grow(b, random.randint(2, MAX_STEPS), recipes)
    read = {name for node in b.nodes for name in node.input}
    outputs = [x for x in b.pool[:-1] if b.chance(0.1 if x.name in read else 0.7)]
    return b, list(dict.fromkeys([*outputs, b.pool[-1]]))


def random_chain(random):
    """The same for a long line of a few kinds of step, which puts fusion's bounds to the test."""
    b = _started(random)
    b.focus = 1
    kinds = random.choices([*RECIPES], [*RECIPES.values()], k=random.randint(1, 3))
    length = random.randint(*CHAIN_NODES)
    for _ in range(length):
        if len(b.nodes) < length:
            _grow(b, 1, dict.fromkeys(kinds, 1))
    return b, b.pool[-1:]


def _started(random):
    b = Builder(random)
    while not b.pool:
        with suppress(Rejected):
            b.pool.append(b.start())
    return b


def _grow(b, steps, recipes):
    for recipe in b.random.choices([*recipes], [*recipes.values()], k=steps * ATTEMPTS_PER_STEP):
        with suppress(Rejected):
            made = recipe(b)
            b.pool += made if isinstance(made, list) else [made]
            if (steps := steps - 1) == 0:
                return


def _subgraph(b, inputs, outputs):
    outputs = [b.node("Identity", x) for x in outputs]
    need(not any(b.values[name].is_empty for name in b.needed(outputs)[1]))
    inputs, results = [x.info([None] * x.rank) for x in inputs], [x.info() for x in outputs]
    return helper.make_graph(b.needed(outputs)[0], "body", inputs, results)


def _condition(b):
    x = b.pick("fi", views.SOME_AXES, exact=True)
    match b.random.randrange(3):
        case 0:
            return b.fresh([], "bool", constant=0.2)
        case 1:
            return b.node("Greater", b.node("Size", x), x.arrays[0].size - b.random.randint(0, 1))
    return b.node("Greater", b.node("ReduceSum", x, keepdims=0), 0)


def _inherit(results, inner):
    """A result is as rough as what its subgraph made."""
    for x in results:
        x.noise = max(x.noise, *(y.noise for y in inner))
        x.scale = max(x.scale, *(y.scale for y in inner))
    return results


def branch(b):
    test, first, second = _condition(b), Builder(b.random, b), Builder(b.random, b)
    for inner in (first, second):
        _grow(inner, b.random.randint(1, 3), RECIPES)
    x = first.pool[-1]
    y = [y for y in second.pool if (y.dtype, y.rank) == (x.dtype, x.rank)][-1:]
    y = y or [second.start(x.rank, x.dtype)]
    bodies = {"then_branch": _subgraph(first, [], [x]), "else_branch": _subgraph(second, [], y)}
    return _inherit([b.node("If", test, **bodies)], [x, *y])


def loop(b):
    """The carried value keeps its shape or grows, and one value of each pass is collected."""
    x, inner = b.pick("f", range(1, 5)), Builder(b.random, b)
    count, going = inner.value([np.int64(1)] * RUNS), inner.value([True] * RUNS)
    carried = inner.value(x.arrays, max(x.noise, SINGLE_NOISE), x.scale)
    inner.pool += [count, carried]
    if b.chance(0.3):
        collected = inner.node("Cast", count, to=1)
        result = inner.node("Concat", carried, inner.node("Add", x, collected), axis=0)
    else:
        _grow(inner, b.random.randint(1, 4), RECIPES)
        collected = inner.pool[-1]
        alike = [y for y in inner.pool if (y.dtype, y.sizes) == (x.dtype, x.sizes)]
        result = inner.node(
            "Add", alike[-1], inner.node("Cast", count, to=x.info().type.tensor_type.elem_type)
        )
    more = (
        inner.node("Less", count, b.fresh([], "int64", low=0, high=1)) if b.chance(0.4) else going
    )
    body = _subgraph(inner, [count, going, carried], [more, result, collected])
    trips = b.node("Add", b.fresh([], "int64", low=0, high=0.5), 1)
    results = b.node("Loop", trips, b.constant(True), x, body=body, outputs=2)
    return _inherit([y for y in results if y.dtype.kind == "f"], [result, collected])


RECIPES = views.RECIPES | maths.RECIPES | {branch: 3, loop: 3}
