"""`Embedder` and `wgonnx embed`, on a model that looks each token up in a table."""

import io

import numpy as np
import pytest

from cli_support import printed, refusal, report, wgonnx
from support import parse
from task_support import EMBEDDING, embedder_folder, write
from wgonnx import Embedder, InputError, UnsupportedError

TEXTS = ["cat", "a long line", "déjà", "x", "two dogs"]

POOLS = {
    "mean": lambda x: x.mean(0),
    "cls": lambda x: x[0],
    "max": lambda x: x.max(0),
    "lasttoken": lambda x: x[-1],
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "weightedmean": lambda x: np.average(x, 0, np.arange(1, len(x) + 1)),
}


def pooled(texts, *modes):
    rows = [EMBEDDING[list(text.encode())] for text in texts]
    return np.array([np.concatenate([POOLS[mode](x) for mode in modes]) for x in rows])


def unit(texts):
    means = pooled(texts, "mean")
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return embedder_folder(tmp_path_factory.mktemp("embedder"))


@pytest.mark.parametrize(
    ("pooling", "modes"),
    [
        ({"pooling_mode": list(POOLS)}, POOLS),
        ({"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}, ["cls", "max"]),
    ],
)
def test_pooling_is_the_models_own_and_ignores_padding(tmp_path, pooling, modes):
    embedder = Embedder(embedder_folder(tmp_path, modules=["Pooling"], **pooling))
    assert_close(embedder.embed(TEXTS), pooled(TEXTS, *modes))


def test_batches_are_of_like_lengths_and_rows_keep_their_order(folder, monkeypatch):
    embedder, shapes = Embedder(folder), []
    run = embedder._session.run
    monkeypatch.setattr(
        embedder._session,
        "run",
        lambda feeds: shapes.append(feeds["input_ids"].shape) or run(feeds),
    )
    assert_close(embedder.embed(iter(TEXTS), batch_size=2), unit(TEXTS))
    assert shapes == [(2, 11), (2, 6), (1, 1)]
    assert_close(embedder.embed("cat"), unit(["cat"])[0])
    assert embedder.embed([]).shape == (0, 8)
    with pytest.warns(RuntimeWarning, match="1 of 2 texts were cut to 12 tokens"):
        assert_close(embedder.embed(["a long line, cut", "b"]), unit(["a long line,", "b"]))
    with pytest.raises(InputError, match="text 1 is not a string, but nan"):
        embedder.embed(["a", float("nan")])


def test_fixed_sizes_are_filled_up(tmp_path):
    assert_close(Embedder(embedder_folder(tmp_path, "2, 11")).embed(TEXTS), unit(TEXTS))


def test_the_models_prefix(tmp_path):
    settings = {"prompts": {"query": "q:"}, "default_prompt_name": "query"}
    embedder = Embedder(
        write(embedder_folder(tmp_path), {"config_sentence_transformers.json": settings})
    )
    assert_close(embedder.embed(["ab", "c"]), unit(["q:ab", "q:c"]))
    assert_close(embedder.embed(["ab", "c"], prefix=""), unit(["ab", "c"]))


def test_a_guess_at_the_pooling_is_announced(tmp_path):
    with pytest.warns(RuntimeWarning, match="no modules.json"):
        embedder = Embedder(embedder_folder(tmp_path, modules=()))
    assert_close(embedder.embed(TEXTS), unit(TEXTS))


def test_further_layers_must_be_in_the_file(tmp_path):
    folder = embedder_folder(tmp_path, modules=["Pooling", "Dense"])
    with pytest.raises(UnsupportedError, match="Dense module"):
        Embedder(folder)
    whole = """m (int64[batch, n] input_ids) => (token_embeddings, sentence_embedding) {
        token_embeddings = Gather(table, input_ids)
        sentence_embedding = ReduceMax<keepdims = 0>(token_embeddings, one) }"""
    write(folder, {"onnx/model.onnx": parse(whole, table=EMBEDDING, one=[1])})
    assert_close(
        Embedder(folder).embed(TEXTS), pooled(TEXTS, "max")
    )  # With no mask, none is padded.


@pytest.mark.parametrize(
    "content",
    [
        "cat\ndéjà".encode(),
        "cat \r\n\tdéjà\r\n\r\n".encode("utf-8-sig"),
        "cat\r\ndéjà\r\n".encode("utf-16"),
        "cat\rdéjà\r".encode("cp1252"),
    ],
)
def test_files_as_people_save_them(folder, tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert "2 vectors of 8" in printed(
        "embed", folder, tmp_path / "a.txt", "--save", tmp_path / "v"
    )
    assert_close(np.load(tmp_path / "v"), unit(["cat", "déjà"]))


@pytest.mark.parametrize(("encoding", "warns"), [("cp1251", True), ("utf-16", False)])
def test_a_guess_at_the_encoding_is_told(folder, tmp_path, encoding, warns):
    (tmp_path / "a.txt").write_text("кот", encoding=encoding)
    outcome = wgonnx("embed", folder, tmp_path / "a.txt")
    assert outcome.status == 0
    assert ("was read as Windows-1252" in outcome.err) == warns


def test_the_command_prints_vectors(folder, tmp_path, monkeypatch):
    flags = ["--pooling", "cls", "--no-normalize", write(tmp_path, {"a": "ab\nc"}) / "a"]
    assert_close(report("embed", folder, *flags)["vectors"], pooled(["a", "c"], "cls"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"ab\n\nc\n")))
    outcome = wgonnx("embed", folder, "-")
    assert_close(np.loadtxt(io.StringIO(outcome.out)), unit(["ab", "c"]))
    assert "from line 2" in outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("empty.txt", "empty.txt is empty"),
        ("binary.txt", "is not a text file"),
        ("absent.txt", "No such file"),
        ("a.txt --save a.txt", "it is the file that is read"),
        ("a.txt --save absent/v.npy", "there is no folder"),
        ("a.txt --pooling sum", "must be one of cls, max"),
    ],
)
def test_bad_input(folder, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(write(tmp_path, {"empty.txt": " \n", "binary.txt": "\0\1", "a.txt": "a"}))
    assert message in refusal("embed", folder, *words.split())


def test_infer_takes_several_texts_with_no_name(folder):
    rows = report("infer", folder, "-t", "2+2=4", "-t", "input_ids=ab")["outputs"]
    first, second = rows["last_hidden_state"]["data"]
    assert_close(first, EMBEDDING[list(b"2+2=4")])
    assert_close(second[:2], EMBEDDING[list(b"ab")])
