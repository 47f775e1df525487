"""Reads tensors, labels and text as people save them, and writes results."""

from __future__ import annotations

import codecs
import importlib
import json
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from wgonnx.errors import InputError, WgonnxError
from wgonnx.model import Skeleton

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")
_NUMPY_FAULTS = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zlib.error)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        advice = f'Install it with: pip install "wgonnx[{extra}]"'
        raise WgonnxError(f"{purpose} needs the extra {extra!r}.\n  {advice}") from None


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows' Western encoding, with any line ends."""
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        content = data.decode(encoding)
    except UnicodeDecodeError:
        content = data.decode("cp1252", errors="replace")
    if "\0" in content:
        raise InputError(f"{path} is not a text file, or is in an unknown encoding: save as UTF-8")
    return content.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def parse_json(content: str, source: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None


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
    raise InputError(f"{path} is no .npy, .npz, .pb or .json file. For a picture, use -i.")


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


def save_results(path: Path, results: Mapping[str, Any]) -> None:
    """Write an .npz file, whole or not at all. A sequence's items are NAME.0, NAME.1 and so on."""
    draft = path.with_name(f".{path.name}.part")
    try:
        # Not numpy.savez, which would take results named 'file' for its own argument.
        with zipfile.ZipFile(draft, "w") as archive:
            for name, array in _arrays(results).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()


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
