"""Opens a model as protobuf, with its large tensors left where they are.

`load` builds on this, and so can any tool that rewrites a model file without holding its weights.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto

from wgonnx.errors import InputError, ModelError, UnsupportedError, require
from wgonnx.model.graph import Weight
from wgonnx.model.limits import MAX_GRAPH_DEPTH
from wgonnx.model.storage import Folder, Span, Store, is_file_name
from wgonnx.model.tensors import byte_size, raw_weight, sparse_weight, typed_weight
from wgonnx.model.wire import TICKET_BYTES, cut_payloads

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto

_HEAD_BYTES = 64
_LFS_POINTER = rb"version https://(git-lfs|hawser)"
_MAX_LFS_POINTER_BYTES = 1024
_LFS_ADVICE = "Fetch the real file with `git lfs pull`, or download it directly."
_EXPORT_ADVICE = "Export the model to ONNX first."

# How a file begins, what it then is, and what to do about it.
_OTHER_FORMATS = [
    (_LFS_POINTER, "a Git LFS pointer", _LFS_ADVICE),
    (rb"\s*<", "an HTML or XML page", "Download the raw file, not the page that shows it."),
    (rb"PK\x03\x04", "a zip archive or a PyTorch checkpoint", "Unpack it, or export it to ONNX."),
    (rb"\x1f\x8b", "a gzip archive", "Unpack it first."),
    (rb".{4}ORTM", "in ONNX Runtime's .ort format", "Use the .onnx file it was made from."),
    (rb".{4}TFL3", "a TensorFlow Lite model", _EXPORT_ADVICE),
    (rb'.{4}\0{4}\{"', "a safetensors file", _EXPORT_ADVICE),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT_ADVICE),
    (rb"GGUF", "a GGUF file", _EXPORT_ADVICE),
    (rb"\x89HDF", "an HDF5 (Keras) file", _EXPORT_ADVICE),
    (rb'\s*\{\s*"', "JSON text", "Pass the binary .onnx file."),
]


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A model's protobuf, and the way to the data of its tensors.

    A large tensor's `raw_data` holds only a ticket, so get at data through `payload` or `weight`.
    Both also work on the tensors of a copy of `proto`.
    """

    proto: ModelProto
    """The caller's own object if a ModelProto was given: copy it before changing it."""
    label: str
    """What to call the model in a message."""
    folder: Folder | None = None
    tickets: Mapping[bytes, Span] = field(default_factory=dict)

    def payload(self, tensor: TensorProto) -> Span | None:
        """The tensor's raw bytes, inline or external; None if it uses a typed field instead."""
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor)
        data = tensor.raw_data
        if len(data) == TICKET_BYTES and data in self.tickets:
            return self.tickets[data]
        return Span(data, 0, len(data)) if tensor.HasField("raw_data") else None

    def weight(self, tensor: TensorProto | SparseTensorProto) -> Weight:
        """The tensor as a Weight, which does not depend on the protobuf."""
        if isinstance(tensor, SparseTensorProto):
            values, indices = self.weight(tensor.values), self.weight(tensor.indices)
            return sparse_weight(values, indices, tuple(tensor.dims))
        if tensor.HasField("segment"):
            raise UnsupportedError("it is stored in segments")
        payload = self.payload(tensor)
        return typed_weight(tensor) if payload is None else raw_weight(tensor, payload)

    def _external(self, tensor: TensorProto) -> Span:
        entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if self.folder is None:
            raise ModelError(
                f"its external data {location!r} cannot be found without the model's folder.\n"
                "  Pass the path of the model file instead."
            )
        store = self.folder.external(location)
        offset = _byte_count(entries, "offset")
        length = _byte_count(entries, "length") or byte_size(tensor)
        if len(store) <= _MAX_LFS_POINTER_BYTES and re.match(_LFS_POINTER, _head(store)):
            raise ModelError(f"{location!r} is a Git LFS pointer.\n  {_LFS_ADVICE}")
        if offset + length > len(store):
            raise ModelError(
                f"its external data {location!r} is cut short: "
                f"the file has {len(store):,} bytes, but needs at least {offset + length:,}"
            )
        return Span(store, offset, length)


def open_skeleton(source: Source) -> Skeleton:
    """Parse a model from a path or from bytes, or wrap a ModelProto."""
    if isinstance(source, ModelProto):
        skeleton = Skeleton(source, "the ModelProto")
    elif isinstance(source, bytes | bytearray | memoryview):
        skeleton = _parse(bytes(source), "the model data", None)
    elif isinstance(source, str | os.PathLike):
        path = _checked_path(os.fsdecode(source))
        folder = Folder(path.parent)
        skeleton = _parse(folder.open(path), f"'{path}'", folder)
    else:
        raise InputError(
            f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    if not skeleton.proto.HasField("graph"):
        raise ModelError(f"{skeleton.label} has no graph: it is empty, or not an ONNX model")
    return skeleton


def stored_tensors(root: ModelProto | GraphProto | FunctionProto) -> Iterator[TensorProto]:
    """Every tensor in a protobuf: initializers and attributes, at any depth."""
    if isinstance(root, ModelProto):
        for part in (root.graph, *root.functions):
            yield from stored_tensors(part)
        return
    attributes = [attribute for node in root.node for attribute in node.attribute]
    sparse = []
    if isinstance(root, GraphProto):
        yield from root.initializer
        sparse += root.sparse_initializer
    else:
        attributes += root.attribute_proto
    for attribute in attributes:
        yield from attribute.tensors
        sparse += attribute.sparse_tensors
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        if attribute.HasField("g"):
            yield from stored_tensors(attribute.g)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def text(value: str | bytes) -> str:
    """A protobuf string as text. One that is not valid UTF-8 arrives as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _checked_path(name: str) -> Path:
    if re.match(r"https?://", name):
        raise InputError(f"{name!r} is a URL. Download the model and pass the path of the file.")
    if not is_file_name(name):
        raise InputError(f"{name[:_HEAD_BYTES]!r} is not a valid path for a model")
    return Path(name)


def _parse(store: Store, label: str, folder: Folder | None) -> Skeleton:
    require(len(store), f"{label} is empty (0 bytes)")
    try:
        light, tickets = cut_payloads(store)
        return Skeleton(ModelProto.FromString(light), label, folder, tickets)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{label} {_diagnose(_head(store), str(error))}") from None


def _diagnose(head: bytes, fault: str) -> str:
    """Say what is wrong with a file that does not parse."""
    for pattern, kind, advice in _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            return f"is {kind}, not an ONNX model.\n  {advice}"
    if "depth" in fault.lower():
        return f"has subgraphs or types nested past the limit of {MAX_GRAPH_DEPTH} levels"
    return (
        f"is truncated, damaged or not an ONNX model: {fault}.\n"
        "  If it was downloaded, download it again."
    )


def _head(store: Store) -> bytes:
    return bytes(Span(store, 0, min(len(store), _HEAD_BYTES)).read())


def _byte_count(entries: Mapping[str, str], key: str) -> int:
    value = entries.get(key) or "0"
    require(re.fullmatch(r"[0-9]{1,20}", value), f"its external data has the {key} {value!r}")
    return int(value)
