"""Floor division of symbolic integers, and with it the index arithmetic of reshapes.

Division is slow on a GPU and hides which addresses lie side by side, so it is worked out here
wherever the ranges of the indices allow. With `column < 64`:

    (64*row + column) // 64   is   row
    (4*quad + 1) % 64         is   4*(quad % 16) + 1, so four neighbours share one vec4 load

Shaders divide unsigned words. No rule may therefore leave a dividend that holds an index and
can be negative where the original was not, or can be greater than the original and overflow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim, Expr, Monomial, Shape


@dim.remember
def divide(value: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`divmod` for a positive divisor."""
    if not isinstance(divisor, Expr):
        if not isinstance(value, Expr):
            return divmod(value, divisor)
        if divisor <= 0:
            quotient, rest = divide(-value, -divisor) if divisor else divmod(0, 0)
            return quotient, -rest
    quotient, rest = _split(value, divisor)
    if dim.same(rest, 0) or within(rest, divisor):
        return quotient, rest
    if within(rest + divisor, divisor):
        return quotient - 1, rest + divisor
    if dim.is_indexed(rest) and (_may_be_negative(rest) or _may_be_negative(quotient)):
        quotient, rest = 0, value
    for factor in _shared_factors(rest, divisor):
        coarse, fine = _split(rest, factor)
        if within(fine, factor):
            more, left = divide(coarse, divisor // factor)
            return quotient + more, left * factor + fine
    return quotient + _quotient_atom(rest, divisor), _remainder_atom(rest, divisor)


def within(value: Dim, size: Dim) -> bool:
    """Whether `0 <= value < size` always holds."""
    low, high = _extent(value)
    return dim.always_natural(low) and dim.always_natural(size - 1 - high)


def without_a_quotient(value: Dim) -> Dim | None:
    """A size with one `//` fewer, such that `value >= 0` wherever that size is.

    It shows that `n - 2*(n // 2) >= 0`. Otherwise each strided layer would leave a guard on the
    parity of its input, and nearly every new size of image would need a new plan.
    """
    for monomial, scale in () if dim.is_indexed(value) else dim.terms_of(value):
        if len(monomial) == 1 and monomial[0].kind == "//":
            dividend, divisor = monomial[0].args
            if isinstance(divisor, int):
                # The quotient times the divisor is less than the dividend by under one divisor.
                worst = dividend - (divisor - 1 if scale > 0 else 0)
                others = value - scale * dim.as_dim(monomial[0])
                return divisor * others + scale * worst + divisor - 1
    return None


def _may_be_negative(value: Dim) -> bool:
    return not dim.always_natural(_extent(value)[0])


def unravel(position: Dim, shape: Sequence[Dim]) -> list[Dim]:
    """The coordinates of a row-major position."""
    coordinates: list[Dim] = [0] * len(shape)
    # The outermost axis that counts at all takes what is left, with no remainder to work out.
    first = next((axis for axis, size in enumerate(shape) if not dim.same(size, 1)), None)
    if first is not None:
        for axis in reversed(range(first + 1, len(shape))):
            position, coordinates[axis] = divide(position, shape[axis])
        coordinates[first] = position
    return coordinates


@dim.remember
def ravel(coordinates: Shape, shape: Shape) -> Dim:
    """The row-major position of coordinates. It undoes `unravel`, leaving no division."""
    position: Dim = 0
    for coordinate, size in zip(coordinates, shape, strict=True):
        position = position * size + coordinate
    while (simpler := _without_a_remainder(position)) is not None:
        position = simpler
    return position


@dim.remember
def by_index(value: Dim) -> tuple[tuple[Monomial, Dim], ...]:
    """`value` as a sum of index atoms, each with a coefficient that holds sizes alone."""
    groups: dict[Monomial, dict[Monomial, int]] = {}
    for monomial, coefficient in dim.terms_of(value):
        indices = tuple(atom for atom in monomial if atom.indexed)
        sizes = tuple(atom for atom in monomial if not atom.indexed)
        groups.setdefault(indices, {})[sizes] = coefficient
    return tuple((indices, dim.from_terms(terms)) for indices, terms in groups.items())


def _without_a_remainder(position: Dim) -> Dim | None:
    """Write one `x % n` as `x - n*(x // n)`, if that cancels a quotient."""
    for indices, coefficient in by_index(position):
        if len(indices) == 1 and indices[0].kind == "%":
            value, divisor = indices[0].args
            change = value - divisor * (value // divisor) - dim.as_dim(indices[0])
            candidate = position + coefficient * change
            if _divisions(candidate) < _divisions(position):
                return candidate
    return None


def _divisions(value: Dim) -> int:
    return sum(atom.kind != "index" for indices, _ in by_index(value) for atom in indices)


def _split(value: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Long division: `value` is `quotient * divisor + rest`."""
    if not isinstance(divisor, Expr):
        wholes = {m: c // divisor for m, c in dim.terms_of(value) if c % divisor == 0 or not m}
        part = dim.from_terms(wholes)
        return part, value - part * divisor
    lead, lead_coefficient = dim.terms_of(divisor)[0]
    quotient: Dim = 0
    while True:
        for monomial, coefficient in dim.terms_of(value):
            others = _cancel(monomial, lead)
            whole = coefficient % lead_coefficient == 0 or not monomial
            if others is not None and whole and (times := coefficient // lead_coefficient):
                step = dim.from_terms({others: times})
                quotient, value = quotient + step, value - step * divisor
                break
        else:
            return quotient, value


def _cancel(monomial: Monomial, factors: Monomial) -> Monomial | None:
    others = list(monomial)
    for atom in factors:
        if atom not in others:
            return None
        others.remove(atom)
    return tuple(others)


def _shared_factors(value: Dim, divisor: Dim) -> list[int]:
    content = math.gcd(*(coefficient for _, coefficient in dim.terms_of(divisor)))
    factors = {math.gcd(content, c) for monomial, c in dim.terms_of(value) if monomial}
    return sorted((f for f in factors if f > 1 and not dim.same(f, divisor)), reverse=True)


_UNBOUNDED = dim.from_atom("symbol", (), "?", -math.inf, math.inf)


@dim.remember
def _extent(value: Dim) -> tuple[Dim, Dim]:
    """The least and the greatest value over all indices, in terms of sizes."""
    low: Dim = 0
    high: Dim = 0
    for indices, coefficient in by_index(value):
        if not indices:
            low, high = low + coefficient, high + coefficient
            continue
        least, greatest = _atom_extent(indices[0])
        if len(indices) > 1 or least is _UNBOUNDED:
            return _UNBOUNDED, _UNBOUNDED
        if not dim.always_natural(coefficient):
            if not dim.always_natural(-coefficient):
                return _UNBOUNDED, _UNBOUNDED
            least, greatest = greatest, least
        low, high = low + coefficient * least, high + coefficient * greatest
    return low, high


def _atom_extent(atom: Atom) -> tuple[Dim, Dim]:
    if atom.kind != "//":
        return 0, atom.args[-1] - 1
    value, divisor = atom.args
    low, high = _extent(value)
    if low is _UNBOUNDED:
        return low, high
    return 0 if dim.always_natural(low) else low // divisor, high // divisor


def _quotient_atom(value: Dim, divisor: Dim) -> Dim:
    inner = value.atom if isinstance(value, Expr) else None
    if inner is not None and inner.kind == "//":
        return inner.args[0] // (inner.args[1] * divisor)
    if isinstance(value, Expr) and not value.indexed and not value.terms[-1][0]:
        # Strided layers halve a size again and again: ((n + 1)//2 + 1)//2 is (n + 3)//4.
        offset = value.terms[-1][1]
        inner = rest.atom if isinstance(rest := value - offset, Expr) else None
        if inner is not None and inner.kind == "//" and dim.is_fixed([inner.args[1], divisor]):
            return (inner.args[0] + offset * inner.args[1]) // (inner.args[1] * divisor)
    low, high = dim.bounds(value)
    if isinstance(divisor, Expr):
        low, high = min(low, 0), max(high, 0)
    else:
        low, high = (end // divisor if math.isfinite(end) else end for end in (low, high))
    return dim.from_atom("//", (value, divisor), _text(value, "//", divisor), low, high)


def _remainder_atom(value: Dim, divisor: Dim) -> Dim:
    high = dim.bounds(divisor)[1] - 1
    return dim.from_atom("%", (value, divisor), _text(value, "%", divisor), 0, high)


def _text(value: Dim, sign: str, divisor: Dim) -> str:
    operands = (str(operand) for operand in (value, divisor))
    return f" {sign} ".join(f"({text})" if set(text) & set(" *") else text for text in operands)
