"""A model's files, in a folder or on the Hugging Face Hub."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from wgonnx.errors import ModelError
from wgonnx.tasks.files import parse_json, read_text

SEARCH_DEPTH = 3
"""How many levels of a folder may hold its models, as in cpu/int4/model.onnx."""


class Repository:
    """A folder. Its files are named by their paths within it, with forward slashes."""

    is_published = False
    """Whether it was named by its id on the Hub."""
    is_partial = False
    """Whether it is known to be only a part of what was published."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return str(self._root)

    def models(self) -> list[str]:
        patterns = ("*/" * depth + "*.onnx" for depth in range(SEARCH_DEPTH))
        found = (path for pattern in patterns for path in self._root.glob(pattern))
        return _visible(path.relative_to(self._root).as_posix() for path in found)

    def has(self, name: str) -> bool:
        return os.path.lexists(self._root / name)

    def path(self, name: str) -> Path:
        return self._root / name

    def model_path(self, name: str) -> Path:
        """The path of a model, with its external data beside it."""
        return self.path(name)


def _visible(names: Iterable[str]) -> list[str]:
    """Without the likes of .cache/, and the ._model.onnx that macOS leaves on other disks."""
    return sorted(name for name in names if "/." not in f"/{name}")


@dataclass(frozen=True)
class ModelFile:
    """One ONNX file, and the way to the tokenizer and the settings that go with it."""

    repository: Repository
    name: str

    def __str__(self) -> str:
        return str(self.repository)

    def path(self) -> Path:
        return self.repository.model_path(self.name)

    def find(self, name: str) -> Path | None:
        """The file of this name beside the model, or else in a folder above it."""
        places = (str(folder / name) for folder in PurePosixPath(self.name).parents)
        return next((self.repository.path(p) for p in places if self.repository.has(p)), None)

    def settings(self, name: str) -> dict[str, Any]:
        """The entries of a JSON file that are not null. There are none if the file is absent."""
        if (path := self.find(name)) is None:
            return {}
        content = parse_json(read_text(path), path)
        if not isinstance(content, dict):
            raise ModelError(f"{path} must hold a JSON object")
        return {key: value for key, value in content.items() if value is not None}

    def config(self) -> dict[str, Any]:
        """The architecture's settings, from transformers' file and from onnxruntime-genai's."""
        config = self.settings("config.json")
        genai = self.settings("genai_config.json").get("model", {})
        return {**config, **config.get("text_config", {}), **genai, **genai.get("decoder", {})}
