"""Turns text into token ids, and into the inputs that go with them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.cli.files import import_extra, read_text
from wgonnx.errors import InputError

COMPANIONS = ("attention_mask", "token_type_ids", "position_ids")
"""Inputs that follow from the text, as Hugging Face's exporters name them."""


class Tokenizer:
    def __init__(self, path: Path) -> None:
        library = import_extra("tokenizers", "text", "tokenizing text")
        path = path / "tokenizer.json" if path.is_dir() else path
        if not path.exists():
            raise InputError(f"there is no {path}: name a tokenizer.json with --tokenizer")
        content = read_text(path)
        try:
            recipe = json.loads(content)
            self._pad = (recipe.get("padding") or {}).get("pad_id", 0)
            # The model says what length it takes, and no word may be dropped in silence.
            recipe.update(padding=None, truncation=None)
            tokenizer = library.Tokenizer.from_str(json.dumps(recipe))
            # From version 1.0 of the library, only a compiled tokenizer encodes.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{path} is not a tokenizer.json: {error}") from None

    def encode(self, text: str, length: int | None) -> dict[str, NDArray[Any]]:
        """'input_ids' and its companions, padded if the model takes a fixed `length`."""
        try:
            encoding = self._tokenizer.encode(text)
        except Exception as error:
            raise InputError(f"the tokenizer cannot read {text!r}: {error}") from None
        count = len(encoding.ids)
        if length is not None and count > length:
            raise InputError(f"the text has {count} tokens, but the model takes {length}")
        spare = 0 if length is None else length - count
        rows = {
            "input_ids": [*encoding.ids, *[self._pad] * spare],
            "attention_mask": [1] * count + [0] * spare,
            "token_type_ids": [*encoding.type_ids, *[0] * spare],
            "position_ids": list(range(count + spare)),
        }
        return {name: np.array(row, np.int64) for name, row in rows.items()}
