"""The operators of ai.onnx.ml against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import wgonnx
from support import Counting, assert_same, check, one_node, ort_oracle, random, steps_of
from wgonnx.gpu.device import default_device

X = random(9, 4)
GAPS = np.where(random(9, 4, dtype=bool), X, np.nan).astype(np.float32)
INTEGERS = random(9, 4, dtype=np.int64, low=0, high=4)
WORDS = np.array(["b", "a", "z", "c"], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def floats(count, seed=0, **limits):
    return random(count, seed=seed, **limits).tolist()


def ml_node(op, inputs, opset=3, **attributes):
    """Like `one_node`, but with any number of rows."""
    outputs = 2 if op.endswith("Classifier") else 1
    model, feeds = one_node(
        op, inputs, outputs=outputs, domain="ai.onnx.ml", opset=opset, **attributes
    )
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = "n"
    return model, feeds


def check_ml(op, inputs, **attributes):
    model, feeds = ml_node(op, inputs, **attributes)
    fewer = [{name: x[-rows:] for name, x in feeds.items()} for rows in (3, 1)]
    return check(model, feeds, *fewer)


FEATURES = [
    ("Scaler", [X], {"offset": floats(4), "scale": floats(4, 1)}),
    ("Scaler", [INTEGERS], {"offset": [1.0], "scale": [0.5]}),
    *(("Normalizer", [X * (X[:, :1] > -1)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Imputer", [GAPS], {"imputed_value_floats": floats(4), "replaced_value_float": np.nan}),
    ("Imputer", [INTEGERS], {"imputed_value_int64s": [2**40], "replaced_value_int64": 3}),
    ("Binarizer", [X], {"threshold": 0.5}),
    ("ArrayFeatureExtractor", [X, np.array([[3], [0], [3]])], {}),
    ("FeatureVectorizer", [X, X], {"inputdimensions": [3, 6]}),
    ("OneHotEncoder", [INTEGERS], {"cats_int64s": [3, 1, 2**40]}),
    ("OneHotEncoder", [X], {"cats_int64s": [-1, 1]}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b", "c"]}),
    ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [7, 2]}),
    ("CategoryMapper", [INTEGERS], {"cats_strings": ["a", "b"], "cats_int64s": [3, 2]}),
    ("LabelEncoder", [WORDS], {"classes_strings": ["c", "a"], "opset": 1}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["c", "a"], "values_strings": ["C", "A"]}),
    ("LabelEncoder", [INTEGERS - 2], {"keys_int64s": [2, -1, 0], "values_floats": floats(3)}),
    (
        "LabelEncoder",
        [np.round(GAPS)],
        {"keys_floats": [0.0, np.nan, -1.0], "values_int64s": [5, 6, 7], "opset": 4},
    ),
    ("LinearRegressor", [X], {"coefficients": floats(8), "intercepts": floats(2), "targets": 2}),
    (
        "SVMRegressor",
        [X],
        {"coefficients": floats(4), "rho": [0.5], "one_class": 1, "kernel_params": floats(3)},
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), FEATURES, ids=[c[0] for c in FEATURES])
def test_features(op, inputs, attributes):
    check_ml(op, inputs, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_classifier(transform):
    weights = {"coefficients": floats(12), "intercepts": floats(3), "post_transform": transform}
    check_ml("LinearClassifier", [X], classlabels_strings=["x", "y", "z"], **weights)


def machine(kernel, vectors):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": floats(vectors * 4),
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_regressor(kernel):
    attributes = machine(kernel, 5)
    check_ml("SVMRegressor", [X], coefficients=floats(5, 1), rho=[1.0], n_supports=5, **attributes)


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("counts", [[2, 3], [1, 3, 2, 2]])
def test_svm_classifier(counts, probabilities):
    classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
    attributes = machine("RBF", sum(counts)) | {
        "vectors_per_class": counts,
        "coefficients": floats((classes - 1) * sum(counts), 1),
        "rho": floats(pairs, 2, low=-0.1, high=0.1),
        "classlabels_ints": [10 * n for n in range(classes)],
    }
    if probabilities:
        attributes |= {"prob_a": floats(pairs, 3), "prob_b": floats(pairs, 4)}
    check_ml("SVMClassifier", [X], **attributes)


MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def forest(prefix, targets_of, trees=7, depth=3, low=-1):
    """Full trees with whole thresholds. `targets_of(tree)` lists what its leaves vote for."""
    rng = np.random.default_rng(trees)
    nodes, votes = [], []
    for tree in range(trees):
        inner = 2**depth - 1 if tree else 0
        for node in range(2 * inner + 1):
            if node < inner:
                test = str(rng.choice(MODES)), int(rng.integers(4)), float(rng.integers(-1, 2))
                nodes.append((tree, node, *test, 2 * node + 1, 2 * node + 2, node % 2))
            else:
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                weights = [(target, rng.uniform(low, 1) / trees) for target in targets_of(tree)]
                votes += [(tree, node, *weight) for weight in weights]
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in (*names, "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


SAMPLES = np.round(np.concatenate([X, GAPS]))
VOTERS = {"boosted": lambda tree: [tree % 3], "bagged": lambda tree: [0, 1, 2]}


@pytest.mark.parametrize("voters", VOTERS)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(aggregate, voters):
    attributes = forest("target", VOTERS[voters]) | {"aggregate_function": aggregate}
    base = [*floats(3), 0.0]  # The last target gets no votes.
    check_ml("TreeEnsembleRegressor", [SAMPLES], n_targets=4, base_values=base, **attributes)


def test_probit():
    attributes = forest("target", lambda tree: [0], low=0)
    model, feeds = ml_node(
        "TreeEnsembleRegressor", [SAMPLES], n_targets=1, post_transform="PROBIT", **attributes
    )
    # Both sides subtract numbers that are nearly equal around one half.
    check(model, feeds, atol=1e-3)


@pytest.mark.parametrize(
    ("voters", "low", "attributes"),
    [
        (VOTERS["boosted"], -1, {"classlabels_int64s": [4, 5, 6], "post_transform": "SOFTMAX"}),
        (VOTERS["bagged"], 0, {"classlabels_strings": ["x", "y", "z"]}),
        (lambda tree: [0], 0, {"classlabels_int64s": [4, 5]}),
        (
            lambda tree: [0],
            -1,
            {"classlabels_strings": ["x", "y"], "post_transform": "LOGISTIC", "base_values": [0.1]},
        ),
    ],
)
def test_tree_classifier(voters, low, attributes):
    check_ml("TreeEnsembleClassifier", [SAMPLES], **forest("class", voters, low=low), **attributes)


def test_trees_with_sets():
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    check_ml(
        "TreeEnsemble",
        [np.round(X)],
        opset=5,
        n_targets=2,
        tree_roots=[0],
        nodes_modes=tensor([6, 6], np.uint8),
        nodes_featureids=[0, 2],
        nodes_splits=tensor([0, 0]),
        nodes_truenodeids=[1, 0],
        nodes_trueleafs=[0, 1],
        nodes_falsenodeids=[2, 1],
        nodes_falseleafs=[1, 1],
        membership_values=tensor([1, -2, -1, np.nan, 2, -1, np.nan]),
        leaf_targetids=[0, 1, 0],
        leaf_weights=tensor([1, 10, 100]),
    )


def test_a_forest_is_a_few_dispatches_for_any_number_of_rows():
    trees = forest("target", VOTERS["bagged"], trees=100)
    session = check_ml("TreeEnsembleRegressor", [SAMPLES], n_targets=3, **trees)
    with Counting() as made:
        session.run({"x0": random(1000, 4)})
    assert 0 < made["dispatches"] <= 3
    assert made["pipelines"] == 0
    assert session.run({"x0": random(0, 4)})["y0"].shape == (0, 3)


def regressor(targets_of, targets=1, **shape):
    trees = forest("target", targets_of, **shape)
    return ml_node("TreeEnsembleRegressor", [SAMPLES], n_targets=targets, **trees)[0]


def test_a_forest_takes_no_memory_for_each_tree_and_row():
    model, feeds = regressor(lambda tree: [0], trees=600, depth=1), {"x0": random(20_000, 4)}
    before, session = default_device().live_bytes, wgonnx.Session(model)
    assert_same(session.run(feeds)["y0"], ort_oracle(model).run(None, feeds)[0])
    assert default_device().live_bytes - before < 4 << 20  # A word for each would be 46 MiB.


def test_targets_that_outnumber_a_lanes_registers():
    model = regressor(lambda tree: range(35), targets=35, trees=40, depth=2)
    check(model, {"x0": SAMPLES}, {"x0": np.round(random(1000, 4))})


def walk_of(model, rows):
    """The kernel that walks the trees, for exactly so many rows."""
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = rows
    session = wgonnx.Session(model)
    session.run({"x0": random(rows, 4)})
    return next(s.dispatch.kernel for s in steps_of(session) if s.dispatch.name == "ml-trees")


def test_few_rows_spread_their_trees_over_the_gpu():
    walk = walk_of(regressor(lambda tree: [0], trees=600, depth=1), rows=10)
    assert (dict(walk.parameters)["items"], walk.steps) == (6000, 1)


def test_the_work_of_a_forest_counts_its_depth():
    shallow, deep = (walk_of(regressor(lambda tree: [0], depth=n), rows=10) for n in (2, 8))
    assert 3.5 < deep.work / shallow.work < 4.5


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "has a cycle"),
        ("nodes_truenodeids", 99, "tree 1 has no node 99"),
        ("nodes_featureids", 4, "test 5 features, but the input has 4"),
        ("nodes_modes", "BRANCH", "unknown mode 'BRANCH'"),
        ("target_ids", 3, "none of the 3 targets"),
    ],
)
def test_bad_trees(name, value, message):
    trees = forest("target", VOTERS["bagged"])
    trees[name][1] = value
    model, feeds = ml_node("TreeEnsembleRegressor", [SAMPLES], n_targets=3, **trees)
    with pytest.raises(wgonnx.ModelError, match=message):
        wgonnx.Session(model).run(feeds)


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    model, feeds = ml_node("OneHotEncoder", [WORDS], cats_strings=["a", "b"], zeros=0)
    with pytest.raises(wgonnx.InputError, match="none of the categories"):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize(
    "labels", [{"classlabels_strings": list("abcd")}, {"classlabels_int64s": [3, 1, 2, 0]}]
)
def test_zip_map(labels):
    model, feeds = ml_node("ZipMap", [X], **labels)
    assert wgonnx.InferenceSession(model).run(None, feeds) == ort_oracle(model).run(None, feeds)


def on_a_map(op, feed, **attributes):
    model, _ = ml_node(op, [X], **attributes)
    codes = {str: helper.TensorProto.STRING, int: helper.TensorProto.INT64, float: 1}
    key, value = (codes[type(item)] for item in next(iter(feed.items())))
    values = helper.make_tensor_type_proto(value, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, values))
    return model


@pytest.mark.parametrize(("cast_to", "size"), [("TO_FLOAT", 2**31), ("TO_STRING", 2**25)])
def test_a_sparse_map_cannot_ask_for_any_length(cast_to, size):
    model = on_a_map("CastMap", {1: 2.0}, map_form="SPARSE", cast_to=cast_to, max_map=size)
    with pytest.raises(wgonnx.ModelError, match="limit"):
        wgonnx.Session(model).run({"x0": {1: 2.0}})


@pytest.mark.parametrize(
    ("op", "feed", "attributes"),
    [
        ("DictVectorizer", {"b": 2.0, "z": 1.0}, {"string_vocabulary": ["a", "b"]}),
        ("DictVectorizer", {7: 0.5}, {"int64_vocabulary": [7, 1]}),
        ("CastMap", {3: 2.5, 1: -1.0}, {"cast_to": "TO_INT64"}),
        ("CastMap", {3: 2.5, 1: 4.0}, {"map_form": "SPARSE", "max_map": 5}),
        ("CastMap", {3: 2.5, 9: 4.0}, {"map_form": "SPARSE", "max_map": 5, "cast_to": "TO_INT64"}),
    ],
)
def test_maps_as_inputs(op, feed, attributes):
    session = check(on_a_map(op, feed, **attributes), {"x0": feed})
    with pytest.raises(wgonnx.InputError, match="takes a dict"):
        session.run({"x0": {1.5: 2}})
