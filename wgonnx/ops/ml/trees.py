"""Tree ensembles, in the form of opset 5 and in the two older ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wgonnx.errors import ModelError, require
from wgonnx.kernels.forest import AGGREGATES, MISSING, TESTS, Array, Branches, Forest, Votes
from wgonnx.kernels.lookup import looked_up
from wgonnx.model import Node, Weight
from wgonnx.ops.memo import once
from wgonnx.ops.ml import DOMAIN
from wgonnx.ops.ml.scores import (
    TRANSFORMS,
    best_label,
    both_sides,
    class_labels,
    offset,
    samples,
    transformed,
)
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, concat, dtypes

TIES = {dtypes.FLOAT32: 1e-6, dtypes.FLOAT64: 2e-15}
"""Equal votes give sums that differ by about this share, depending on the order of adding."""


# The columns of the tables are read from the node by name. Hit rates are only a hint.
_BRANCH_COLUMNS = (
    "nodes_falsenodeids",
    "nodes_featureids",
    "nodes_hitrates",
    "nodes_missing_value_tracks_true",
    "nodes_modes",
    "nodes_truenodeids",
)
_COLUMNS = (
    *_BRANCH_COLUMNS,
    "leaf_targetids",
    "leaf_weights",
    "membership_values",
    "nodes_falseleafs",
    "nodes_splits",
    "nodes_trueleafs",
    "tree_roots",
)


def _older_columns(prefix: str) -> dict[str, Any]:
    floats = ["base_values", "nodes_hitrates", "nodes_values", f"{prefix}_weights"]
    ids = ["nodes_nodeids", "nodes_treeids", *(f"{prefix}_{of}ids" for of in ("", "node", "tree"))]
    tensors = [f"{name}_as_tensor" for name in floats]
    return dict.fromkeys([*_BRANCH_COLUMNS, *ids, *floats, *tensors], Any)


@op(domain=DOMAIN, since=5, attributes=dict.fromkeys(_COLUMNS, Any))
def TreeEnsemble(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    node: Node,
) -> Tensor:
    """Limits: trees of at most 2,048 levels."""
    aggregate = _choice(AGGREGATES, aggregate_function, "aggregate_function")
    forest = once(node, lambda: _forest(node, n_targets, aggregate))
    transform = _choice(TRANSFORMS, post_transform, "post_transform")
    return transformed(forest(samples(x)), transform, x.dtype)


@op(domain=DOMAIN, attributes=_older_columns("target"))
def TreeEnsembleRegressor(
    x: Tensor,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    node: Node,
) -> Tensor:
    """Limits: trees of at most 2,048 levels."""
    forest = once(node, lambda: Forest(*_listed(node, "target"), n_targets, aggregate_function))
    return transformed(_with_base(node, forest(samples(x))), post_transform)


@op(domain=DOMAIN, attributes=_older_columns("class"))
def TreeEnsembleClassifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    node: Node,
) -> tuple[Tensor, Tensor]:
    """Limits: trees of at most 2,048 levels."""
    labels = class_labels(classlabels_int64s, classlabels_strings)

    def build() -> tuple[Forest, bool]:
        branches, votes, leaves = _listed(node, "class")
        # Of two classes, exporters score only the second, though they may call it class 0.
        if labels.size == 2 and len(np.unique(votes.targets)) == 1:
            votes = Votes(votes.leaves, np.zeros_like(votes.targets), votes.weights)
            return Forest(branches, votes, leaves, 1, "SUM"), bool((votes.weights >= 0).all())
        return Forest(branches, votes, leaves, int(labels.size), "SUM"), False

    forest, is_probability = once(node, build)
    scores = _with_base(node, forest(samples(x)))
    tie = TIES[scores.dtype]
    if scores.shape[1] == labels.size:
        return best_label(labels, scores, tie), transformed(scores, post_transform)
    if is_probability and post_transform in ("NONE", "PROBIT"):
        second, scores = scores > 0.5 + tie, concat([1 - scores, scores], 1)
    else:
        second, scores = scores > 0, both_sides(scores)
    label = looked_up(labels, second.squeeze(1).cast(dtypes.INT32))
    return label, transformed(scores, post_transform)


def _choice(names: Sequence[str], number: int, attribute: str) -> str:
    require(0 <= number < len(names), f"{attribute} cannot be {number}")
    return names[number]


def _column(node: Node, name: str, like: Array | None = None, dtype: type = np.int64) -> Array:
    """A list attribute, however it is stored. `like` is one of the length that it must have."""
    value = node.attributes.get(f"{name}_as_tensor", node.attributes.get(name, ()))
    given = np.asarray(value.read() if isinstance(value, Weight) else value)
    holds_text = given.size and given.dtype.kind in "OSU"
    require(not holds_text, f"{name} must hold numbers")
    values: Array = given.astype(dtype).ravel()
    if like is not None:
        require(len(values) == len(like), f"{name} has {len(values)} values, not {len(like)}")
    return values


def _with_base(node: Node, scores: Tensor) -> Tensor:
    base = _column(node, "base_values", dtype=float).tolist()
    return offset(scores, base[:1] if scores.shape[1] == 1 else base, "base_values")


def _with_missing(node: Node, tests: Array) -> Array:
    name = "nodes_missing_value_tracks_true"
    if not node.attributes.get(name):
        return tests
    return tests | np.where(_column(node, name, tests), MISSING, 0)


def _forest(node: Node, targets: int, aggregate: str) -> Forest:
    modes = _column(node, "nodes_modes")
    require(((modes >= 0) & (modes < len(TESTS))).all(), "nodes_modes holds an unknown mode")

    def children(side: str) -> Array:
        places = _column(node, f"nodes_{side}nodeids", modes)
        require((places >= 0).all(), "a branch leads to no node")
        return np.where(_column(node, f"nodes_{side}leafs", modes), ~places, places)

    members = _column(node, "membership_values", dtype=float)
    runs = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    branches = Branches(
        roots=_column(node, "tree_roots"),
        features=_column(node, "nodes_featureids", modes),
        tests=_with_missing(node, np.array(list(TESTS.values()))[modes]),
        thresholds=_column(node, "nodes_splits", modes, float),
        on_true=children("true"),
        on_false=children("false"),
        sets=[run[~np.isnan(run)] for run in runs if len(run)],
    )
    weights = _column(node, "leaf_weights", dtype=float)
    votes = Votes(np.arange(len(weights)), _column(node, "leaf_targetids", weights), weights)
    return Forest(branches, votes, len(weights), targets, aggregate)


def _listed(node: Node, prefix: str) -> tuple[Branches, Votes, int]:
    """The older form: leaves are nodes too, and a node goes by its tree's id and its own."""
    modes = node.attributes.get("nodes_modes", ())
    is_text = isinstance(modes, tuple) and all(isinstance(mode, str) for mode in modes)
    require(is_text, "nodes_modes must be a list of strings")
    if unknown := set(modes) - {"LEAF", *TESTS}:
        raise ModelError(f"nodes_modes holds the unknown mode {min(unknown)!r}")
    tests = np.array([TESTS.get(mode, 0) for mode in modes], np.int64)
    inner = tests != 0
    places = np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))
    trees = _column(node, "nodes_treeids", tests)
    ids = zip(trees.tolist(), _column(node, "nodes_nodeids", tests).tolist(), strict=True)
    place_of = dict(zip(ids, places.tolist(), strict=True))

    def find(tree_ids: Array, node_ids: Array) -> Array:
        pairs = zip(tree_ids.tolist(), node_ids.tolist(), strict=True)
        try:
            return np.array([place_of[pair] for pair in pairs], np.int64)
        except KeyError as error:
            raise ModelError("tree {} has no node {}".format(*error.args[0])) from None

    branches = Branches(
        roots=places[np.unique(trees, return_index=True)[1]],
        features=_column(node, "nodes_featureids", tests)[inner],
        tests=_with_missing(node, tests)[inner],
        thresholds=_column(node, "nodes_values", tests, float)[inner],
        on_true=find(trees[inner], _column(node, "nodes_truenodeids", tests)[inner]),
        on_false=find(trees[inner], _column(node, "nodes_falsenodeids", tests)[inner]),
    )
    weights = _column(node, f"{prefix}_weights", dtype=float)
    voters = find(*(_column(node, f"{prefix}_{name}", weights) for name in ("treeids", "nodeids")))
    of_leaves = voters < 0
    targets = _column(node, f"{prefix}_ids", weights)
    votes = Votes(~voters[of_leaves], targets[of_leaves], weights[of_leaves])
    return branches, votes, int((~inner).sum())
