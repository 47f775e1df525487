"""Puts a skeleton's weights back: into its protobuf, or piece by piece into files."""

from __future__ import annotations

import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from onnx import TensorProto

from wgonnx.errors import InputError
from wgonnx.model import Skeleton, stored_tensors
from wgonnx.model.storage import Span, is_file_name
from wgonnx.model.wire import restore_payloads, total_length
from wgonnx.progress import progress

MAX_INLINE_BYTES = 2**31 - 2**26
"""Weights that one file can hold: protobuf's limit, less room for the graph."""
MIN_EXTERNAL_BYTES = 1024
"""Smaller tensors move into the model, where other tools' shape inference can read them."""
ALIGNMENT = 4096
"""Runtimes can map external data that starts on a page."""
CHUNK_BYTES = 16 << 20


def embed_weights(skeleton: Skeleton) -> None:
    for tensor in stored_tensors(skeleton.proto):
        if _is_external(tensor) or tensor.raw_data in skeleton.tickets:
            _embed(skeleton, tensor)


def checked_target(output: str | os.PathLike[str], skeleton: Skeleton, source: object) -> Path:
    """Refuse a path that cannot be written, or must not be, before any work is done."""
    if not isinstance(output, str | os.PathLike) or not is_file_name(os.fsdecode(output)):
        raise InputError(f"{output!r} is not a valid path for the prepared model")
    path = Path(output)
    if not os.path.isdir(path.parent):  # noqa: PTH112 (Path.is_dir raises for a very long name)
        raise InputError(f"'{path}' cannot be written: its folder does not exist")
    if os.path.exists(path):  # noqa: PTH110
        if not path.is_file():
            raise InputError(f"'{path}' cannot be written: it is not a regular file")
        if isinstance(source, str | os.PathLike):
            data = (Path(source).parent / location for location in _locations(skeleton))
            if any(file.exists() and file.samefile(path) for file in data):
                raise InputError(f"'{path}' holds the model's weights, and cannot take its place")
    return path


def save(skeleton: Skeleton, path: Path, *, in_place: bool) -> None:
    """Write the model whole or not at all. Its protobuf then refers to the weights on disk.

    External data stays where it is if the model replaces its own file.
    """
    try:
        with ExitStack() as cleanup:
            _save(skeleton, path, in_place, cleanup)
    except OSError as error:
        raise InputError(f"'{path}' cannot be written: {error.strerror}") from None


def _save(skeleton: Skeleton, path: Path, in_place: bool, cleanup: ExitStack) -> None:
    tensors = list(stored_tensors(skeleton.proto))
    moving = _to_move(skeleton, tensors, in_place)
    with ExitStack() as undo:
        if moving:
            pieces, offsets = _laid_out([_payload(skeleton, tensor) for tensor in moving])
            data = _placed(_staged(path, pieces, cleanup), path, undo)
            for tensor, offset in zip(moving, offsets, strict=True):
                _refer(tensor, data.name, offset, _payload(skeleton, tensor).length)
        pieces = restore_payloads(skeleton.proto.SerializeToString(), skeleton.tickets)
        staged = _staged(path, pieces, cleanup)
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)
        undo.pop_all()
    starts = itertools.accumulate((total_length([piece]) for piece in pieces), initial=0)
    offsets_by_piece = dict(zip(map(id, pieces), starts, strict=False))
    for tensor in tensors:
        if (payload := skeleton.tickets.get(tensor.raw_data)) is not None:
            _refer(tensor, path.name, offsets_by_piece[id(payload)], payload.length)


def _to_move(skeleton: Skeleton, tensors: list[TensorProto], in_place: bool) -> list[TensorProto]:
    """The tensors that go into a new data file."""
    inline: list[tuple[TensorProto, int]] = []
    external: list[tuple[TensorProto, int]] = []
    for tensor in tensors:
        if (payload := skeleton.payload(tensor)) is None:
            continue
        if payload.length >= MIN_EXTERNAL_BYTES:
            (external if _is_external(tensor) else inline).append((tensor, payload.length))
        elif _is_external(tensor):
            _embed(skeleton, tensor)
    moving = [] if in_place else external
    if sum(length for _, length in inline) > MAX_INLINE_BYTES:
        moving += inline
    return [tensor for tensor, _ in moving]


def _laid_out(payloads: Sequence[Span]) -> tuple[list[bytes | Span], list[int]]:
    pieces: list[bytes | Span] = []
    offsets, end = [], 0
    for payload in payloads:
        gap = -end % ALIGNMENT
        pieces += [bytes(gap), payload]
        offsets.append(end + gap)
        end += gap + payload.length
    return pieces, offsets


def _staged(path: Path, pieces: Sequence[bytes | Span], cleanup: ExitStack) -> Path:
    """A finished file next to `path`, under a name that nothing refers to."""
    staged = path.with_name(f".wgonnx-{os.urandom(6).hex()}.part")
    cleanup.callback(staged.unlink, missing_ok=True)
    with (
        staged.open("xb") as file,
        progress("Writing", total_length(pieces)) as advance,
    ):
        for chunk in _chunks(pieces):
            advance(file.write(chunk))
        file.flush()
        os.fsync(file.fileno())
    return staged


def _chunks(pieces: Sequence[bytes | Span]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if isinstance(piece, Span):
            for start in range(0, piece.length, CHUNK_BYTES):
                yield piece.read(start, min(start + CHUNK_BYTES, piece.length))
        else:
            yield piece


def _placed(staged: Path, model: Path, undo: ExitStack) -> Path:
    """Give a data file its name. One with other content is kept, since a model may need it."""
    for number in itertools.count():
        path = model.with_name(f"{model.name}{f'.{number}' if number else ''}.data")
        if not os.path.lexists(path):
            undo.callback(path.unlink, missing_ok=True)
            return staged.replace(path)
        if path.is_file() and not path.is_symlink() and filecmp.cmp(staged, path, shallow=False):
            break
    return path


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _locations(skeleton: Skeleton) -> set[str]:
    entries = (entry for tensor in stored_tensors(skeleton.proto) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def _payload(skeleton: Skeleton, tensor: TensorProto) -> Span:
    payload = skeleton.payload(tensor)
    assert payload is not None
    return payload


def _embed(skeleton: Skeleton, tensor: TensorProto) -> None:
    tensor.raw_data = bytes(_payload(skeleton, tensor).read())
    if _is_external(tensor):
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
