"""examples/ray_embed.py on a local cluster: every row once, as one process would embed it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import ort_oracle, parse, random

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Ray on Windows is in beta")

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "ray_embed.py"
WORDS = ["?", *(f"w{number}" for number in range(1, 50))]
ENCODER = """
encoder (int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, 8] states) {
    rows = Gather(table, input_ids)
    mixed = MatMul(rows, mix)
    states = Tanh(mixed)
}"""
TWO_ACTORS = ("--actors-per-gpu", "2", "--batch-size", "4")
PATIENCE = 600
"""Seconds. A cluster that cannot place a task waits for ever."""


@pytest.fixture
def folder(tmp_path):
    """Holds a model with external data, and a tokenizer that knows WORDS."""
    onnx.save(encoder(), tmp_path / "model.onnx", save_as_external_data=True)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    recipe = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(recipe))
    return tmp_path


def encoder():
    return parse(ENCODER, table=random(len(WORDS), 16, seed=1), mix=random(16, 8, seed=2) / 4)


def sentences(count):
    rng = np.random.default_rng(count)
    return [" ".join(rng.choice(WORDS, rng.integers(1, 12))) for _ in range(count)]


def run(script, folder, corpus, *options):
    command = [sys.executable, script, "model.onnx", "tokenizer.json", corpus, "out", *options]
    # Ray puts sockets in its folder, and the path of a socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        paths = os.pathsep.join(map(str, (ROOT, EXAMPLE.parent)))
        variables = os.environ | {"PYTHONPATH": paths, "RAY_TMPDIR": scratch}
        return subprocess.run(
            command,
            cwd=folder,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE,
        )


def assert_embedded(rows, column):
    """Each text alone and unpadded, in another runtime."""
    oracle = ort_oracle(encoder())
    for row in rows:
        ids = np.array([[WORDS.index(word) for word in (row[column] or "").split()]], np.int64)
        [states] = oracle.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        total = states[0].sum(axis=0)
        expected = total / (np.linalg.norm(total) or 1)
        np.testing.assert_allclose(row["embedding"], expected, rtol=1e-4, atol=1e-5)


def test_two_actors_embed_parquet(folder):
    texts = [*sentences(150), "", None]
    pq.write_table(pa.table({"id": range(len(texts)), "body": texts}), folder / "in.parquet")
    outcome = run(EXAMPLE, folder, "in.parquet", "--column", "body", *TWO_ACTORS)
    assert outcome.returncode == 0, outcome.stderr
    rows = pq.read_table(folder / "out").sort_by("id").to_pylist()
    assert [(row["id"], row["body"]) for row in rows] == list(enumerate(texts))
    assert_embedded(rows, "body")


def test_no_row_is_lost_or_doubled_when_an_actor_is_killed(folder):
    texts = sentences(256)  # Four tasks, so one of the actors gets as far as a second.
    (folder / "in.txt").write_text("\n".join(texts))
    outcome = run(Path(__file__).with_name("ray_with_a_death.py"), folder, "in.txt", *TWO_ACTORS)
    assert outcome.returncode == 0, outcome.stderr
    rows = pq.read_table(folder / "out").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(texts)
    assert_embedded(rows, "text")

    actors, adapters, sizes = np.loadtxt(folder / "batches", int).T
    assert (folder / "killed").exists()
    assert len(set(actors)) >= 2
    assert set(adapters) == {0}
    assert sizes.sum() > len(texts), "the dead actor's task should have been repeated"


@pytest.mark.parametrize(
    ("corpus", "options", "complaint"),
    [
        ("missing.txt", [], "missing.txt does not exist"),
        ("tokenizer.json", ["--gpus", "0"], "--gpus: invalid"),
        ("tokenizer.json", [], "out is not empty"),
    ],
)
def test_refusal(folder, corpus, options, complaint):
    (folder / "out").mkdir()
    (folder / "out" / "earlier.parquet").touch()
    assert complaint in run(EXAMPLE, folder, corpus, *options).stderr
