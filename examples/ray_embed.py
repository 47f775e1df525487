"""Embed a corpus with Ray Data: an actor for each GPU, and the results in Parquet.

    pip install "wgonnx[ray]"
    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir minilm
    python examples/ray_embed.py minilm/onnx/model.onnx minilm/tokenizer.json corpus.txt vectors

The corpus is a text file with a row on each line, or Parquet. Every row comes out once, in any
order, with its own columns and an `embedding`. The model reaches the actors as a pickled session,
so only this machine needs its files. If an actor dies, Ray starts another and repeats its batch.
"""

import argparse
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
from tokenizers import Padding, Tokenizer, Truncation

import wgonnx

BATCHES_PER_TASK = 16
"""A task is what Ray hands to an actor, and what it repeats if the actor dies."""


def embed(session, tokenizer, texts):
    """For each text, the mean of its tokens' states, at unit length."""
    rows = tokenizer.encode_batch(texts)
    mask = np.array([row.attention_mask for row in rows], np.int64)
    feeds = {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    states, *_ = session.run({info.name: feeds[info.name] for info in session.inputs}).values()
    sums = (states * mask[..., None]).sum(axis=1, dtype=np.float32)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)


class Embedder:
    """An actor, with a session on the GPU that Ray has given it."""

    def __init__(self, session_reference, tokenizer, column):
        import ray

        # Ray numbers each machine's GPUs from 0, and so does wgonnx. Fetching the session
        # unpickles it, which opens the device, so the choice must be made first.
        [gpu] = ray.get_runtime_context().get_accelerator_ids()["GPU"]
        os.environ["WGONNX_ADAPTER_INDEX"] = gpu
        self.session = ray.get(session_reference)
        self.tokenizer, self.column = tokenizer.compile(), column

    def __call__(self, table):
        texts = [text or "" for text in table[self.column].to_pylist()]
        vectors = embed(self.session, self.tokenizer, texts)
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        return table.append_column("embedding", column)


def start_ray(address, gpus):
    """Join a cluster, or else start one that speaks to this machine alone."""
    if address is None:
        # Ray reads these when it is imported. The first keeps it on loopback, on Linux too.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import ray

    if address is not None:
        ray.init(address)
        return ray
    # With the dashboard and statistics off, Ray still starts the dashboard's process, which asks
    # the metadata services of three clouds where it is. No option prevents that.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init("local", num_gpus=gpus or 1, include_dashboard=False)
    return ray


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="an encoder whose first output is [batch, tokens, width]")
    parser.add_argument("tokenizer", help="its tokenizer.json")
    parser.add_argument("corpus", type=Path, help="a text or .parquet file, or a folder of them")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--column", default="text", help="the Parquet column to embed")
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument("--max-tokens", type=positive, default=256, help="longer texts are cut")
    parser.add_argument("--address", help="of a running cluster; by default a local one is started")
    parser.add_argument("--gpus", type=positive, help="by default 1, or all that the cluster has")
    parser.add_argument("--actors-per-gpu", type=positive, default=1)
    args = parser.parse_args()
    if not args.corpus.exists():
        parser.error(f"{args.corpus} does not exist")
    if args.output.is_file() or any(args.output.glob("*")):
        parser.error(f"{args.output} is not empty, so rows could end up in it twice")
    return args


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    args = parse_arguments()
    session = wgonnx.Session(args.model)
    tokenizer = Tokenizer.from_file(args.tokenizer)
    tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_length=args.max_tokens)

    ray = start_ray(args.address, args.gpus)
    gpus = args.gpus or int(ray.cluster_resources().get("GPU", 0))
    if not gpus:
        raise SystemExit("The cluster has no GPU. Start its nodes with: ray start --num-gpus N")
    is_parquet = args.corpus.suffix == ".parquet" or any(args.corpus.rglob("*.parquet"))
    corpus = (ray.data.read_parquet if is_parquet else ray.data.read_text)(
        str(args.corpus.resolve())
    )
    if args.column not in (columns := corpus.columns() or []):
        raise SystemExit(f"{args.corpus} has no column {args.column!r}. Its columns: {columns}")

    tasks = corpus.repartition(target_num_rows_per_block=BATCHES_PER_TASK * args.batch_size)
    tasks.map_batches(
        Embedder,
        fn_constructor_args=(ray.put(session), tokenizer, args.column),
        batch_size=args.batch_size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=gpus * args.actors_per_gpu),
        num_gpus=1 / args.actors_per_gpu,
        num_cpus=0,  # Actors that held every core would leave none for reading and writing.
    ).write_parquet(str(args.output.resolve()))
    ray.shutdown()


if __name__ == "__main__":
    main()
