"""Ensembles of decision trees. One kernel finds the leaves and folds their votes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import require, require_fit
from wgonnx.kernels.reduce import combining, neutral_of, reduce
from wgonnx.model.limits import check_table
from wgonnx.tensor import (
    Out,
    Primitive,
    Target,
    Tensor,
    constant,
    dim,
    dtypes,
    functions,
    launch,
    maths,
    where,
)
from wgonnx.tensor.dtypes import FLOAT32, FLOAT64, INT32, DType

Array: TypeAlias = NDArray[Any]

MAX_TREE_LEVELS = 2048
"""Far deeper than trees are grown, and within old lavapipe's budget of loop passes."""
LOOP_BUDGET = 60_000
"""The passes of that budget that one step may spend."""
BUSY_INVOCATIONS = 1 << 16
"""Each waits for one node at a time, so a GPU needs more than a reduction would give it."""
MAX_SHARE = 32
"""Trees that an invocation walks in a step. Few keep nodes in the cache, and rounding small."""
MAX_WIDTH = 16
"""Targets whose totals an invocation holds in registers."""
NODE_WORK = 16
"""About how many multiply-adds a GPU does in the time of one branch, with its scattered loads."""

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
    """Checks the trees and lays them out for the device, once. Call it on a matrix of floats."""

    def __init__(
        self, branches: Branches, votes: Votes, leaves: int, targets: int, aggregate: str
    ) -> None:
        require(aggregate in _AGGREGATES, f"{aggregate!r} is no aggregate function")
        _check(branches, votes, leaves, targets)
        self._branches, self._targets, self._aggregate = branches, targets, aggregate
        self._features = int(branches.features.max(initial=-1)) + 1
        trees, reached, self._depths = _reachable(branches)
        self._roots, self._votes = _groups(
            branches.roots,
            _voters(trees, reached, votes, leaves, targets),
            votes,
            leaves,
            aggregate,
        )
        tested = np.concatenate([branches.thresholds, *branches.sets])
        self._is_float32 = np.array_equal(dtypes.convert(tested, FLOAT32), tested, equal_nan=True)
        self._tables: dict[DType, dict[str, Tensor]] = {}

    def __repr__(self) -> str:
        return f"{len(self._depths)} trees"

    def __call__(self, x: Tensor) -> Tensor:
        """The scores are float64 if `x` is, or if a threshold needs that."""
        rows, features = x.shape
        fault = f"the trees test {self._features} features, but the input has {features}"
        require_fit(features >= self._features, fault)
        x = x if self._is_float32 else x.cast(FLOAT64)
        scores = _votes_of([rows, self._targets], x.dtype, x, forest=self)
        if self._aggregate in ("MIN", "MAX"):
            return where(maths.is_infinite(scores), 0, scores)
        return scores / len(self._depths) if self._aggregate == "AVERAGE" else scores

    def lowered(self, x: Tensor) -> Tensor:
        if x.dtype not in self._tables:
            self._tables[x.dtype] = self._laid_out(x.dtype)
        function = _AGGREGATES[self._aggregate][0]
        rows, (groups, slots), width = x.shape[0], self._roots.shape, self._votes.shape[2]
        # A row's trees are dealt out to as many invocations as it takes to fill a GPU, no more.
        pieces = dim.ceil_div(slots, rows * groups * slots // BUSY_INVOCATIONS + 1)
        searching = max(map(len, self._branches.sets), default=0).bit_length()
        passes = (int(self._depths.max()) + 1) * (1 + searching + bool(searching))
        share = min(MAX_SHARE, max(1, LOOP_BUDGET // passes))
        steps = dim.ceil_div(slots, pieces * share)
        tree_work = math.ceil(NODE_WORK * self._depths.mean()) + width
        parts = launch(
            "ml/trees.wgsl",
            items=rows * groups * pieces,
            steps=steps,
            work=rows * groups * dim.ceil_div(slots, steps) * tree_work,
            reread=["x"],
            takes_float64=True,
            x=x,
            **self._tables[x.dtype],
            neutral=neutral_of(function, x.dtype),
            y=Out([rows, groups, width, pieces], x.dtype),
            element=x.dtype,
            combine=combining(function, x.dtype),
            has_sets=bool(self._branches.sets),
            rows=rows,
            groups=groups,
            width=width,
            slots=slots,
            pieces=pieces,
            share=share,
        )
        by_target = parts.reshape([rows, groups * width, pieces]).slice(1, 0, self._targets)
        return reduce(by_target, function, [2])

    def _laid_out(self, dtype: DType) -> dict[str, Tensor]:
        leaves, _, width = self._votes.shape
        votes = constant(self._votes, dtype).expand([leaves, len(self._roots), width])
        roots = constant(self._roots, INT32)
        return {"roots": roots, "votes": votes, **_node_tables(self._branches, dtype)}


@Primitive
def _votes_of(_: Target, x: Tensor, *, forest: Forest) -> Tensor:
    return forest.lowered(x)


def _check(branches: Branches, votes: Votes, leaves: int, targets: int) -> None:
    def within(values: Array, low: int, stop: int) -> bool:
        return bool(((low <= values) & (values < stop)).all())

    require(len(branches.roots), "it has no trees")
    require(targets > 0, "it has no targets")
    links = np.concatenate([branches.roots, branches.on_true, branches.on_false])
    require(within(links, -leaves, len(branches.tests)), "a branch leads to no node")
    require(within(branches.features, 0, 1 << (31 - FEATURE_SHIFT)), "a feature is out of range")
    require(within(votes.targets, 0, targets), f"a leaf votes for none of the {targets} targets")
    tests, sets = np.count_nonzero(branches.tests & IS_SET), len(branches.sets)
    require(tests == sets, f"{tests} nodes test for membership, but there are {sets} sets")


def _reachable(branches: Branches) -> tuple[Array, Array, Array]:
    """Every pair of a tree and one of its leaves, and each tree's depth. So each walk ends."""
    count = len(branches.roots)
    trees, places, depths = np.arange(count), branches.roots, np.zeros(count, int)
    found = []
    for level in range(MAX_TREE_LEVELS):
        depths[trees] = level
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
    return trees, leaves, depths


def _voters(trees: Array, reached: Array, votes: Votes, leaves: int, targets: int) -> Array:
    """Whether a target is the first or the last that a leaf of a tree votes for: [target, tree]."""
    count = int(trees.max()) + 1
    check_table(targets * count)
    voters = np.zeros([targets, count], bool)
    lowest, highest = np.full(leaves, targets), np.full(leaves, -1)
    np.minimum.at(lowest, votes.leaves, votes.targets)
    np.maximum.at(highest, votes.leaves, votes.targets)
    voting = highest[reached] >= 0
    for ends in (lowest, highest):
        voters[ends[reached[voting]], trees[voting]] = True
    return voters


def _groups(
    roots: Array, voters: Array, votes: Votes, leaves: int, aggregate: str
) -> tuple[Array, Array]:
    """The roots of each group of targets, and the votes as [leaf, group or 1, target in it].

    A boosted tree votes for one target, and a tree of a forest for all. Listing the trees of each
    target spares the former a table of every leaf by every target.
    """
    targets = len(voters)
    if voters.sum(axis=0).max() <= 1:
        slots = np.argsort(~voters, axis=1, kind="stable")[:, : max(voters.sum(axis=1).max(), 1)]
        # One more leaf has no votes. It fills the lists of targets that have fewer trees.
        roots = np.where(np.take_along_axis(voters, slots, 1), roots[slots], ~leaves)
        groups = width = 1
    else:
        groups = -(-targets // MAX_WIDTH)
        roots, width = np.tile(roots, [groups, 1]), -(-targets // groups)
    check_table(leaves * groups * width)
    _, combine, neutral = _AGGREGATES[aggregate]
    table = np.full([leaves + 1, groups * width], neutral)
    combine.at(table, (votes.leaves, votes.targets % (groups * width)), votes.weights)
    return roots, table.reshape(leaves + 1, groups, width)


def _node_tables(branches: Branches, dtype: DType) -> dict[str, Tensor]:
    def words(values: Array) -> Array:
        return dtypes.convert(values, dtype).view(INT32).reshape(-1, dtype.itemsize // 4).copy()

    operands, members, start = words(branches.thresholds), [], 0
    for node, values in zip(np.flatnonzero(branches.tests & IS_SET), branches.sets, strict=True):
        operands[node], start = start, start + 1 + len(values)
        members += [np.full(operands[:1].shape, len(values)), words(np.sort(values))]
    tests = branches.features << FEATURE_SHIFT | branches.tests
    columns = [tests, operands[:, :1], branches.on_true, branches.on_false, operands[:, 1:]]
    # Trees that are all leaves have no nodes, and a buffer cannot be empty.
    table = np.column_stack(columns)
    table = np.pad(table, [(0, int(not len(table))), (0, -table.shape[1] % 4)])
    sets = {"members": constant(np.concatenate(members), INT32)} if members else {}
    return {"nodes": constant(table, INT32), **sets}
