"""The unknowns of a trace: the sizes of its inputs, and the sizes that it cannot work out."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator

from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim, Expr

_OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": dim.minimum,
    "max": dim.maximum,
}


class Symbols:
    """Makes symbols and remembers their order. Invented ones get proper names at the end."""

    def __init__(self) -> None:
        self.ages: dict[Atom, int] = {}
        self.invented: set[Atom] = set()
        self._by_meaning: dict[Hashable, Expr] = {}

    def named(self, name: str) -> Expr:
        return self._entered(dim.symbol(name))

    def new(self, low: float = 0, high: float = math.inf) -> Expr:
        # Terms are ordered by their text, and the padding keeps that the order of birth.
        symbol = self._entered(dim.from_atom("symbol", (), f"?{len(self.ages):07}", low, high))
        self.invented.update(atoms(symbol))
        return symbol

    def meaning(self, key: Hashable, low: float, high: float) -> Expr:
        """One symbol for all sizes that are worked out in the same way."""
        if (key, low, high) not in self._by_meaning:
            self._by_meaning[key, low, high] = self.new(low, high)
        return self._by_meaning[key, low, high]

    def born_since(self, value: Dim, count: int) -> bool:
        """Whether it holds a symbol other than the first `count`."""
        return any(self.ages.get(atom, -1) >= count for atom in atoms(value))

    def _entered(self, symbol: Dim) -> Expr:
        assert isinstance(symbol, Expr)
        assert symbol.atom is not None
        self.ages.setdefault(symbol.atom, len(self.ages))
        return symbol


def atoms(value: Dim) -> Iterator[Atom]:
    """Every atom in an expression, each after those inside it."""
    for monomial, _ in dim.terms_of(value):
        for atom in monomial:
            for argument in atom.args:
                yield from atoms(argument)
            yield atom


def substituted(value: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    """The polynomial with something else for each of its factors."""
    if not isinstance(value, Expr):
        return value
    return dim.total(scale * dim.product(map(replace, monomial)) for monomial, scale in value.terms)


def rebuilt(atom: Atom, arguments: Iterable[Dim]) -> Dim:
    """The same operation on other arguments."""
    if not atom.args:
        return dim.as_dim(atom)
    first, second = arguments
    if atom.kind in ("//", "%") and dim.same(second, 0):
        return dim.as_dim(atom)
    return _OPERATIONS[atom.kind](first, second)


def linear_terms(value: Dim) -> Iterator[tuple[Atom, int, Dim]]:
    """Each way to write it as `scale * atom + rest`."""
    for monomial, scale in dim.terms_of(value):
        if len(monomial) == 1:
            yield monomial[0], scale, value - scale * dim.as_dim(monomial[0])
