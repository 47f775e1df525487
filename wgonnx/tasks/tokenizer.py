"""A Hugging Face tokenizer.json, with none of the padding or truncation that it was saved with."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError
from wgonnx.tasks.files import import_extra, read_text
from wgonnx.tasks.repository import ModelFile

COMPANIONS = ("attention_mask", "token_type_ids", "position_ids")
"""Inputs that follow from the text, as Hugging Face's exporters name them."""


class Encoding(NamedTuple):
    ids: list[int]
    type_ids: list[int]


class Tokenizer:
    """`limit` cuts texts to so many tokens, the special ones at their ends included."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        library = import_extra("tokenizers", "text", "tokenizing text")
        if not path.exists():
            raise InputError(f"there is no {path}: name a tokenizer.json with --tokenizer")
        content = read_text(path)
        try:
            recipe = json.loads(content)
            self._pad = (recipe.get("padding") or {}).get("pad_id", 0)
            cut = {"max_length": limit, "strategy": "LongestFirst", "stride": 0}
            recipe.update(padding=None, truncation=None if limit is None else cut)
            tokenizer = library.Tokenizer.from_str(json.dumps(recipe))
            # From version 1.0 of the library, only a compiled tokenizer encodes.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{path} is not a tokenizer.json: {error}") from None

    @classmethod
    def of(cls, model: ModelFile, limit: int | None = None) -> Tokenizer:
        if (path := model.find("tokenizer.json")) is None:
            raise InputError(f"{model} has no tokenizer.json, beside {model.name} or above it")
        return cls(path, limit)

    def encode(self, text: str, *, special: bool = True) -> Encoding:
        """`special` adds the tokens that the model expects at the ends of a text."""
        try:
            encoding = self._tokenizer.encode(text, add_special_tokens=special)
        except Exception as error:
            raise InputError(f"the tokenizer cannot read {text[:80]!r}: {error}") from None
        return Encoding(list(encoding.ids), list(encoding.type_ids))

    def decode(self, ids: Sequence[int]) -> str:
        """Without special tokens, and without ids that merely pad the model's vocabulary."""
        known = [token for token in ids if self._tokenizer.id_to_token(token) is not None]
        return str(self._tokenizer.decode(known, skip_special_tokens=True))

    def id_of(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def token_of(self, number: int) -> str:
        return str(self._tokenizer.id_to_token(number))

    def batch(self, texts: Sequence[Encoding], length: int | None) -> dict[str, NDArray[Any]]:
        """'input_ids' and its companions, padded to `length` or else to the longest text."""
        longest = max(len(text.ids) for text in texts)
        if length is not None and longest > length:
            raise InputError(f"the text has {longest} tokens, but the model takes {length}")
        shape = len(texts), length or longest
        ids = np.full(shape, self._pad, np.int64)
        mask, types = np.zeros((2, *shape), np.int64)
        for row, text in enumerate(texts):
            filled = row, slice(len(text.ids))
            ids[filled], mask[filled], types[filled] = text.ids, 1, text.type_ids
        return {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": types,
            "position_ids": np.tile(np.arange(shape[1], dtype=np.int64), (shape[0], 1)),
        }
