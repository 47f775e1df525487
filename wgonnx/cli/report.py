"""`wgonnx report`: checks and measures this GPU, and writes Markdown for a bug report.

All work on the GPU is done in other processes, so a driver that crashes or hangs costs one figure.
"""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from wgonnx._version import __version__
from wgonnx.cli import selftest
from wgonnx.closeness import departure
from wgonnx.errors import InputError
from wgonnx.gpu.device import BASELINE_LIMITS, default_device
from wgonnx.progress import progress
from wgonnx.report import peaks, peer, runs, variants
from wgonnx.report.privacy import public
from wgonnx.report.workloads import HOST_BOUND, KERNELS, Recipe
from wgonnx.selftest.families import FAMILIES
from wgonnx.text import markdown_table
from wgonnx.worker import CallError, CrashError, Worker

PATIENCE_SECONDS = 180
"""How long one measurement may take, beyond the budget, before it is taken for a hang."""
PEER_TOLERANCE = 0.05
"""Either engine may round to float16, or to 8 bits where the model allows it."""
FAILED = "failed"

Result = TypeVar("Result")
Blocks = Iterator[str]
"""Paragraphs and tables."""


def run(args: Namespace) -> int:
    if unknown := [name for name in args.kernels if name not in KERNELS]:
        raise InputError(f"there is no kernel {unknown[0]!r}. There are: {', '.join(KERNELS)}")
    kernels = {name: KERNELS[name] for name in args.kernels or KERNELS}
    with ExitStack() as stack:
        files = [sys.stdout]
        if args.output:
            files.append(stack.enter_context(Path(args.output).open("w", encoding="utf-8")))
        worker = partial(Worker, PATIENCE_SECONDS + args.budget, quiet=True)
        report = _Report(stack.enter_context(worker()), stack.enter_context(worker()))
        for block in report.blocks(kernels, args.budget, has_selftest=not args.no_selftest):
            for file in files:
                print(block, end="\n\n", file=file, flush=True)
    return 1 if report.has_failed else 0


