"""Reasoning about sizes without values, held against plain integers on random programs."""

import itertools
import operator
from random import Random

import pytest

from wgonnx.errors import MisfitError, require_fit
from wgonnx.preparation.facts import ContradictionError, Facts
from wgonnx.preparation.paths import Path, TooOpenError, explore, tidied
from wgonnx.preparation.symbols import Symbols
from wgonnx.tensor import broadcast_shapes, dim


def needing(condition, result):
    require_fit(condition, "it does not fit")
    return result


STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    dim.minimum,
    dim.maximum,
    lambda a, b: (a + b) // 2,
    lambda a, b: a // 3 + b % 2,
    lambda a, b: a if a != 0 else b,
    lambda a, b: a + 1 if a < b else b,
    lambda a, b: broadcast_shapes([a], [b])[0],
    lambda a, b: needing(a == b, a),
    lambda a, b: needing(a != b, b),
    lambda a, b: needing(a >= b, a - b),
    lambda a, b: needing(b > 0, None) or a // b,
]


def random_program(seed):
    """Steps, each on two of the values so far. These begin as 0, 1, 3 and three sizes."""
    dice = Random(seed)
    return [(dice.choice(STEPS), dice.randrange(3, 6 + n), dice.randrange(6 + n)) for n in range(6)]


def traced(program):
    symbols = Symbols()
    facts, values = Facts(symbols), [0, 1, 3, *map(symbols.named, "abc")]
    for step, i, j in program:
        with dim.consulting(Path(facts)):
            arguments = facts.simplify(values[i]), facts.simplify(values[j])
            outcome = explore(lambda _, s=step, a=arguments: s(*a), facts)
            size = outcome.size([value for _, value in outcome.survivors])
            facts = outcome.facts
            values.append(tidied(size, facts))
    with dim.consulting(Path(facts)):
        return [str(facts.simplify(value)).replace("?", "new") for value in values]


def valid_runs(program):
    for sizes in itertools.product(range(5), repeat=3):
        values = [0, 1, 3, *sizes]
        try:
            with dim.consulting(Path(Facts(Symbols()))):
                for step, i, j in program:
                    values.append(step(values[i], values[j]))
        except MisfitError:
            continue
        yield dict(zip("abc", sizes, strict=True)), values


def check_program(program):
    runs = list(valid_runs(program))
    try:
        claims = traced(program)
    except TooOpenError:
        return False
    except (MisfitError, ContradictionError):
        assert not runs
        return False
    for sizes, values in runs:
        pairs = list(zip(claims, values, strict=True))
        sizes |= {claim: value for claim, value in pairs if claim.isidentifier() and "new" in claim}
        for claim, value in pairs:
            assert eval(claim, dict(sizes)) == value, (claims, values)
    return bool(runs)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_every_claim_holds_for_every_valid_input(first):
    checked = [check_program(random_program(seed)) for seed in range(first, first + 100)]
    assert sum(checked) > 50
