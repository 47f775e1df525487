"""Einsum, as a series of matrix products."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from wgonnx.errors import require, require_fit
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.reduce import total
from wgonnx.ops.registry import op
from wgonnx.tensor import Dim, Tensor, coordinates, dim
from wgonnx.tensor.joins import require_same_type

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
MAX_CANDIDATES = 16
"""The cheapest pair is sought among so many factors. The others wait their turn."""


@dataclass(frozen=True, eq=False)
class _Factor:
    """A tensor with a label for each axis: a letter, or a number for the axes of an ellipsis."""

    tensor: Tensor
    labels: list[str]

    @property
    def sizes(self) -> dict[str, Dim]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def summed_to(self, needed: Container[str]) -> _Factor:
        spare = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Factor(total(self.tensor, spare), [x for x in self.labels if x in needed])

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """With one axis for each group of labels. Those that it lacks count as size 1."""
        order = [self.labels.index(x) for group in groups for x in group if x in self.labels]
        shape = [dim.product(self.sizes.get(x, 1) for x in group) for group in groups]
        return self.tensor.permute(order).reshape(shape)


@op
def Einsum(*operands: Tensor, equation: str) -> Tensor:
    require_same_type(operands)
    terms, wanted = _parsed(equation.replace(" ", ""), [x.rank for x in operands])
    sizes = _label_sizes(operands, terms)
    factors = [_diagonal(x, labels, sizes) for x, labels in zip(operands, terms, strict=True)]
    return _product(factors, wanted).summed_to(wanted).grouped(*([label] for label in wanted))


def _product(factors: Sequence[_Factor], wanted: Sequence[str]) -> _Factor:
    uses = Counter(itertools.chain(wanted, *(factor.labels for factor in factors)))
    waiting = iter(factors)
    ready = list(itertools.islice(waiting, MAX_CANDIDATES))
    while len(ready) > 1:
        a, b = min(itertools.combinations(ready, 2), key=lambda pair: _cost(pair, uses))
        joint = _contracted(a, b, _needed(a, b, uses))
        uses.subtract([*a.labels, *b.labels])
        uses.update(joint.labels)
        ready = [joint, *(x for x in ready if x not in (a, b)), *itertools.islice(waiting, 1)]
    return ready[0]


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), f"{equation!r} has {len(texts)} terms, not {len(ranks)}")
    terms = []
    for text, rank in zip(texts, ranks, strict=True):
        terms.append(_labels(text, rank - len(text.replace("...", ""))))
        require(len(terms[-1]) == rank, f"the term {text!r} does not fit a tensor of {rank} axes")
    uses = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(x for x, n in uses.items() if x.isalpha() and n == 1))
    wanted = _labels(right, sum(label.isdigit() for label in uses))
    require(len(set(wanted)) == len(wanted), f"the result {right!r} repeats a letter")
    require(set(wanted) <= set(uses), f"the result {right!r} has a letter that no operand has")
    return terms, wanted


def _labels(text: str, unnamed: int) -> list[str]:
    """The axes of an ellipsis are counted from its end, which is how they broadcast."""
    match = _TERM.fullmatch(text)
    require(match, f"{text!r} is not made of letters and at most one '...'")
    assert match
    ahead, ellipsis, behind = match.groups()
    return [*ahead, *map(str, reversed(range(unnamed if ellipsis else 0))), *behind]


def _label_sizes(operands: Sequence[Tensor], terms: Sequence[Sequence[str]]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for x, labels in zip(operands, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, 1)
            name = repr(label) if label.isalpha() else "an axis of '...'"
            fits = dim.same(known, 1) or dim.same(size, 1) or size == known
            require_fit(fits, f"{name} has size {known} in one place and {size} in another")
            sizes[label] = size if dim.same(known, 1) else known
    return sizes


def _diagonal(x: Tensor, labels: Sequence[str], sizes: dict[str, Dim]) -> _Factor:
    """`x` with one axis for each label, and none for those of size 1, which broadcast."""
    moving = [label for label, size in zip(labels, x.shape, strict=True) if not dim.same(size, 1)]
    x = x.reshape(sizes[label] for label in moving)
    distinct = list(dict.fromkeys(moving))
    if len(distinct) < len(moving):
        grid = dict(zip(distinct, coordinates([sizes[label] for label in distinct]), strict=True))
        x = x.pick(*(grid[label] for label in moving))
    return _Factor(x, distinct)


def _needed(a: _Factor, b: _Factor, uses: Counter[str]) -> set[str]:
    """The labels that outlast the product of `a` and `b`: another factor or the result has them."""
    labels = a.labels + b.labels
    return {label for label in labels if uses[label] > labels.count(label)}


def _cost(pair: Sequence[_Factor], uses: Counter[str]) -> int:
    """The size of the product of a pair. The least is made first."""
    a, b = pair
    needed = _needed(a, b, uses)
    return dim.hint(dim.product(n for label, n in (a.sizes | b.sizes).items() if label in needed))


def _contracted(a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
    a, b = a.summed_to(needed.union(b.labels)), b.summed_to(needed.union(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    stacks, depth = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in factor.labels if x not in shared] for factor in (a, b))
    labels = [*stacks, *rows, *columns]
    if depth and (rows or columns):
        y = matmul(a.grouped(stacks, rows, depth), b.grouped(stacks, depth, columns))
        return _Factor(y.reshape((a.sizes | b.sizes)[label] for label in labels), labels)
    axes = [[label] for label in (*labels, *depth)]
    return _Factor(a.grouped(*axes) * b.grouped(*axes), [*labels, *depth]).summed_to(labels)
