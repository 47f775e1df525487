"""Where the bytes of weights wait until they are needed: in memory, or in the model's file."""

from __future__ import annotations

import io
import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wgonnx.errors import ModelError

MEMORY_BUDGET = 16 << 20
"""Bytes of a model's files that are simply read in, so that nothing later can disturb them."""

MAX_OPEN_FILES = 32
"""Some exports have a file per tensor, and macOS gives a process only 256 descriptors."""

MAX_READ = 1 << 30
"""Bytes asked of one system call: macOS refuses 2 GiB or more."""


class File:
    """A file that is read in pieces, from any thread, and that notices being overwritten."""

    def __init__(self, path: Path, keep_open: bool) -> None:
        """One that is kept open can still be read after it has been replaced or deleted."""
        self._path = path
        self._lock = threading.Lock()
        self._kept = io.FileIO(path) if keep_open else None
        if self._kept is not None:
            weakref.finalize(self, self._kept.close)
        with self._handle() as handle:
            self._stamp = _stamp_of(handle)

    def __len__(self) -> int:
        return self._stamp[0]

    @contextmanager
    def open(self) -> Iterator[io.FileIO]:
        """Borrow the file. Leaving the block checks that what was read can be trusted."""
        try:
            with self._lock, self._handle() as handle:
                yield handle
                stamp = _stamp_of(handle)
        except FileNotFoundError:
            raise self._changed("been deleted or moved") from None
        except OSError as error:
            raise _unreadable(self._path, error) from None
        if stamp != self._stamp:
            raise self._changed()

    def read(self, offsets: range, length: int) -> memoryview:
        """Return exactly `length` bytes from each offset, back to back."""
        data = memoryview(bytearray(len(offsets) * length))
        with self.open() as handle:
            for number, offset in enumerate(offsets):
                rest = data[number * length : (number + 1) * length]
                while rest:
                    count = _read_at(handle, rest[:MAX_READ], offset + length - len(rest))
                    if not count:
                        raise self._changed()
                    rest = rest[count:]
        return data.toreadonly()

    def _handle(self) -> io.FileIO:
        if self._kept is None:
            return io.FileIO(self._path)
        return io.FileIO(self._kept.fileno(), closefd=False)

    def _changed(self, how: str = "changed") -> ModelError:
        return ModelError(
            f"'{self._path}' has {how} since the model was loaded, and its weights are still "
            "needed.\n  Load the model again."
        )


Store = bytes | File


@dataclass(frozen=True)
class Span:
    """A run of bytes that has not been fetched yet."""

    store: Store
    offset: int
    length: int

    def read(self, start: int = 0, stop: int | None = None) -> bytes | memoryview:
        """Fetch it, or the part from `start` to `stop`."""
        stop = self.length if stop is None else stop
        return self.read_runs(range(start, start + 1), stop - start)

    def read_runs(self, starts: range, length: int) -> bytes | memoryview:
        """Fetch `length` bytes from each start, back to back."""
        offsets = range(self.offset + starts.start, self.offset + starts.stop, starts.step)
        if isinstance(self.store, File):
            return self.store.read(offsets, length)
        return b"".join(self.store[offset : offset + length] for offset in offsets)


@contextmanager
def stream(store: Store) -> Iterator[io.BufferedIOBase]:
    """Read a store from its start, in small steps."""
    if isinstance(store, File):
        with store.open() as handle:
            handle.seek(0)
            reader = io.BufferedReader(handle)
            yield reader
            reader.detach()
    else:
        yield io.BytesIO(store)


class Folder:
    """The files of one model. External data is looked for here and nowhere else."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._stores: dict[Path, Store] = {}
        self._external: dict[str, Store] = {}
        self._memory_left = MEMORY_BUDGET
        # Windows lets nobody replace a file that is open.
        self._descriptors_left = 0 if sys.platform == "win32" else MAX_OPEN_FILES

    def open(self, path: Path) -> Store:
        """Open a file that the user named, or whose place has been checked."""
        if path not in self._stores:
            try:
                self._stores[path] = self._open(path)
            except OSError as error:
                raise _unreadable(path, error) from None
        return self._stores[path]

    def external(self, location: str) -> Store:
        """Open a file that the model named."""
        if location not in self._external:
            if not is_file_name(location):
                raise ModelError(f"its external data has the invalid file name {location!r}")
            self._external[location] = self.open(self._locate(location))
        return self._external[location]

    def _locate(self, location: str) -> Path:
        # Judging the name first keeps the system from even looking at, say, a network share.
        relative = Path(os.path.normpath(location))
        if relative.anchor or ".." in relative.parts:
            raise ModelError(f"its external data {location!r} lies outside the model's folder")
        target = Path(os.path.realpath(self._path / relative))
        if not (target.is_relative_to(self._path) or self._is_cached_blob(target)):
            raise ModelError(
                f"its external data {location!r} is a link that leads outside the model's folder"
            )
        if not os.path.exists(target):  # noqa: PTH110 (Path.exists raises for a very long name)
            raise ModelError(
                f"its external data {location!r} is missing from '{self._path}'.\n"
                "  That file holds the weights: put it next to the model."
            )
        return target

    def _is_cached_blob(self, target: Path) -> bool:
        """Hugging Face's cache links REPOSITORY/snapshots/.../name to REPOSITORY/blobs/hash."""
        blobs = target.parent
        return blobs.name == "blobs" and self._path.is_relative_to(blobs.parent / "snapshots")

    def _open(self, path: Path) -> Store:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            names = ", ".join(sorted(found.name for found in path.glob("*.onnx")))
            hint = f"\n  It holds {names}." if names else ""
            raise ModelError(f"'{path}' is a directory, not a file.{hint}")
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"'{path}' is not a regular file")
        if status.st_size <= self._memory_left:
            self._memory_left -= status.st_size
            return path.read_bytes()
        self._descriptors_left -= 1
        return File(path.absolute(), keep_open=self._descriptors_left >= 0)


def is_file_name(name: str) -> bool:
    """Whether the system can be asked about this name at all."""
    try:
        return bool(name) and b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        return False


def _stamp_of(handle: io.FileIO) -> tuple[int, int, int]:
    status = os.fstat(handle.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ino


def _read_at(handle: io.FileIO, into: memoryview, offset: int) -> int:
    # Forked processes share a file's position, so avoid it where the system allows.
    if hasattr(os, "preadv"):
        return os.preadv(handle.fileno(), [into], offset)
    handle.seek(offset)
    return handle.readinto(into) or 0


def _unreadable(path: Path, error: OSError) -> ModelError:
    if isinstance(error, FileNotFoundError):
        return ModelError(f"'{path}' does not exist: no such file was found")
    return ModelError(f"'{path}' cannot be read: {error.strerror}")
