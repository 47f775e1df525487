"""Symbolic integers: the sizes of tensors, and the indices that shaders compute.

A `Dim` is a plain `int` or an `Expr`, a polynomial over atoms such as `seq` or `(h + 1) // 2`.
Expressions are interned, so equal polynomials are one object and `same` is an identity test.

An `Expr` behaves like the integer it stands for. A comparison that its bounds do not decide is
put to the current `Oracle`, which looks at the present value and leaves a guard:

    if seq > 512: ...    # False today; the plan now holds only while seq <= 512
    int(seq)             # 128; the plan now holds for that one length, so avoid this
    same(seq, 1)         # False; asks only what is always true, and leaves no guard
    hint(seq)            # 128; leaves no guard, so only speed may depend on it

`minimum` and `maximum` leave a guard too, which keeps sizes simple. But one on the parity of a
size would break at every other size, so there they give an atom, which each run works out.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, reduce
from numbers import Integral
from threading import Lock
from typing import Any, Literal, Protocol, TypeAlias
from weakref import WeakValueDictionary

from wgonnx.errors import UnsupportedError

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Relation = Literal["==", ">="]

# Layers repeat, and so does their arithmetic: most of it is answered from these caches.
remember = lru_cache(maxsize=1 << 14)

MAX_TERMS = 128
"""The most terms in a product of two sums. Each further factor would double them."""
MODEST_SIZE = 1024
"""`prepare` leaves a size unknown if its arithmetic overflows or rounds at this size."""


class TooIntricateError(UnsupportedError):
    """A product is past `MAX_TERMS`. A run then takes plain numbers for its sizes."""


class Oracle(Protocol):
    """Answers what the bounds of an expression leave open."""

    has_values: bool

    def holds(self, expr: Expr, relation: Relation) -> bool:
        """Whether `expr == 0`, or `expr >= 0`."""

    def pin(self, expr: Expr) -> int:
        """The value, on which the result may depend."""

    def hint(self, expr: Expr) -> int:
        """A typical value."""

    def signs(self, expr: Expr) -> frozenset[int]:
        """Those of -1, 0 and 1 that it keeps taking as sizes grow. Only speed may depend on it."""

    def merged(self, decide: Callable[[], Dim]) -> Dim:
        """What `decide` returns. An oracle with no values joins all that it may return."""


_oracle: ContextVar[Oracle] = ContextVar("oracle")


@contextmanager
def consulting(oracle: Oracle) -> Iterator[None]:
    token = _oracle.set(oracle)
    try:
        yield
    finally:
        _oracle.reset(token)


class Atom:
    """A factor that the algebra does not look into: a symbol, an index, //, %, min or max."""

    __slots__ = ("__weakref__", "args", "high", "indexed", "kind", "low", "text")

    def __init__(self, kind: str, args: Shape, text: str, low: float, high: float) -> None:
        self.kind, self.args, self.text, self.low, self.high = kind, args, text, low, high
        self.indexed: bool = kind == "index" or any(map(is_indexed, args))


