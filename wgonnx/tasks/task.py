"""What the tasks have in common: they own sessions."""

from __future__ import annotations

from typing import Self

from wgonnx.session import Session
from wgonnx.tasks.repository import ModelFile


class Task:
    def __init__(self, file: ModelFile, *sessions: Session) -> None:
        self._file, self._sessions = file, sessions

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._file.name} of {self._file}, on {self.adapter}>"

    @property
    def adapter(self) -> str:
        return self._sessions[0].adapter

    def close(self) -> None:
        """Free its memory on the GPU now. Dropping it does so too."""
        for session in self._sessions:
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
