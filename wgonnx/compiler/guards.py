"""The conditions under which a plan holds, and fast evaluation of its sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from wgonnx.compiler.signature import Signature
from wgonnx.tensor import dim
from wgonnx.tensor.core import ORIGIN, nodes_text
from wgonnx.tensor.dim import Atom, Dim, Expr, Relation

Answer: TypeAlias = tuple[bool, tuple[str, ...]]
"""What a comparison gave, and the nodes that made it."""


class ValueGuard(NamedTuple):
    """A plan's dependence on the elements of an argument: on their `signs`, or on all of them."""

    argument: int
    expected: object
    is_exact: bool
    origin: tuple[str, ...]

    def accepts(self, array: NDArray[Any], symbols: list[int]) -> bool:
        """Whether the plan holds for these elements. Adds the symbols that they define."""
        if self.is_exact:
            return content_of(array) == self.expected
        values = array.ravel().tolist()
        symbols += [abs(value) for value in values if abs(value) >= 2]
        return signs(values) == self.expected


def signs(values: Iterable[int]) -> list[int]:
    """An element that a plan reads is -1, 0 or 1, or else a symbol with a sign: -2 or 2 here."""
    return [max(-2, min(value, 2)) for value in values]


def content_of(array: NDArray[Any]) -> object:
    return tuple(array.flat) if array.dtype == object else array.tobytes()


class Guards:
    """An oracle that answers from the present values, and remembers what it has said.

    If it `pins`, its symbols are plain numbers, and the plan holds for those values alone.
    """

    has_values = True

    def __init__(self, *, pins: bool = False) -> None:
        self._pins = pins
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

    def merged(self, decide: Callable[[], Dim]) -> Dim:
        return decide()

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            return self.symbols[atom]
        value, divisor = map(dim.hint, atom.args)
        return value // divisor if atom.kind == "//" else value % divisor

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
        self._names = {atom: f"s{number}" for number, atom in enumerate(symbols)}
        self._on_values, self.reads_values = on_values, bool(on_values)
        self._tests = [
            (f"{'not ' * (not answer)}{self._code(x)} {sign} 0", origin)
            for (x, sign), (answer, origin) in answers.items()
        ]
        self.holds = self._compile(" and ".join(test for test, _ in self._tests) or "True")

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
            if not self._compile(test)(*values):
                return f"{nodes_text(origin) or 'a kernel'} depends on sizes that change"
        return None

    def evaluator(self, values: Iterable[Dim]) -> Callable[..., tuple[int, ...]]:
        """A function from the symbols' values to these."""
        return self._compile(f"({''.join(f'{self._code(value)}, ' for value in values)})")

    def _compile(self, code: str) -> Callable[..., Any]:
        # The text holds numbers and operators only, never a name from the model.
        parameters = ", ".join(self._names.values())
        return eval(f"lambda {parameters}: {code}", {})  # type: ignore[no-any-return]

    def _code(self, value: Dim) -> str:
        terms = dim.terms_of(value)
        return _sum(["*".join([str(int(k)), *map(self._atom, atoms)]) for atoms, k in terms])

    def _atom(self, atom: Atom) -> str:
        return self._names.get(atom) or f"({atom.kind.join(map(self._code, atom.args))})"


def _sum(terms: Sequence[str]) -> str:
    """A balanced tree, since Python's compiler recurses along a chain of `+`."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else f"({terms[0]})"
