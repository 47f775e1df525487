"""`wgonnx embed`: a vector for each line of a file."""

from __future__ import annotations

import sys
import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np

from wgonnx.cli.files import check_writable, writing
from wgonnx.cli.output import print_json
from wgonnx.errors import InputError
from wgonnx.tasks.embedder import Embedder
from wgonnx.tasks.files import decoded, read_text
from wgonnx.text import plain


def run(args: Namespace) -> int:
    texts = _lines(args.file)
    target = Path(args.save).expanduser() if args.save else None
    if target:
        check_writable(target, Path(args.file).expanduser())
    embedder = Embedder(
        args.model,
        variant=args.variant,
        pooling=args.pooling,
        normalize=args.normalize,
        max_tokens=args.max_tokens,
        ops=args.ops,
    )
    vectors = embedder.embed(texts, prefix=args.prefix, batch_size=args.batch_size)
    if target:
        with writing(target) as file:
            np.save(file, vectors)
    if args.json:
        print_json({"shape": vectors.shape} | ({} if target else {"vectors": vectors.tolist()}))
    elif target:
        print(f"Wrote {len(vectors):,} vectors of {vectors.shape[1]} numbers to {plain(target)}.")
    else:
        np.savetxt(sys.stdout, vectors, "%.8g")
    return 0


def _lines(name: str) -> list[str]:
    if name == "-":
        name, content = "the input", decoded(sys.stdin.buffer.read(), "the input")
    else:
        content = read_text(Path(name).expanduser())
    lines = [line.strip() for line in content.rstrip().split("\n")]
    if not any(lines):
        raise InputError(f"{name} is empty: it has no text to embed")
    if "" in lines:
        message = (
            f"blank lines get no vector, so from line {lines.index('') + 1} of {name} on, "
            "rows and lines have different numbers"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return [line for line in lines if line]
