"""Ensembles of decision trees. One kernel finds the leaves, and a reduction adds up their votes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require, require_fit
from wgonnx.kernels.reduce import reduce
from wgonnx.model.limits import check_table
from wgonnx.tensor import Out, Tensor, arange, constant, functions, launch, maths, where
from wgonnx.tensor.dtypes import FLOAT32, INT32

Array: TypeAlias = NDArray[Any]

MAX_TREE_LEVELS = 2048
"""Far deeper than trees are grown, and within old lavapipe's budget of loop passes."""

# The bits of a node's test, as trees.wgsl reads them.
BELOW, EQUAL, ABOVE, MISSING, IS_SET = (1 << bit for bit in range(5))
FEATURE_SHIFT = 5

TESTS = {
    "BRANCH_LEQ": BELOW | EQUAL,
    "BRANCH_LT": BELOW,
    "BRANCH_GTE": ABOVE | EQUAL,
    "BRANCH_GT": ABOVE,
    "BRANCH_EQ": EQUAL,
    "BRANCH_NEQ": BELOW | ABOVE | MISSING,
    "BRANCH_MEMBER": EQUAL | IS_SET,
}
"""In the order in which TreeEnsemble numbers them."""

_AGGREGATES = {
    "AVERAGE": (functions.add, np.add, 0.0),
    "SUM": (functions.add, np.add, 0.0),
    "MIN": (functions.minimum, np.minimum, np.inf),
    "MAX": (functions.maximum, np.maximum, -np.inf),
}
AGGREGATES = tuple(_AGGREGATES)


@dataclass(frozen=True)
class Branches:
    """The inner nodes of all trees. A root or a child is a node's number, or ~n for leaf n."""

    roots: Array
    features: Array
    tests: Array
    thresholds: Array
    on_true: Array
    on_false: Array
    sets: Sequence[Array] = ()
    """The members, for each node that tests for membership in turn."""


@dataclass(frozen=True)
class Votes:
    """What the leaves add to the targets. A leaf may have any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


class Forest:
    """Checks the trees and lays them out for the device, once. Call it on a float32 matrix."""

    def __init__(
        self, branches: Branches, votes: Votes, leaves: int, targets: int, aggregate: str
    ) -> None:
        require(aggregate in _AGGREGATES, f"{aggregate!r} is no aggregate function")
        _check(branches, votes, leaves, targets)
        self._aggregate, self._trees = aggregate, len(branches.roots)
        self._features = int(branches.features.max(initial=-1)) + 1
        self._roots = constant(branches.roots, INT32)
        self._nodes, self._members = _node_table(branches)

        # A boosted tree votes for one target, and a tree of a forest for all. Listing the trees
        # of each target spares the former a table of every leaf by every target.
        check_table(targets * self._trees)
        speaks = np.zeros([targets, self._trees], bool)
        trees, reached = _reachable(branches)
        lowest, highest = np.full(leaves, targets), np.full(leaves, -1)
        np.minimum.at(lowest, votes.leaves, votes.targets)
        np.maximum.at(highest, votes.leaves, votes.targets)
        voting = highest[reached] >= 0
        for ends in (lowest, highest):
            speaks[ends[reached[voting]], trees[voting]] = True
        is_narrow = speaks.sum(axis=0).max() <= 1
        speaks |= not is_narrow
        width = 1 if is_narrow else targets
        check_table(leaves * width)
        slots = np.argsort(~speaks, axis=1, kind="stable")[:, : max(speaks.sum(axis=1).max(), 1)]
        own = np.arange(targets)[:, None] % width
        self._slots = constant(slots, INT32)
        # The last column is neutral, for the slots of targets that have fewer trees than others.
        self._columns = constant(np.where(np.take_along_axis(speaks, slots, 1), own, width), INT32)
        _, combine, neutral = _AGGREGATES[aggregate]
        weights = np.full([leaves, width + 1], neutral, FLOAT32)
        combine.at(weights, (votes.leaves, votes.targets % width), votes.weights)
        self._weights = constant(weights)

    def __call__(self, x: Tensor) -> Tensor:
        rows, features = x.shape
        fault = f"the trees test {self._features} features, but the input has {features}"
        require_fit(features >= self._features, fault)
        sets = {} if self._members is None else {"members": self._members}
        leaves = launch(
            "ml/trees.wgsl",
            items=self._trees * rows,
            reread=["x"],
            x=x,
            roots=self._roots,
            nodes=self._nodes,
            y=Out([self._trees, rows], INT32),
            rows=rows,
            has_sets=bool(sets),
            **sets,
        )
        reached = leaves.pick(self._slots, arange(rows).reshape([rows, 1, 1]))
        function, _, neutral = _AGGREGATES[self._aggregate]
        scores = reduce(self._weights.pick(reached, self._columns), function, [2])
        if neutral:
            return where(maths.is_infinite(scores), 0, scores)
        return scores / self._trees if self._aggregate == "AVERAGE" else scores


def _check(branches: Branches, votes: Votes, leaves: int, targets: int) -> None:
    def within(values: Array, low: int, stop: int) -> bool:
        return bool(((low <= values) & (values < stop)).all())

    require(len(branches.roots), "it has no trees")
    require(targets > 0, "it has no targets")
    links = np.concatenate([branches.roots, branches.on_true, branches.on_false])
    require(within(links, -leaves, len(branches.tests)), "a branch leads to no node")
    require(within(branches.features, 0, 1 << (31 - FEATURE_SHIFT)), "a feature is out of range")
    require(within(votes.targets, 0, targets), f"a leaf votes for none of the {targets} targets")


def _reachable(branches: Branches) -> tuple[Array, Array]:
    """Every pair of a tree and one of its leaves. It proves that each walk ends."""
    count = len(branches.roots)
    trees, places = np.arange(count), branches.roots
    found = []
    for _ in range(MAX_TREE_LEVELS):
        inner = places >= 0
        found.append([trees[~inner], ~places[~inner]])
        if not inner.any():
            break
        trees, places = trees[inner], places[inner]
        children = np.stack([branches.on_true[places], branches.on_false[places]])
        # Branches may share a child, which must not double the work at every level.
        places, trees = np.divmod(np.unique(children * count + trees), count)
    require(not inner.any(), f"a tree has a cycle, or more than {MAX_TREE_LEVELS} levels")
    trees, leaves = np.concatenate(found, axis=1)
    return trees, leaves


def _node_table(branches: Branches) -> tuple[Tensor, Tensor | None]:
    with np.errstate(over="ignore"):
        operands = branches.thresholds.astype(FLOAT32).view(INT32)
    (of_sets,) = np.nonzero(branches.tests & IS_SET)
    fault = f"{len(of_sets)} nodes test for membership, but there are {len(branches.sets)} sets"
    require(len(of_sets) == len(branches.sets), fault)
    members: list[int] = []
    for node, values in zip(of_sets, branches.sets, strict=True):
        operands[node] = len(members)
        members += [len(values), *np.sort(values.astype(FLOAT32)).view(INT32)]
    tests = branches.features << FEATURE_SHIFT | branches.tests
    table = np.stack([tests, operands, branches.on_true, branches.on_false], axis=1)
    # Trees that are all leaves have no nodes, and a buffer cannot be empty.
    nodes = constant(table if len(table) else np.zeros([1, 4]), INT32)
    return nodes, constant(members, INT32) if members else None
