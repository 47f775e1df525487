"""What was said, and when."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    """A phrase or a sentence. Its times are in seconds from the start of the recording."""

    start: float
    end: float
    text: str
    language: str

    def as_subtitle(self, number: int) -> str:
        """An entry of an SRT file, with the blank line that ends it."""
        times = f"{clock(self.start)} --> {clock(self.end)}".replace(".", ",")
        return f"{number}\n{times}\n{self.text}\n\n"


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]

    def __str__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)

    @property
    def language(self) -> str | None:
        """A code such as 'en', or None if nothing was said."""
        return self.segments[0].language if self.segments else None

    def srt(self) -> str:
        return "".join(s.as_subtitle(number) for number, s in enumerate(self.segments, 1))


def clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"
