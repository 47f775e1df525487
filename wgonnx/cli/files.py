"""Reads tensors and labels as people save them, and writes results."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from wgonnx.errors import InputError, WgonnxError
from wgonnx.model import Skeleton
from wgonnx.tasks.files import parse_json, read_text

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")
_NUMPY_FAULTS = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zlib.error)


def read_tensors(path: Path) -> dict[str, Any]:
    """Arrays, or JSON's nested lists, by name. One that has no name is under ''."""
    with path.open("rb") as file:
        head = file.read(8)
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith(_NUMPY_MAGIC):
        return _read_numpy(path)
    match path.suffix.lower():
        case ".pb":
            return _read_tensor_proto(path)
        case ".json":
            content = parse_json(read_text(path), path)
            return content if isinstance(content, dict) else {"": content}
        case ".npy" | ".npz":
            raise InputError(f"{path} was not written by numpy.save or numpy.savez")
    raise InputError(f"{path} is no .npy, .npz, .pb or .json file. Pictures take -i, and sound -a.")


def _read_numpy(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (*_NUMPY_FAULTS, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or holds Python objects: {error}") from None


def _read_tensor_proto(path: Path) -> dict[str, NDArray[Any]]:
    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        weight = Skeleton(onnx.ModelProto(), path.name).weight(tensor)
    except (DecodeError, WgonnxError) as error:
        raise InputError(f"{path} is not an ONNX TensorProto: {error}") from None
    return {tensor.name: weight.read()}


def read_labels(path: Path) -> list[str]:
    """One a line, a JSON list, or a JSON object by class number, such as `id2label`."""
    content = read_text(path)
    if path.suffix.lower() != ".json":
        # A blank line further up is a class without a name: dropping it would shift the rest.
        return [line.strip() for line in content.rstrip().split("\n") if content.strip()]
    labels = parse_json(content, path)
    if isinstance(labels, dict):
        labels = labels.get("id2label", labels)
    if isinstance(labels, dict) and set(labels) == set(map(str, range(len(labels)))):
        labels = [labels[str(number)] for number in range(len(labels))]
    if not isinstance(labels, list):
        raise InputError(f'{path} is neither a list of labels nor like {{"0": "cat", "1": "dog"}}')
    return [" ".join(map(str, item)) if isinstance(item, list) else str(item) for item in labels]


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that is written whole or not at all."""
    draft = path.parent / f".{path.name}.part"
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()


def check_writable(path: Path, source: Path) -> None:
    """Before long work, whose result would be lost, or would take the place of its `source`."""
    if path.is_dir() or not path.parent.is_dir():
        fault = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {fault}")
    if path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"cannot write {path}: it is the file that is read")


def save_results(path: Path, results: Mapping[str, Any]) -> None:
    """Write an .npz file. A sequence's items are NAME.0, NAME.1 and so on."""
    # Not numpy.savez, which would take results named 'file' for its own argument.
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _arrays(results).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _arrays(results: Mapping[Any, Any], prefix: str = "") -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for key, value in results.items():
        if isinstance(value, list | dict):
            items = value if isinstance(value, dict) else dict(enumerate(value))
            arrays |= _arrays(items, f"{prefix}{key}.")
        elif value is not None:
            arrays[f"{prefix}{key}"] = in_numpy_types(np.asarray(value))
    return arrays


def in_numpy_types(array: NDArray[Any]) -> NDArray[Any]:
    """Strings, bfloat16, int4 and their kin, in types that any NumPy can read and print."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
