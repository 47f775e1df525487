"""The conditions under which a plan holds."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from wgonnx.compiler.evaluators import Evaluators
from wgonnx.compiler.signature import Signature
from wgonnx.tensor import dim
from wgonnx.tensor.core import ORIGIN, nodes_text
from wgonnx.tensor.dim import Atom, Dim, Expr, Relation

GROWTHS = (*range(64), *range(64, 2048, 31))
"""What is added to a size, to see whether a comparison wavers."""
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}

Answer: TypeAlias = tuple[bool, tuple[str, ...]]
"""What a comparison gave, and the nodes that made it."""


class ValueGuard(NamedTuple):
    """A plan's dependence on the elements of an argument: on a `summary`, or on their `signs`."""

    argument: int
    expected: object
    summary: Callable[[NDArray[Any]], object] | None
    origin: tuple[str, ...]

    def accepts(self, array: NDArray[Any], symbols: list[int]) -> bool:
        """Whether the plan holds for these elements. Adds the symbols that they define."""
        if self.summary:
            return self.summary(array) == self.expected
        values = array.ravel().tolist()
        symbols += [abs(value) for value in values if abs(value) >= 2]
        return signs(values) == self.expected


def signs(values: Iterable[int]) -> list[int]:
    """An element that a plan reads is -1, 0 or 1, or else a symbol with a sign: -2 or 2 here."""
    return [max(-2, min(value, 2)) for value in values]


def content_of(array: NDArray[Any]) -> object:
    return tuple(array.flat) if array.dtype == object else array.tobytes()


def is_all_ones(array: NDArray[Any]) -> bool:
    return bool((array == 1).all())


class Guards:
    """An oracle that answers from the present values, and remembers what it has said.

    If it `pins`, its symbols are plain numbers, and the plan holds for those values alone.
    If it `is_wary`, it takes any size to waver, and so leaves as few guards as it can.
    """

    has_values = True

    def __init__(self, *, pins: bool = False, is_wary: bool = False) -> None:
        self._pins, self._is_wary = pins, is_wary
        self._signs: dict[Expr, frozenset[int]] = {}
        self.symbols: dict[Atom, int] = {}
        self.on_values: list[ValueGuard] = []
        self._names: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._values: dict[Expr, int] = {}
        self._answers: dict[tuple[Expr, Relation], Answer] = {}

    def symbol(self, name: str, value: int) -> Dim:
        """A new symbol for a value of 2 or more. Callers keep 0 and 1 as literals."""
        label = name
        while name in self._names:
            self._repeats[label] += 1
            name = f"{label}#{self._repeats[label] + 1}"
        self._names.add(name)
        expr = dim.symbol(name, low=2)
        assert expr.atom is not None
        self.symbols[expr.atom] = value
        return self.pin(expr) if self._pins else expr

    def holds(self, expr: Expr, relation: Relation) -> bool:
        value = self.hint(expr)
        answer = value == 0 if relation == "==" else value >= 0
        self._answers.setdefault((expr, relation), (answer, ORIGIN.get()))
        return answer

    def pin(self, expr: Expr) -> int:
        value = self.hint(expr)
        difference = expr - value
        assert isinstance(difference, Expr)
        self.holds(difference, "==")
        return value

    def hint(self, expr: Expr) -> int:
        if (value := self._values.get(expr)) is None:
            value = self._values[expr] = dim.hint(
                sum(scale * dim.product(map(self._atom, atoms)) for atoms, scale in expr.terms)
            )
        return value

    def signs(self, expr: Expr) -> frozenset[int]:
        if self._is_wary:
            return frozenset({-1, 0, 1})
        if expr not in self._signs:
            self._signs[expr] = self._recurring_signs(expr)
        return self._signs[expr]

    def _recurring_signs(self, expr: Expr) -> frozenset[int]:
        """Only a division can make it waver. Each size is tried in turn at greater values."""
        atoms = dim.atoms_in(expr)
        if not any(atom.kind in ("//", "%") for atom in atoms):
            return frozenset()
        present = {atom: value for atom, value in self.symbols.items() if atom in atoms}
        evaluate, found = Evaluators(present).of([expr]), set()
        for atom, first in present.items():
            with suppress(ZeroDivisionError):
                values = (evaluate(*(present | {atom: first + n}).values())[0] for n in GROWTHS)
                stretches = Counter(sign for sign, _ in groupby((n > 0) - (n < 0) for n in values))
                found |= {sign for sign, count in stretches.items() if count > 1}
        return frozenset(found)

    def merged(self, decide: Callable[[], Dim]) -> Dim:
        return decide()

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            return self.symbols[atom]
        return _OPERATIONS[atom.kind](*map(dim.hint, atom.args))

    def checker(self) -> Checker:
        """What has been answered so far, in a form that no longer changes."""
        return Checker(dict(self.symbols), dict(self._answers), tuple(self.on_values))


class Checker:
    """Tells whether a plan holds for other arguments, and evaluates its sizes for them."""

    def __init__(
        self,
        symbols: Mapping[Atom, int],
        answers: Mapping[tuple[Expr, Relation], Answer],
        on_values: Sequence[ValueGuard],
    ) -> None:
        self.traced = tuple(symbols.values())
        """The values that the symbols had during the trace."""
        self._evaluators = evaluators = Evaluators(symbols)
        self.evaluator = evaluators.of
        self._on_values, self.reads_values = on_values, bool(on_values)
        self._tests = [
            (f"{'not ' * (not answer)}{evaluators.code(x)} {sign} 0", origin)
            for (x, sign), (answer, origin) in answers.items()
        ]
        self.holds = evaluators.compiled(" and ".join(test for test, _ in self._tests) or "True")

    def symbols_for(self, signature: Signature) -> tuple[int, ...] | None:
        """The values of the symbols for these arguments, or None if they break a guard."""
        values = [size for _, size in signature.symbols]
        for guard in self._on_values:
            if not guard.accepts(signature.arrays[guard.argument], values):
                return None
        symbols = tuple(values)
        return symbols if symbols == self.traced or self.holds(*symbols) else None

    def objection(self, signature: Signature) -> str | None:
        """Why the plan does not hold for these arguments."""
        values = [size for _, size in signature.symbols]
        for guard in self._on_values:
            if not guard.accepts(signature.arrays[guard.argument], values):
                return f"{nodes_text(guard.origin) or 'it'} depends on values that change"
        for test, origin in self._tests:
            if not self._evaluators.compiled(test)(*values):
                return f"{nodes_text(origin) or 'a kernel'} depends on sizes that change"
        return None
