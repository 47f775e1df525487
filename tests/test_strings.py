"""String ops against ONNX Runtime. New strings must need no new plan."""

import sys

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, random

WORDS = np.array([["a b", "Über  c ", ""], ["the", "x,y,,z", "The"]], object)
TOKENIZER = {"domain": "com.microsoft", "opset": 1, "pad_value": "#", "mincharnum": 1, "mark": 0}

CASES = [
    ("StringConcat", [WORDS, WORDS[0]], {}),
    ("StringConcat", [np.array("a", object), np.array("b", object)], {}),
    ("StringSplit", [WORDS], {"outputs": 2}),
    ("StringSplit", [WORDS[1]], {"outputs": 2, "delimiter": ",", "maxsplit": 2}),
    ("StringNormalizer", [WORDS[1]], {"stopwords": ["the"], "locale": "C"}),
    ("StringNormalizer", [WORDS[1:]], {"case_change_action": "UPPER", "locale": "C"}),
    ("RegexFullMatch", [WORDS], {"pattern": r"\w+( +\w)? ?"}),
    ("Tokenizer", [WORDS[1]], TOKENIZER | {"tokenexp": "[a-zA-Z]+"}),
    ("Tokenizer", [WORDS], TOKENIZER | {"separators": [" ", ","], "mark": 1}),
    ("Equal", [WORDS, WORDS[0]], {}),
    ("Where", [random(2, 3, dtype=bool), WORDS, WORDS[0]], {}),
    ("Where", [random(5000, 1, dtype=bool), WORDS[1], WORDS[0]], {}),
    ("Reshape", [WORDS, np.array([3, -1])], {}),
    ("Transpose", [WORDS], {}),
    ("Concat", [WORDS, WORDS], {"axis": 1}),
    ("Expand", [WORDS, np.array([2, 1, 1])], {}),
    ("Tile", [WORDS, np.array([2, 2])], {}),
    ("Slice", [WORDS, np.array([1]), np.array([3]), np.array([1])], {}),
    ("Split", [WORDS], {"outputs": 2, "num_outputs": 2}),
    ("Unsqueeze", [WORDS, np.array([0])], {}),
    ("ArrayFeatureExtractor", [WORDS, np.array([2, 0])], {"domain": "ai.onnx.ml", "opset": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_strings(op, inputs, options):
    model, feeds = one_node(op, inputs, **options)
    others = {name: np.array(np.flip(x)) if x.dtype == object else x for name, x in feeds.items()}
    session = check(model, feeds, others)
    plans = len(session._program.executables)
    shout = np.vectorize(str.upper, otypes=[object])
    session.run({name: shout(x) if x.dtype == object else x for name, x in feeds.items()})
    assert len(session._program.executables) == plans


def test_a_triangle_of_strings_is_filled_with_empty_ones():
    model, feeds = one_node("Trilu", [WORDS], constants=[0], upper=0)
    want = [["a b", "", ""], ["the", "x,y,,z", ""]]
    assert wgonnx.Session(model).run(feeds)["y0"].tolist() == want
    assert wgonnx.Session(wgonnx.prepare(model)).run(feeds)["y0"].tolist() == want


def vectorizer(pool, **changes):
    key = "pool_strings" if isinstance(pool[0], str) else "pool_int64s"
    attributes = {
        key: pool,
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 0,
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [5, 0, 1, 2, 3, 4],
    }
    return attributes | changes


POOL = [0, 2, 0, 1, 2, 2, 0, 1, 2, 1, 1, 0]


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"max_skip_count": 2},
        {"min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 100},
        {"mode": "IDF", "weights": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]},
        {"mode": "TFIDF", "weights": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], "max_skip_count": 1},
    ],
)
def test_ngrams(kind, changes):
    tokens = random(3, 40, dtype=np.int64, low=0, high=3)
    tokens = tokens if kind is int else tokens.astype(str).astype(object)
    check_node("TfIdfVectorizer", [tokens], **vectorizer(list(map(kind, POOL)), **changes))


def test_ngrams_of_strings_are_counted_on_the_device():
    model, feeds = one_node("TfIdfVectorizer", [WORDS], **vectorizer(list(map(str, POOL))))
    with Counting() as made:
        wgonnx.Session(model).run(feeds)
    assert made["dispatches"] > 0


@pytest.mark.parametrize("pattern", [r"\p{L}+", "[[:alpha:]]+", r"\w+", "(a*)*b", "(?i)É.*"])
def test_patterns_are_re2s_and_never_backtrack(pattern):
    texts = np.array(["été", "abc", "a b", "", "a" * 200], object)
    check_node("RegexFullMatch", [texts], pattern=pattern)


@pytest.mark.parametrize("rule", [{"tokenexp": r"a|ab|\p{Greek}+"}, {"separators": ["-|->", "a"]}])
def test_a_tokenizer_takes_the_longest_match(rule):
    texts = np.array(["ab->αβγ-a", "x->y"], object)
    options = {"domain": "com.microsoft", "opset": 1, "mark": 0, "mincharnum": 1, "pad_value": "#"}
    check_node("Tokenizer", [texts], **options, **rule)


def test_without_re2_a_pattern_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    texts = np.array(["a b"], object)
    options = {"domain": "com.microsoft", "opset": 1, "mark": 0, "mincharnum": 1, "pad_value": "#"}
    for model, feeds in (
        one_node("RegexFullMatch", [texts], pattern="a"),
        one_node("Tokenizer", [texts], tokenexp="a", **options),
    ):
        with pytest.raises(wgonnx.UnsupportedError, match="pip install .* google-re2"):
            wgonnx.Session(model).run(feeds)
    check_node("StringSplit", [texts], outputs=2)


def test_half_a_surrogate_pair_is_refused():
    model, feeds = one_node("RegexFullMatch", [np.array(["\ud800"], object)], pattern=".")
    with pytest.raises(wgonnx.InputError, match="not valid Unicode"):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize("pattern", ["(?=a)a", r"(a)\1", "("])
def test_a_pattern_that_cannot_be_read_is_refused(pattern):
    with pytest.raises(wgonnx.UnsupportedError, match="cannot read the pattern"):
        check_node("RegexFullMatch", [WORDS], pattern=pattern, oracle=lambda model: None)


def test_strings_are_padded_with_empty_ones():
    model, feeds = one_node("CenterCropPad", [np.array(["a"], object), [3]], constants=[1])
    assert wgonnx.Session(model).run(feeds)["y0"].tolist() == ["", "a", ""]
