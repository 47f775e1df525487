"""A repository on the Hugging Face Hub, whose files are fetched as they are asked for."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from wgonnx.errors import InputError, WgonnxError
from wgonnx.model import open_skeleton, stored_tensors
from wgonnx.tasks.files import import_extra
from wgonnx.tasks.repository import Repository

PATIENCE_SECONDS = 15
"""How long the Hub may take to answer, before the cache is used in its place."""

SETTINGS = (
    "config.json",
    "genai_config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
"""Small files that come with every model: offline, one never fetched looks like one that is not."""


def open_hub(name: str) -> Repository:
    """'owner/model' or 'owner/model@revision': on the Hub or, if that fails, in its cache."""
    try:
        return _Online(name)
    except _NotFetchedError as error:
        try:
            return _Cached(name, error)
        except (OSError, ValueError):
            raise error from None


class _NotFetchedError(InputError):
    pass


class _Online(Repository):
    is_published = True

    def __init__(self, name: str) -> None:
        purpose = f"{name!r} is no file or folder, and looking for it on the Hugging Face Hub"
        self._library = import_extra("huggingface_hub", "hub", purpose)
        self._name, self._paths = name, dict[str, Path]()
        self._id, self._revision = _id_and_revision(name)
        with self._explaining(f"{name!r} is no file or folder"):
            info = self._library.model_info(
                self._id, revision=self._revision, timeout=PATIENCE_SECONDS
            )
        self._files = {file.rfilename for file in info.siblings or ()}

    def __str__(self) -> str:
        return self._name

    def models(self) -> list[str]:
        return sorted(name for name in self._files if name.endswith(".onnx"))

    def has(self, name: str) -> bool:
        return name in self._files

    def path(self, name: str) -> Path:
        if name not in self._paths:
            with self._explaining(f"cannot fetch {name} of {self._name!r}"):
                path = self._library.hf_hub_download(self._id, name, revision=self._revision)
            self._paths[name] = Path(path)
        return self._paths[name]

    def model_path(self, name: str) -> Path:
        path, folders = self.path(name), PurePosixPath(name).parents
        wanted = {str(folder / file) for folder in folders for file in SETTINGS}
        wanted |= {posixpath.normpath(folders[0] / place) for place in _external_files(path)}
        for file in sorted(wanted & self._files):
            self.path(file)
        return path

    @contextmanager
    def _explaining(self, fault: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Those of the network are of whichever HTTP library it uses.
            raise _NotFetchedError(f"{fault}, and {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        errors = self._library.errors
        if isinstance(error, errors.GatedRepoError):
            return (
                "the model is gated.\n"
                "  Accept its terms on its page of the Hugging Face Hub, then run `hf auth login`."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"the model has no revision {self._revision!r}"
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            return (
                "the Hugging Face Hub has no such model.\n"
                "  Check the spelling. For a private model, run `hf auth login`."
            )
        if isinstance(error, errors.HfHubHTTPError) and error.response is not None:
            return f"the Hugging Face Hub answers with status {error.response.status_code}"
        if isinstance(error, errors.OfflineModeIsEnabled):
            return "it is not in the cache of the Hugging Face Hub, and HF_HUB_OFFLINE is set"
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename} cannot be written: {error.strerror}"
        return f"the Hugging Face Hub cannot be reached: {error}\n  Check your network connection."


class _Cached(Repository):
    """What earlier runs have fetched."""

    is_published = is_partial = True

    def __init__(self, name: str, reason: WgonnxError) -> None:
        library = import_extra("huggingface_hub", "hub", "the cache of the Hugging Face Hub")
        model, revision = _id_and_revision(name)
        root = library.snapshot_download(
            model, revision=revision, allow_patterns=[], local_files_only=True
        )
        super().__init__(Path(root))
        self._name, self._reason = name, reason

    def __str__(self) -> str:
        return f"the cached part of {self._name}"

    def models(self) -> list[str]:
        if not (names := super().models()):
            raise self._reason
        return names


def _id_and_revision(name: str) -> tuple[str, str | None]:
    model, _, revision = name.partition("@")
    return model, revision or None


def _external_files(model: Path) -> set[str]:
    tensors = stored_tensors(open_skeleton(model).proto)
    return {str(e.value) for tensor in tensors for e in tensor.external_data if e.key == "location"}
