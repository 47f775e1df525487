"""What is known about sizes, and what follows from it.

This is no general prover. It substitutes what is equal, keeps a range for each atom, and tries
a few inequalities. What it cannot prove is explored both ways, so a gap here costs precision
and never truth.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from wgonnx.errors import Detour
from wgonnx.preparation.symbols import Symbols, atoms, linear_terms, rebuilt, substituted
from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim, Expr, Relation
from wgonnx.tensor.division import without_a_quotient

MAX_RELATIONS = 32
"""Facts that fit neither a substitution nor a range. Past this, the oldest are forgotten."""
MAX_PROOF_DEPTH = 4
"""Divisions, minima and maxima that one proof may look into."""


class ContradictionError(Detour):
    """No input meets the assumptions."""


class Condition(NamedTuple):
    """The claim that `value == 0`, or `value >= 0`, is true or is false."""

    value: Dim
    relation: Relation
    truth: bool = True


class Case(NamedTuple):
    """The value that a symbol has where all the conditions hold."""

    conditions: tuple[Condition, ...]
    value: Dim


class Facts:
    """Never changed once it is shared: `given` and `defining` return new ones."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.cases: dict[Atom, tuple[Case, ...]] = {}
        """The symbols that stand for one of several sizes, depending on other sizes."""
        self._equal: dict[Atom, Dim] = {}
        self._ranges: dict[Atom, tuple[float, float]] = {}
        self._relations: tuple[Condition, ...] = ()
        self._forget_results()

    def given(self, *conditions: Condition) -> Facts:
        if conditions not in self._successors:
            facts = self._twin()
            facts._add_all(conditions)
            self._successors[conditions] = facts
        return self._successors[conditions]

    def defining(self, cases: Mapping[Atom, tuple[Case, ...]]) -> Facts:
        new = {atom: cases[atom] for atom in cases if atom not in self.cases}
        if not new:
            return self
        key = tuple(new)
        if key not in self._successors:
            self._successors[key] = self._twin()
            self._successors[key].cases = self.cases | new
        return self._successors[key]

    def simplify(self, value: Dim) -> Dim:
        if not isinstance(value, Expr):
            return value
        if value not in self._simple:
            self._simple[value] = value  # Equalities may go round in a circle.
            self._simple[value] = substituted(value, self._simple_atom)
        return self._simple[value]

    def bounds(self, value: Dim) -> tuple[float, float]:
        return dim.bounds(self._tight(self.simplify(value)))

    def equal(self, a: Dim, b: Dim) -> bool:
        return dim.same(a, b) or self.truth(Condition(a - b, "==")) is True

    def truth(self, condition: Condition) -> bool | None:
        """Whether the condition holds; None if that depends on the input."""
        value = self.simplify(condition.value)
        answer: bool | None = None
        if condition.relation == ">=":
            answer = True if self._natural(value) else False if self._natural(-value - 1) else None
        elif self._natural(value) and self._natural(-value):
            answer = True
        elif self._natural(value - 1) or self._natural(-value - 1) or _is_indivisible(value):
            answer = False
        else:
            for known, relation, truth in self._relations:
                if relation == "==" and (dim.same(known, value) or dim.same(known, -value)):
                    answer = truth
        return None if answer is None else answer == condition.truth

    def possible_cases(self, atom: Atom) -> list[Case]:
        return [
            case
            for case in self.cases[atom]
            if all(self.truth(condition) is not False for condition in case.conditions)
        ]

    def _twin(self) -> Facts:
        twin = copy.copy(self)
        twin._forget_results()
        return twin

    def _forget_results(self) -> None:
        self._simple: dict[Dim, Dim] = {}
        self._tightened: dict[Expr, Dim] = {}
        self._proofs: dict[tuple[Expr, int], bool] = {}
        self._successors: dict[Hashable, Facts] = {}
        """Paths begin alike, and so share these and all that they have worked out."""

    def _simple_atom(self, atom: Atom) -> Dim:
        if atom in self._equal:
            return self.simplify(self._equal[atom])
        if atom.low == atom.high:
            return int(atom.low)
        value = dim.as_dim(atom)
        if atom in self.cases:
            # Its cases may mention it. Only a call of `simplify` on itself guards against that.
            if self._simple.get(value) is not value:
                return self.simplify(value)
            options = [self.simplify(case.value) for case in self.possible_cases(atom)]
            return options[0] if len({str(option) for option in options}) == 1 else value
        arguments = [self.simplify(argument) for argument in atom.args]
        if atom.kind in ("min", "max"):
            for low, high in (arguments, arguments[::-1]):
                if self._natural(high - low):
                    return low if atom.kind == "min" else high
        if not dim.same_shape(arguments, atom.args):
            return self.simplify(rebuilt(atom, arguments))
        least, most = dim.bounds(self._tight(value))
        return int(least) if least == most else value

    def _tight(self, value: Dim) -> Dim:
        """The expression over stand-ins whose bounds are the known ranges."""
        if not isinstance(value, Expr) or not self._ranges:
            return value
        if value not in self._tightened:
            self._tightened[value] = substituted(value, self._tight_atom)
        return self._tightened[value]

    def _tight_atom(self, atom: Atom) -> Dim:
        inner = rebuilt(atom, map(self._tight, atom.args))
        if atom not in self._ranges:
            return inner
        (low, high), (least, most) = self._ranges[atom], dim.bounds(inner)
        return dim.from_atom("symbol", (), atom.text, max(low, least), min(high, most))

    def _natural(self, value: Dim, depth: int = MAX_PROOF_DEPTH) -> bool:
        """Whether `value >= 0` can be proved."""
        if not isinstance(value, Expr):
            return value >= 0
        if (value, depth) not in self._proofs:
            self._proofs[value, depth] = self._prove(value, depth)
        return self._proofs[value, depth]

    def _prove(self, value: Expr, depth: int) -> bool:
        floors = [0, *(known for known, relation, _ in self._relations if relation == ">=")]
        tight = self._tight(value)
        if any(dim.always_natural(tight - self._tight(floor)) for floor in floors):
            return True
        for atom, scale, rest in linear_terms(value) if depth else ():
            if atom.kind in ("min", "max"):
                enough = any if (atom.kind == "max") == (scale > 0) else all
                return enough(self._natural(scale * side + rest, depth - 1) for side in atom.args)
            if atom.kind == "//" and (relaxed := without_a_quotient(value)) is not None:
                return self._natural(relaxed, depth - 1)
        return False

    def _add(self, condition: Condition) -> None:
        truth = self.truth(condition)
        if truth is False:
            raise ContradictionError
        if truth:
            return
        value = self.simplify(condition.value)
        if condition.relation == ">=":
            self._add_natural(value if condition.truth else -value - 1)
        elif condition.truth:
            self._add_zero(value)
        elif self._natural(value):
            self._add_natural(value - 1)
        elif self._natural(-value):
            self._add_natural(-value - 1)
        else:
            self._relate(Condition(value, "==", False))

    def _add_natural(self, value: Dim) -> None:
        for atom, scale, rest in linear_terms(value):
            if isinstance(rest, int):
                low, high = self.bounds(dim.as_dim(atom))
                if scale > 0:
                    self._confine(atom, -(rest // scale), high)
                else:
                    self._confine(atom, low, rest // -scale)
                return
        if self._natural(-value):
            self._add_zero(value)
        else:
            self._relate(Condition(value, ">="))

    def _add_zero(self, value: Dim) -> None:
        value //= math.gcd(*(scale for _, scale in dim.terms_of(value)))
        solutions = {
            atom: -scale * rest
            for atom, scale, rest in linear_terms(value)
            if abs(scale) == 1 and atom not in atoms(rest)
        }
        if not solutions:
            self._relate(Condition(value, "=="))
            return
        atom = max(solutions, key=lambda atom: self._urge_to_replace(atom, solutions[atom]))
        self._replace(atom, solutions[atom], *self.bounds(dim.as_dim(atom)))

    def _urge_to_replace(self, atom: Atom, solution: Dim) -> tuple[bool, bool, bool, int]:
        """Keep the model's own names, plain symbols, sums over differences, and the oldest."""
        is_invented = not self.symbols.invented.isdisjoint(atoms(dim.as_dim(atom)))
        is_sum = all(scale > 0 for _, scale in dim.terms_of(solution))
        return is_invented, bool(atom.args), is_sum, self.symbols.ages.get(atom, 0)

    def _confine(self, atom: Atom, low: float, high: float) -> None:
        if low == high:
            self._replace(atom, int(low), low, high)
            return
        self._add_all(_dividend_limits(atom, low, high))
        self._ranges = self._ranges | {atom: (low, high)}
        self._reconsider()

    def _replace(self, atom: Atom, value: Dim, low: float, high: float) -> None:
        self._equal = self._equal | {atom: value}
        self._reconsider()
        self._add_all(_limits(value, low, high))
        if isinstance(value, int):
            self._add_all(_dividend_limits(atom, value, value))

    def _relate(self, condition: Condition) -> None:
        self._relations = (*self._relations, condition)[-MAX_RELATIONS:]
        self._forget_results()

    def _reconsider(self) -> None:
        """With more known, a relation may have become a range, or a contradiction."""
        relations, self._relations = self._relations, ()
        self._forget_results()
        self._add_all(relations)

    def _add_all(self, conditions: Iterable[Condition]) -> None:
        for condition in conditions:
            self._add(condition)


def _limits(value: Dim, low: float, high: float) -> list[Condition]:
    ends = ((1, low), (-1, high))
    return [Condition(sign * (value - int(end)), ">=") for sign, end in ends if math.isfinite(end)]


def _dividend_limits(atom: Atom, low: float, high: float) -> list[Condition]:
    """What the range of a quotient says about its dividend."""
    if atom.kind != "//" or not isinstance(divisor := atom.args[1], int):
        return []
    return _limits(atom.args[0], low * divisor, (high + 1) * divisor - 1)


def _is_indivisible(value: Dim) -> bool:
    """As 2*n + 1, which no integer makes zero."""
    step = math.gcd(*(scale for monomial, scale in dim.terms_of(value) if monomial))
    return step > 1 and not dim.multiple_of(value, step)
