"""The conditions under which a plan holds, and fast evaluation of its sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim, Expr, Relation

MAX_CHAINED = 32
"""Terms that are joined by `+`. Python's compiler recurses along such a chain."""


class Guards:
    """An oracle that answers from the present values, and remembers what it has said.

    If it `pins`, its symbols are plain numbers, and the plan holds for those values alone.
    """

    has_values = True

    def __init__(self, *, pins: bool = False) -> None:
        self._pins = pins
        self.symbols: dict[Atom, int] = {}
        self._numbers: dict[str, int] = {}
        """The place of each symbol, by its name."""
        self._repeats: Counter[str] = Counter()
        self._values: dict[Expr, int] = {}
        self._answers: dict[tuple[Expr, Relation], bool] = {}

    def symbol(self, name: str, value: int) -> Dim:
        """A new symbol. Callers make literals of 0 and 1, which decide so much."""
        label = name
        while name in self._numbers:
            self._repeats[label] += 1
            name = f"{label}#{self._repeats[label] + 1}"
        self._numbers[name] = len(self._numbers)
        expr = dim.symbol(name, low=2)
        assert expr.atom is not None
        self.symbols[expr.atom] = value
        return self.pin(expr) if self._pins else expr

    def holds(self, expr: Expr, relation: Relation) -> bool:
        value = self.hint(expr)
        answer = self._answers[expr, relation] = value == 0 if relation == "==" else value >= 0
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

    def merged(self, decide: Callable[[], Dim]) -> Dim:
        return decide()

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            return self.symbols[atom]
        value, divisor = map(dim.hint, atom.args)
        return value // divisor if atom.kind == "//" else value % divisor

    def checker(self) -> Callable[..., bool]:
        """A function of the symbols' values that tells whether every answer still stands."""
        tests = [
            f"{'' if answer else 'not '}{self._code(expr)} {relation} 0"
            for (expr, relation), answer in self._answers.items()
        ]
        return self._compile(" and ".join(tests) or "True")

    def evaluator(self, values: Sequence[Dim]) -> Callable[..., list[int]]:
        """A function from the symbols' values to these."""
        return self._compile(f"[{', '.join(map(self._code, values))}]")

    def _compile(self, code: str) -> Callable[..., Any]:
        # The text holds numbers and operators only, never a name from the model.
        parameters = ", ".join(f"s{number}" for number in range(len(self.symbols)))
        return eval(f"lambda {parameters}: {code}", {})  # type: ignore[no-any-return]

    def _code(self, value: Dim) -> str:
        terms = [
            "*".join([str(int(scale)), *map(self._atom_code, atoms)])
            for atoms, scale in dim.terms_of(value)
        ]
        if len(terms) > MAX_CHAINED:
            return f"sum([{', '.join(terms)}])"
        return f"({' + '.join(terms)})"

    def _atom_code(self, atom: Atom) -> str:
        if atom.kind == "symbol":
            return f"s{self._numbers[atom.text]}"
        return f"({atom.kind.join(map(self._code, atom.args))})"
