"""How much work goes into one submit. It starts small, and follows the times that are measured.

Work is counted in multiply-adds. A short submit keeps clear of the drivers' watchdogs, lets other
sessions have their turn, and bounds the time that a stop takes.
"""

from __future__ import annotations

SUBMIT_SECONDS = 0.04
"""The aim. macOS may kill work after a few hundred milliseconds, so estimates may be well off."""
WORK_PER_BYTE = 4
"""GPUs do about this many multiply-adds in the time that they take to move a byte."""
WORK_PER_COMMAND = 1 << 20
"""Multiply-adds in the ten microseconds that even an empty dispatch or copy may take."""
MAX_GROWTH = 2


class Pace:
    whole = 1 << 31
    """A dispatch with more work takes the shader that can be sliced. That is a tenth of a second
    on the weakest GPUs. It does not follow the budget, or a warm run might build a pipeline."""
    least, most = 1 << 29, 1 << 38
    budget = 1 << 30

    def note(self, work: int, seconds: float, *, is_exact: bool) -> None:
        """A submit took so long. Unless that is exact, it may have ended well before we looked."""
        fitting = int(work * SUBMIT_SECONDS / max(seconds, 1e-6))
        if fitting > self.budget and 4 * work >= self.budget:
            self.budget = min(fitting, MAX_GROWTH * self.budget, self.most)
        elif fitting < self.budget and is_exact and seconds > SUBMIT_SECONDS:
            self.budget = max(fitting, self.least)