class _Report:
    def __init__(self, worker: Worker, peer_worker: Worker) -> None:
        self.has_failed = False
        """Whether wgonnx has. The peer's failures are only noted."""
        self._worker, self._peer_worker = worker, peer_worker
        self._notes: list[str] = []
        self._peer = peer.versions()
        self._peak_operations: float | None = None
        self._peak_bytes: float | None = None

    def blocks(self, kernels: Mapping[str, Recipe], budget: float, has_selftest: bool) -> Blocks:
        yield f"# Report of wgonnx {__version__}"
        yield from self._section("Device", self._device())
        if self.has_failed:  # Without a device, the rest would only repeat that.
            return
        if has_selftest:
            yield from self._section("Self-test", self._selftest())
        yield from self._section("Peaks", self._peaks())
        yield from self._section("Kernels", self._kernels(kernels, budget))
        yield from self._section("Host time", self._host())
        yield from self._section("Beside ONNX Runtime", self._race(kernels))

    def _section(self, heading: str, blocks: Blocks) -> Blocks:
        yield f"## {heading}"
        yield from blocks
        if self._notes:
            yield "\n".join(self._notes)
            self._notes.clear()

    def _device(self) -> Blocks:
        if described := self._ask("Opening the device", _described):
            facts, limits = described
            facts["Settings"] = public(facts["Settings"])
            yield "\n".join(f"- {name}: {_code(text)}" for name, text in facts.items() if text)
            rows = [(n, f"{limits[n]:,}", f"{least:,}") for n, least in BASELINE_LIMITS.items()]
            yield markdown_table(("Limit", "Here", "WebGPU's default"), rows, numbers=slice(1, 3))

    def _selftest(self) -> Blocks:
        rows: list[Sequence[object]] = []
        for name in _shown("Self-test", FAMILIES):
            if family := self._ask(name, selftest.checked, name):
                failures = family["failures"]
                rows.append((name, family["runs"], len(failures), f"{family['largest_error']:.0e}"))
                for failure in failures:
                    self._fail(_code(f"{failure['case']} {failure['variants']}"), failure["fault"])
            else:
                rows.append((name, FAILED))
        headers = ("Family", "Runs", "Failed", "Largest error")
        yield markdown_table(headers, rows, numbers=slice(1, 4))

    def _peaks(self) -> Blocks:
        rates = {}
        for kind in _shown("Peaks", peaks.MULTIPLY_ADDS):
            rates[kind] = self._ask(kind, peaks.arithmetic, kind)
        self._peak_operations = rates["float32"]
        self._peak_bytes = self._ask("Copy", peaks.bandwidth)
        rows = [(f"Multiply-adds in {kind}", rate, "Gop/s") for kind, rate in rates.items()]
        rows.append(("Copy", self._peak_bytes, "GB/s"))
        shown = [(name, f"{rate / 1e9:,.1f}", unit) for name, rate, unit in rows if rate]
        yield markdown_table(("Shader", "Peak", "Unit"), shown, numbers=slice(1, 2))

    def _kernels(self, kernels: Mapping[str, Recipe], budget: float) -> Blocks:
        rows: list[Sequence[object]] = []
        clock = ""
        for name in _shown("Kernels", kernels):
            default = self._ask(name, variants.default_timing, kernels[name])
            if default is None:
                rows.append((name, FAILED))
                continue
            clock = f", by {default.clock}"
            rows.append((name, default.title, *self._cells(default)))
            found = self._ask(f"Variants of {name}", variants.best_timing, kernels[name], budget)
            if found is None:
                rows.append(("", f"variants {FAILED}"))
            elif found.offered:
                tried = f"{found.tried} of {found.offered} tried"
                if found.best and found.best.seconds < default.seconds:
                    rows.append(("", f"best: {tried}", *self._cells(found.best)))
                else:
                    rows.append(("", f"none better: {tried}"))
        yield (
            f"The time of all dispatches of a run{clock}, and its share of the float32 peak and of "
            "the copy's. Under each default is the best of the variants that there was time for."
        )
        headers = ("Kernel", "Sizes", "ms", "Arithmetic", "Bandwidth", "Dispatches", "Variants")
        yield markdown_table(headers, rows, numbers=slice(2, 6))

    def _cells(self, timing: variants.Timing) -> Sequence[object]:
        def share(amount: int, peak: float | None) -> str:
            return f"{amount / timing.seconds / peak:.0%}" if amount and peak else ""

        return (
            _milliseconds(timing.seconds),
            share(timing.operations, self._peak_operations),
            share(timing.bytes, self._peak_bytes),
            timing.dispatches,
            ", ".join(map(_code, timing.variants)),
        )

    def _host(self) -> Blocks:
        rows = []
        for name in _shown("Host time", HOST_BOUND):
            cells = [name]
            for pace in self._paces(name, HOST_BOUND[name], on_device=False):
                times = (pace.seconds, pace.busy_seconds) if pace else (None, None)
                cells += map(_milliseconds, times)
            rows.append(cells)
        yield (
            "A warm run from NumPy to NumPy, of one tiny op and of a chain of tiny products. "
            "Busy is the CPU time of the calling thread."
        )
        headers = ["Model", "ms", "Busy ms", *(["Peer ms", "Peer busy ms"] if self._peer else [])]
        yield markdown_table(headers, rows, numbers=slice(1, 5))

    def _race(self, kernels: Mapping[str, Recipe]) -> Blocks:
        if not self._peer:
            yield f"Its WebGPU provider is not installed: `pip install {' '.join(peer.PACKAGES)}`."
            return
        rows = []
        for name in _shown("Beside ONNX Runtime", kernels):
            paces = self._paces(name, kernels[name], on_device=True)
            ours, theirs = (pace.seconds if pace else None for pace in paces)
            lead = f"{theirs / ours:.2f}x" if ours and theirs else ""
            rows.append((name, _milliseconds(ours), _milliseconds(theirs), lead))
        yield (
            f"The peer is {self._peer}, on an adapter of its own choosing. Runs follow one another "
            "with their tensors on the device, and are timed by the host. wgonnx has its defaults."
        )
        yield markdown_table(("Kernel", "ms", "Peer ms", "Speed-up"), rows, numbers=slice(1, 4))

    def _paces(self, name: str, recipe: Recipe, on_device: bool) -> list[runs.Pace | None]:
        """Ours, and the peer's if it is installed."""
        ours = self._ask(name, runs.pace, recipe, False, on_device)
        if not self._peer:
            return [ours]
        try:
            theirs = self._peer_worker.call(runs.pace, recipe, True, on_device)
        except (CallError, CrashError) as fault:
            self._peer_worker.stop()
            self._notes.append(f"- The peer's {name} {FAILED}: {_code(public(fault))}")
            return [ours, None]
        if ours:
            error = departure(ours.first_result, theirs.first_result)
            if error > PEER_TOLERANCE:
                self._notes.append(f"- {name}: the two results differ, by {error:.1e}.")
        return [ours, theirs]

    def _ask(self, what: str, measure: Callable[..., Result], *arguments: object) -> Result | None:
        try:
            return self._worker.call(measure, *arguments)
        except (CallError, CrashError) as error:
            self._worker.stop()  # Its device may be lost.
            self._fail(what, error)
            return None

    def _fail(self, what: str, error: object) -> None:
        self.has_failed = True
        self._notes.append(f"- {what} **{FAILED}**: {_code(public(error))}")


def _described() -> tuple[dict[str, str], dict[str, int]]:
    return selftest.system_facts(), default_device().limits


def _shown(description: str, items: Iterable[Any]) -> Iterator[Any]:
    """The items, with a progress bar."""
    items = list(items)
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def _milliseconds(seconds: float | None) -> str:
    return FAILED if seconds is None else f"{seconds * 1e3:,.3f}"


def _code(text: str) -> str:
    """Nothing in it is taken for markup."""
    return f"`{text.replace('`', chr(39))}`"
