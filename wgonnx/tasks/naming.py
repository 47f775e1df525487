"""From what a user calls a model, to its file.

Publishers name a file for its part and its variant, as in onnx/decoder_model_merged_q4.onnx, or
give each variant a folder, as in cpu-int4/model.onnx.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from wgonnx.errors import InputError
from wgonnx.tasks.hub import open_hub
from wgonnx.tasks.repository import ModelFile, Repository

Name = str | os.PathLike[str]

PLAIN = "fp32"
"""What the variant with no name of its own is called."""
SHOWN_FILES = 24
_SYNONYMS = {"q8": "quantized"}
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.onnx)(@\S+)?", re.ASCII | re.IGNORECASE)
_PARTS = "decoder_model_merged|decoder_with_past_model|decoder_model|encoder_model|model"


class _Candidate(NamedTuple):
    name: str
    part: str
    variant: str

    @classmethod
    def of(cls, name: str) -> _Candidate:
        stem = PurePosixPath(name).stem
        known = re.fullmatch(rf"({_PARTS})(?:[_.-](.+))?", stem)
        return cls(name, known[1], known[2] or PLAIN) if known else cls(name, stem, "")

    def is_called(self, name: str) -> bool:
        return any(f"/{self.name}".endswith(f"/{name}{suffix}") for suffix in ("", ".onnx"))

    def mentions(self, word: str) -> bool:
        return bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", self.name))


def locate(model: Name, variant: str | None = None, parts: Sequence[str] = ("model",)) -> ModelFile:
    """The file that a path or a Hub id stands for. `parts` are those that will do, best first."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model is named by a path or a Hub id, not by a {type(model).__name__}")
    if re.match(r"https?://", os.fspath(model)):
        raise InputError(
            f"{model!r} is a URL. Give a path, or an id on the Hub like 'owner/model'."
        )
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (Path raises for an unknown user)
    if isinstance(model, str) and _HUB_ID.fullmatch(model) and not os.path.lexists(path):
        return _chosen(open_hub(model), variant, parts)
    if not os.path.isdir(path) or not os.fspath(model):  # noqa: PTH112 (Path raises if too long)
        if variant is not None and os.path.lexists(path):
            raise InputError(f"'{path}' is one file: name its folder, to choose a variant")
        return _in_its_folder(path)
    chosen = _chosen(Repository(path), variant, parts)
    return _in_its_folder(chosen.path()) if path.resolve().name == "onnx" else chosen


def companion(file: ModelFile, parts: Sequence[str]) -> ModelFile | None:
    """Another part of the same model: of the same variant if it has that, or else the plain one."""
    own = _Candidate.of(file.name)
    names = (
        str(PurePosixPath(file.name).with_name(stem + ".onnx"))
        for part in parts
        for stem in (PurePosixPath(file.name).stem.replace(own.part, part, 1), part)
    )
    return next((ModelFile(file.repository, n) for n in names if file.repository.has(n)), None)


def origin_of(file: ModelFile) -> ModelFile | None:
    """The model from which one on the Hub was converted. A local one never leads to the network."""
    name = str(file.config().get("_name_or_path"))
    if not file.repository.is_published or not _HUB_ID.fullmatch(name):
        return None
    try:
        return ModelFile(open_hub(name), "model.onnx")
    except InputError:
        return None


def part_of(file: ModelFile) -> str:
    return _Candidate.of(file.name).part


def _in_its_folder(path: Path) -> ModelFile:
    """In the Hub's layout, the tokenizer and the settings lie above onnx/."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (resolving would leave the Hub's cache)
    if whole.parent.name == "onnx":
        return ModelFile(Repository(whole.parent.parent), f"onnx/{whole.name}")
    return ModelFile(Repository(path.parent), path.name)


def _chosen(repository: Repository, variant: str | None, parts: Sequence[str]) -> ModelFile:
    every = [_Candidate.of(name) for name in repository.models()]
    if not every:
        raise InputError(
            f"{repository} has no .onnx file.\n"
            "  Name one that is published for ONNX, or export it with `optimum-cli export onnx`."
        )
    fitting = [c for part in parts for c in every if c.part == part] or every
    wanted = {variant or PLAIN, _SYNONYMS.get(variant or "")}
    found = [c for c in every if variant and c.is_called(variant)]
    found = found or [c for c in fitting if c.variant in wanted]
    found = found or [c for c in fitting if variant is None or c.mentions(variant)]
    if not found:
        raise InputError(f"{repository} has no variant {variant!r}.{_choices(fitting)}")
    if found[0].part in parts:
        found = [c for c in found if c.part == found[0].part]
        found = [c for c in found if c.name == f"onnx/{found[0].part}.onnx"] or found
    if len(found) > 1:
        raise InputError(
            f"{repository} has several models.{_choices(found if variant else fitting)}"
        )
    if repository.is_partial and variant is None and found[0].variant not in (PLAIN, ""):
        warnings.warn(f"{repository} has only {found[0].name}", RuntimeWarning, stacklevel=3)
    return ModelFile(repository, found[0].name)


def _choices(candidates: Sequence[_Candidate]) -> str:
    lines = [c.name for c in candidates[:SHOWN_FILES]]
    if len(candidates) > SHOWN_FILES:
        lines.append(f"and {len(candidates) - SHOWN_FILES} more")
    advice = "Choose one with --variant (in Python, variant=), by its name or a word of it:"
    return f"\n  {advice}" + "".join(f"\n    {line}" for line in lines)