class Expr:
    """A sum of products of atoms, highest degree first."""

    __slots__ = ("__weakref__", "high", "indexed", "low", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.indexed = any(atom.indexed for monomial, _ in terms for atom in monomial)
        self.low: float = 0
        self.high: float = 0
        for monomial, coefficient in terms:
            span: tuple[float, float] = (coefficient, coefficient)
            for atom in monomial:
                ends = [a * b if a and b else 0 for a in span for b in (atom.low, atom.high)]
                span = min(ends), max(ends)
            self.low += span[0]
            self.high += span[1]

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is nothing more."""
        (monomial, coefficient), *others = self.terms
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other, 1) if is_dim(other) else NotImplemented

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1) if is_dim(other) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return _add(other, self, -1) if is_dim(other) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if is_dim(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __floordiv__(self, other: Dim) -> Dim:
        return division.divide(self, other)[0] if is_dim(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return division.divide(other, self)[0] if is_dim(other) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return division.divide(self, other)[1] if is_dim(other) else NotImplemented

    def __rmod__(self, other: int) -> Dim:
        return division.divide(other, self)[1] if is_dim(other) else NotImplemented

    def __eq__(self, other: Any) -> bool:
        return self is other or (is_dim(other) and _is_zero(self - other))

    def __ge__(self, other: Dim) -> bool:
        return _is_natural(self - other) if is_dim(other) else NotImplemented

    def __le__(self, other: Dim) -> bool:
        return _is_natural(other - self) if is_dim(other) else NotImplemented

    def __gt__(self, other: Dim) -> bool:
        return not self <= other if is_dim(other) else NotImplemented

    def __lt__(self, other: Dim) -> bool:
        return not self >= other if is_dim(other) else NotImplemented

    def __bool__(self) -> bool:
        return not _is_zero(self)

    def __index__(self) -> int:
        return _oracle.get().pin(self)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            alone = len(monomial) == 1 and coefficient == 1
            factors = [
                f"({atom.text})" if atom.kind in ("//", "%") and not alone else atom.text
                for atom in monomial
            ]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return text[3:] if text.startswith(" + ") else "-" + text[3:]


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]

_interned: WeakValueDictionary[Any, Any] = WeakValueDictionary()
_interning = Lock()


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = [term for term in terms.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return kept[0][1] if kept else 0
    key = tuple(sorted(kept, key=lambda term: (-len(term[0]), [a.text for a in term[0]])))
    with _interning:
        if (expr := _interned.get(key)) is None:
            expr = _interned[key] = Expr(key)
    return expr


def from_atom(kind: str, args: Shape, text: str, low: float, high: float) -> Dim:
    key = (kind, args, text, low, high)
    with _interning:
        if (atom := _interned.get(key)) is None:
            atom = _interned[key] = Atom(*key)
    return from_terms({(atom,): 1})


def symbol(name: str, low: float = 0) -> Expr:
    """The size that goes by this name. It is never less than `low`."""
    expr = from_atom("symbol", (), name, low, math.inf)
    assert isinstance(expr, Expr)
    return expr


def index(name: str, size: Dim) -> Dim:
    """A shader variable that runs from 0 to `size - 1`."""
    return 0 if same(size, 1) else from_atom("index", (size,), name, 0, bounds(size)[1] - 1)


def terms_of(value: Dim) -> Terms:
    return value.terms if isinstance(value, Expr) else (((), int(value)),)


def bounds(value: Dim) -> tuple[float, float]:
    return (value.low, value.high) if isinstance(value, Expr) else (value, value)


def is_dim(value: object) -> bool:
    return isinstance(value, int | Expr | Integral)


def is_indexed(value: Dim) -> bool:
    return isinstance(value, Expr) and value.indexed


def indices_in(value: Dim) -> set[Atom]:
    atoms = [atom for monomial, _ in terms_of(value) for atom in monomial if atom.indexed]
    inner = (indices_in(argument) for atom in atoms for argument in atom.args)
    return {atom for atom in atoms if atom.kind == "index"}.union(*inner)


@remember
def atoms_in(value: Dim) -> frozenset[Atom]:
    """At any depth."""
    atoms = frozenset(atom for monomial, _ in terms_of(value) for atom in monomial)
    return atoms.union(*(atoms_in(argument) for atom in atoms for argument in atom.args))


def is_fixed(values: Iterable[Dim]) -> bool:
    return not any(isinstance(value, Expr) for value in values)


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are written alike, and so are always equal."""
    return a is b or not (isinstance(a, Expr) or isinstance(b, Expr) or a != b)


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def multiple_of(value: Dim, factor: int) -> bool:
    """Whether `value` is always a multiple of `factor`."""
    return all(coefficient % factor == 0 for _, coefficient in terms_of(value))


def hint(value: Dim) -> int:
    return _oracle.get().hint(value) if isinstance(value, Expr) else value


def fits(value: Dim, low: float, high: float) -> bool:
    """Whether it lies in this range. With no values, that is asked of sizes up to `MODEST_SIZE`."""
    if not isinstance(value, Expr) or _oracle.get().has_values:
        return int(low) <= value <= int(high)
    return sum(abs(c) * (MODEST_SIZE if atoms else 1) for atoms, c in value.terms) <= high


def merged(decide: Callable[[Dim, Dim], Dim], a: Dim, b: Dim) -> Dim:
    """`decide(a, b)`. `prepare` tries its branches here, and not once more for each later axis."""
    return decide(a, b) if is_fixed((a, b)) else _oracle.get().merged(lambda: decide(a, b))


def total(values: Iterable[Dim]) -> Dim:
    """Their sum, in one pass. `sum` would build every partial sum."""
    terms: dict[Monomial, int] = {}
    for value in values:
        for monomial, coefficient in terms_of(value):
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


def product(values: Iterable[Dim]) -> Dim:
    result: Dim = reduce(operator.mul, values, 1)
    return result


def ceil_div(value: Dim, divisor: Dim) -> Dim:
    return (value + divisor - 1) // divisor


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def truncated(value: Dim, divisor: Dim) -> Dim:
    """The quotient for a positive divisor, rounded towards zero."""
    return maximum(value, 0) // divisor - maximum(-value, 0) // divisor


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    if always_natural(b - a):
        return a if kind == "min" else b
    if always_natural(a - b):
        return b if kind == "min" else a
    if _oracle.get().has_values and (signs := _signs(b - a)) != _BOTH:
        # Where they tie, the guard must take the side that other sizes will be on.
        is_ordered = not a >= b if signs == {-1} else a <= b
        least, greatest = (a, b) if is_ordered else (b, a)
        return least if kind == "min" else greatest
    a, b = sorted((a, b), key=lambda value: (not isinstance(value, Expr), str(value)))
    low, high = map(min if kind == "min" else max, bounds(a), bounds(b))
    return from_atom(kind, (a, b), f"{kind}({a}, {b})", low, high)


_BOTH = frozenset({-1, 1})


def _signs(value: Dim) -> frozenset[int]:
    return _oracle.get().signs(value) - {0} if isinstance(value, Expr) else frozenset()


def is_often_zero(value: Dim) -> bool:
    """Whether it keeps leaving 0 and coming back as sizes grow, so that a guard would not last."""
    oracle = _oracle.get()
    if not isinstance(value, Expr) or not oracle.has_values or value.low > 0:
        return False
    return 0 in (signs := oracle.signs(value)) and len(signs) > 1


@remember
def always_natural(value: Dim) -> bool:
    """Whether `value >= 0` follows from the bounds of its atoms."""
    low, high = bounds(value)
    if low >= 0 or high < 0:
        return low >= 0
    if (relaxed := division.without_a_quotient(value)) is not None and always_natural(relaxed):
        return True
    # Intervals cannot see that a*b - b >= 0. Counting each atom from its lower bound can.
    if any(atom.low == -math.inf for monomial, _ in terms_of(value) for atom in monomial):
        return False
    shifted = total(
        coefficient * product(as_dim(atom) + int(atom.low) for atom in monomial)
        for monomial, coefficient in terms_of(value)
    )
    return all(coefficient >= 0 for _, coefficient in terms_of(shifted))


@remember
def intricacy(value: Dim) -> int:
    """About how many numbers and symbols it takes to write out."""
    count = 0
    for monomial, coefficient in terms_of(value):
        count += 1 + coefficient.bit_length() // 16
        count += sum(1 + sum(map(intricacy, atom.args)) for atom in monomial)
    return count


def as_dim(atom: Atom) -> Dim:
    return from_terms({(atom,): 1})


def _is_natural(value: Dim) -> bool:
    if not isinstance(value, Expr):
        return value >= 0
    if always_natural(value):
        return True
    return not always_natural(-value - 1) and _oracle.get().holds(value, ">=")


def _is_zero(value: Dim) -> bool:
    if not isinstance(value, Expr):
        return value == 0
    return value.low <= 0 <= value.high and _oracle.get().holds(value, "==")


@remember
def _add(a: Dim, b: Dim, sign: int) -> Dim:
    terms = dict(terms_of(a))
    for monomial, coefficient in terms_of(b):
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return from_terms(terms)


@remember
def _multiply(a: Dim, b: Dim) -> Dim:
    fewer, more = sorted(len(terms_of(factor)) for factor in (a, b))
    if fewer > 1 and fewer * more > MAX_TERMS:
        raise TooIntricateError("its sizes depend on too many others to be followed")
    terms: dict[Monomial, int] = {}
    for left, left_coefficient in terms_of(a):
        for right, right_coefficient in terms_of(b):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.text))
            terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
    return from_terms(terms)


from wgonnx.tensor import division  # noqa: E402 (it builds on the above)
