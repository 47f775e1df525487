"""Runs code that compares sizes without knowing them, once for each way the answers can go.

Broadcasting [a] with [3] asks `a == 3` and then `a == 1`. Two of the three paths survive, and
both give 3, so the result is [3]. Where only one path survives, its answers are facts from then
on. Where survivors disagree, the size gets a new symbol that remembers its cases.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Generic, TypeVar

from wgonnx.errors import Detour, InputError, MisfitError, ModelError, WgonnxError
from wgonnx.preparation.facts import Case, Condition, ContradictionError, Facts
from wgonnx.preparation.symbols import atoms
from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim, Expr, Relation

T = TypeVar("T")

MAX_FORKS = 64
"""Calls of one piece of code that may meet a question which no call before them met."""
MAX_SURVIVORS = 24
MAX_QUESTIONS = 512
"""Open questions along one path: past this it is a loop that only a value would end."""
MAX_ENUMERATED = 4
"""A value that must be known is tried in full if its range is no wider than this."""
MAX_CASES = 8
"""Cases that a new symbol remembers."""
MAX_CASE_DEPTH = 3
"""Symbols with cases that may be defined in terms of one another."""
SAMPLED_VALUES = (-1, 0, 0, 1, 1, 1, 2, 2, 3, 4)
"""Likely to be valid as axes, steps, counts and sizes."""
SAMPLED_RANKS = (0, 1, 2, 3, 4, 5)
LARGE_RANK = 12
"""A rank above any operand's, so that it shows in the result. It is slow to try."""


class TooOpenError(Detour):
    """The paths cannot all be tried: there are too many, or the code needs the very values."""


class Path:
    """An oracle that follows a script of answers, and then gives the first of each choice."""

    has_values = False

    def __init__(self, facts: Facts, script: Sequence[int] = (), *, unfolds: bool = True) -> None:
        self.facts = facts
        self.conditions: list[Condition] = []
        self.choices: list[int] = []
        self.forks: list[tuple[int, ...]] = []
        """The scripts of the ways that were not taken."""
        self.memory: dict[Hashable, Any] = {}
        self._script, self._unfolds = script, unfolds
        self._recalled = 0

    def choose(self, count: int) -> int:
        if len(self.choices) >= MAX_QUESTIONS:
            raise TooOpenError
        if len(self.choices) < len(self._script):
            choice = self._script[len(self.choices)]
        else:
            choice = 0
            self.forks += [(*self.choices, other) for other in range(1, count)]
        self.choices.append(choice)
        return choice

    def assume(self, *conditions: Condition) -> None:
        self.facts = self.facts.given(*conditions)
        self.conditions += conditions

    def once(self, make: Callable[[], T]) -> T:
        """What `make` gave to the other paths that came this way, so that they share symbols."""
        self._recalled += 1
        key = (*self.choices, -self._recalled)
        if key not in self.memory:
            self.memory[key] = make()
        made: T = self.memory[key]
        return made

    def holds(self, expr: Expr, relation: Relation) -> bool:
        truth = self.facts.truth(Condition(expr, relation))
        if truth is not None:
            return truth
        value = self.unfolded(expr) if self._unfolds else self.facts.simplify(expr)
        truth = self.facts.truth(Condition(value, relation))
        if truth is not None:
            return truth
        if relation == "==" and (factors := _factors(value)):
            return any(factor == 0 for factor in factors)
        answer = self.choose(2) == 0
        self.assume(Condition(value, relation, answer))
        return answer

    def pin(self, expr: Expr) -> int:
        low, high = self.facts.bounds(expr)
        if high - low >= MAX_ENUMERATED:
            raise TooOpenError
        value = int(low) + self.choose(int(high - low) + 1)
        self.assume(Condition(expr - value, "=="))
        return value

    def rank(self) -> int:
        """The rank of a tensor, or the length of a shape, where nothing says what it is."""
        raise TooOpenError

    def signs(self, expr: Expr) -> frozenset[int]:
        return frozenset()

    def hint(self, expr: Expr) -> int:
        low, high = self.facts.bounds(expr)
        return int(min(max(low, 1), high))

    def merged(self, decide: Callable[[], Dim]) -> Dim:
        outcome = explore(lambda _: decide(), self.facts, unfolds=self._unfolds)
        size = outcome.size([value for _, value in outcome.survivors])
        self.facts = outcome.facts
        return size

    def unfolded(self, value: Dim) -> Dim:
        """The value with each minimum, maximum and symbol with cases taken one way."""
        seen: set[Atom] = set()
        while True:
            value = self.facts.simplify(value)
            atom = next((a for a in atoms(value) if a not in seen and self._has_cases(a)), None)
            if atom is None:
                return value
            seen.add(atom)
            if atom.args:
                first, second = atom.args
                chosen = first if (first <= second) == (atom.kind == "min") else second
            elif cases := self.facts.possible_cases(atom):
                conditions, chosen = cases[self.choose(len(cases))]
                self.assume(*conditions)
            else:
                raise ContradictionError
            self.facts = self.facts.given(Condition(dim.as_dim(atom) - chosen, "=="))

    def _has_cases(self, atom: Atom) -> bool:
        return atom.kind in ("min", "max") or atom in self.facts.cases


