"""Where a model came from, kept in case the real ONNX Runtime must open it later."""

from __future__ import annotations

import os
from pathlib import Path

from wgonnx.errors import ModelError
from wgonnx.model import Source


class Origin:
    def __init__(self, source: Source) -> None:
        self.source = Path(source).absolute() if isinstance(source, str | os.PathLike) else source
        self._stamp = self._look()

    def __str__(self) -> str:
        if isinstance(self.source, bytes):
            return f"a model of {len(self.source):,} bytes"
        return str(self.source) if isinstance(self.source, Path) else "a model"

    @property
    def is_intact(self) -> bool:
        """Programs write one model after another to the same file."""
        return self._look() == self._stamp

    def in_memory(self) -> Origin:
        if not isinstance(self.source, Path):
            return self
        if not self.is_intact:
            raise ModelError(f"'{self.source}' has changed since the model was loaded")
        return Origin(self.source.read_bytes())

    def _look(self) -> tuple[int, int] | None:
        try:
            status = self.source.stat() if isinstance(self.source, Path) else None
        except (OSError, ValueError):
            return None
        return status and (status.st_size, status.st_mtime_ns)
