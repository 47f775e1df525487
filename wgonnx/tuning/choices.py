"""The variants that tuning has chosen for one device.

Each problem has a small file of its own, which is replaced whole. So processes need no lock, and
a damaged file loses one choice. A file can only name a variant that the kernel offers anyway:
whatever it holds, results stay right.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from wgonnx._version import __version__
from wgonnx.gpu.device import Device
from wgonnx.runtime.target import target_of
from wgonnx.tensor import Target

NEARBY_FACTOR = 2
"""A choice also serves sizes within this factor of those it was measured at..."""
NEARBY_PRODUCT = 4
"""...as long as all those factors multiply to no more than this."""

_FILE_NAME = re.compile(r"(.+)-((?:[0-9]{1,18}x)*)\.json")


class Problem(NamedTuple):
    """A kernel at some sizes: the arguments of `Target.choose`."""

    kernel: str
    sizes: tuple[int, ...]

    @property
    def file_name(self) -> str:
        return f"{self.kernel}-{''.join(f'{size}x' for size in self.sizes)}.json"


@dataclass(frozen=True)
class Choice:
    """Variants go by their repr."""

    best: str | None = None
    """None if nothing beat the default."""
    tried: tuple[str, ...] = ()
    """Lets the next tuning go on where a budget cut this one short."""


class Choices:
    def __init__(self, device: Device, family: str) -> None:
        info = sorted(device.info.items())  # It names the adapter, the back end and the driver.
        self._identity = repr((__version__, info, sorted(device.features), family))
        self._read: dict[Problem, Choice] = {}

    @cached_property
    def folder(self) -> Path:
        root = os.environ.get("WGONNX_CACHE_DIR")
        if not root:
            import platformdirs  # Only models with a kernel to choose wait for this.

            root = platformdirs.user_cache_dir("wgonnx", appauthor=False)
        return Path(root, "tuning", hashlib.sha256(self._identity.encode()).hexdigest()[:16])

    def choose(self, kernel: str, sizes: tuple[int, ...], variants: Sequence[Any]) -> Any:
        """A chooser for `Target`: the variant that won at the nearest sizes, or the default."""
        best = self.advice(kernel, sizes)
        return next((variant for variant in variants if repr(variant) == best), variants[0])

    def advice(self, kernel: str, sizes: tuple[int, ...]) -> str | None:
        """An advisor for `Target`."""
        known = nearest(self._known, kernel, sizes) if self._known else None
        return None if known is None else self[known].best or ""

    def __getitem__(self, problem: Problem) -> Choice:
        if problem in self._known and problem not in self._read:
            self._read[problem] = _parse(self.folder / problem.file_name)
        return self._read.get(problem, Choice())

    def ignore_disk(self) -> None:
        """Start from nothing. What is kept from now on replaces the old choices."""
        self._known.clear()
        self._read.clear()

    def keep(self, problem: Problem, choice: Choice) -> bool:
        """Use this choice from now on. Returns whether it reached the disk too."""
        self._known.add(problem)
        self._read[problem] = choice
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(vars(choice)), encoding="utf-8")
            draft.replace(self.folder / problem.file_name)
        except OSError:
            with suppress(OSError):
                draft.unlink()
            return False
        return True

    @cached_property
    def _known(self) -> set[Problem]:
        try:
            matches = [_FILE_NAME.fullmatch(path.name) for path in self.folder.iterdir()]
        except OSError:
            return set()
        return {Problem(m[1], tuple(map(int, m[2].split("x")[:-1]))) for m in matches if m}


def tuned_target(device: Device) -> Target:
    """The device's target, which takes the variants that tuning has chosen for it."""
    target = target_of(device)
    choices = Choices(device, target.family)
    return replace(target, chooser=choices.choose, advisor=choices.advice)


def nearest(problems: Iterable[Problem], kernel: str, sizes: tuple[int, ...]) -> Problem | None:
    """The one whose choice serves these sizes, if any is near enough."""
    distances = [(_distance(x.sizes, sizes), x) for x in problems if x.kernel == kernel]
    distance, problem = min(distances, default=(math.inf, None))
    return problem if distance <= NEARBY_PRODUCT else None


def _parse(path: Path) -> Choice:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return Choice()
    match content:
        case {"best": str() | None as best, "tried": list(tried)}:
            return Choice(best, tuple(map(str, tried)))
    return Choice()


def _distance(first: Sequence[int], second: Sequence[int]) -> float:
    """The product of the factors by which the sizes differ. A size of 1 is near no other."""
    if len(first) != len(second):
        return math.inf
    factors = [
        max(a, b) / min(a, b) if min(a, b) > 1 else math.inf
        for a, b in zip(first, second, strict=True)
        if a != b
    ]
    return math.prod(factors) if all(f <= NEARBY_FACTOR for f in factors) else math.inf