class Sample(Path):
    """One path, with made-up values. It shows types and ranks, but proves nothing of sizes."""

    def __init__(self, facts: Facts, seed: int, *, tries_large_ranks: bool) -> None:
        super().__init__(facts, unfolds=False)
        self.dice = Random(seed)
        self.has_guessed_a_rank = False
        self._ranks = (*SAMPLED_RANKS, LARGE_RANK) if tries_large_ranks else SAMPLED_RANKS
        # Runs of equal sizes, as a Concat or a square kernel needs, rarely come up by chance.
        self._level = seed // 4 % 8 if seed % 4 == 0 else None

    def rank(self) -> int:
        self.has_guessed_a_rank = True
        return self.dice.choice(self._ranks)

    def choose(self, count: int) -> int:
        first = super().choose(count)
        return self.dice.randrange(count) if self._level is None else first

    def merged(self, decide: Callable[[], Dim]) -> Dim:
        """Any one way that survives will do, and costs far less than all of them."""
        facts = self.facts
        try:
            return decide()
        except (ContradictionError, MisfitError):
            self.facts = facts
            return super().merged(decide)

    def pin(self, expr: Expr) -> int:
        low, high = self.facts.bounds(expr)
        wish = self.dice.choice(SAMPLED_VALUES) if self._level is None else self._level
        value = int(min(max(wish, low), high))
        self.assume(Condition(expr - value, "=="))
        return value


@dataclass
class Outcome(Generic[T]):
    """The paths that survived, each with its result, and what holds on all of them."""

    facts: Facts
    survivors: list[tuple[Path, T]] = field(default_factory=list)

    def size(self, values: Sequence[Dim]) -> Dim:
        """One expression that is each survivor's value on that survivor's path."""
        if all(dim.same(value, values[0]) for value in values):
            return values[0]
        agreed = self.agreed(values)
        return self._by_cases(values) if agreed is None else agreed

    def agreed(self, values: Sequence[Dim]) -> Dim | None:
        pairs = [
            (path.facts, value) for (path, _), value in zip(self.survivors, values, strict=True)
        ]
        simple = [facts.simplify(value) for facts, value in pairs]
        for candidate in _candidates([*values, *simple]):
            if all(facts.equal(candidate, value) for facts, value in pairs):
                return candidate
        return None

    def _by_cases(self, values: Sequence[Dim]) -> Dim:
        paths = [path for path, _ in self.survivors]
        cases = tuple(Case(tuple(p.conditions), v) for p, v in zip(paths, values, strict=True))
        spans = [path.facts.bounds(value) for path, value in zip(paths, values, strict=True)]
        low, high = min(low for low, _ in spans), max(high for _, high in spans)
        symbol = self.facts.symbols.meaning(cases, low, high)
        if len(cases) <= MAX_CASES and self._depth(cases) < MAX_CASE_DEPTH:
            self.facts = self.facts.defining(dict.fromkeys(atoms(symbol), cases))
        return symbol

    def _depth(self, cases: Sequence[Case]) -> int:
        values = [case.value for case in cases]
        values += [condition.value for case in cases for condition in case.conditions]
        inner = {atom for value in values for atom in atoms(value) if atom in self.facts.cases}
        return max((1 + self._depth(self.facts.cases[atom]) for atom in inner), default=0)


def explore(run: Callable[[Path], T], facts: Facts, *, unfolds: bool = True) -> Outcome[T]:
    """Call `run` on every path. If each of them fails, so does this."""
    outcome: Outcome[T] = Outcome(facts)
    memory: dict[Hashable, Any] = {}
    scripts: list[tuple[int, ...]] = [()]
    failure: Exception | None = None
    forks = 0
    while scripts:
        path = Path(facts, scripts.pop(), unfolds=unfolds)
        path.memory = memory
        try:
            with dim.consulting(path):
                outcome.survivors.append((path, run(path)))
        except ContradictionError as error:
            failure = failure or error
        except WgonnxError as error:
            if not is_refusal(error):
                raise
            failure = failure if isinstance(failure, WgonnxError) else error
        forks += bool(path.forks)
        if forks > MAX_FORKS or len(outcome.survivors) > MAX_SURVIVORS:
            raise TooOpenError
        scripts += path.forks
    if not outcome.survivors:
        raise failure or ContradictionError
    outcome.facts = _shared_facts(facts, [path for path, _ in outcome.survivors])
    return outcome


def is_refusal(error: WgonnxError) -> bool:
    """Whether an op found its inputs invalid. What it lacks proves nothing about them."""
    return isinstance(error, ModelError | InputError)


def tidied(value: Dim, facts: Facts) -> Dim:
    """A shorter form of nested minima and maxima, such as a slice's clamps leave."""
    extremes = sum(atom.kind in ("min", "max") for atom in atoms(value))
    if extremes < 2 and not (extremes and len(dim.terms_of(value)) > 1):
        return value
    try:
        outcome = explore(lambda path: path.unfolded(value), facts)
    except (TooOpenError, ContradictionError, MisfitError, dim.TooIntricateError):
        return value
    agreed = outcome.agreed([unfolded for _, unfolded in outcome.survivors])
    return value if agreed is None else min(value, agreed, key=lambda form: len(str(form)))


def _shared_facts(before: Facts, paths: Sequence[Path]) -> Facts:
    first, *others = paths
    if not others:
        return first.facts
    shared = [
        condition
        for condition in dict.fromkeys(c for path in paths for c in path.conditions)
        if all(path.facts.truth(condition) for path in paths)
    ]
    facts = before.given(*shared) if shared else before
    if first.facts.cases is before.cases:
        return facts
    defined = first.facts.cases.items()
    return facts.defining({a: c for a, c in defined if all(a in p.facts.cases for p in others)})


def _candidates(values: Sequence[Dim]) -> Iterator[Dim]:
    """What a size that has these values might be, the plainest first."""
    distinct = {str(value): value for value in values}
    plain = [distinct[text] for text in sorted(distinct, key=lambda text: ("?" in text, len(text)))]
    yield from plain
    for pair in itertools.combinations(plain[:MAX_CASES], 2):
        yield dim.maximum(*pair)
        yield dim.minimum(*pair)


def _factors(value: Dim) -> list[Dim]:
    """An atom that divides every term, and what is left; nothing if that is all there is."""
    monomials = [monomial for monomial, _ in dim.terms_of(value)]
    for atom in monomials[0] if len(monomials[0]) > 1 else ():
        if all(atom in monomial for monomial in monomials):
            return [dim.as_dim(atom), value // dim.as_dim(atom)]
    return []
