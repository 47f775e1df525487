"""What good kernels look like from outside. These are signs of speed: a real GPU has the last word.

a     No pipeline spills or uses scratch, on any GPU: that turns registers into memory traffic.
b, c  Decoding and deep, narrow products are split widely enough to fill a GPU.
d     Hot loops wait for their loads together, and do little besides multiply and add.
e     Float16 models move half the bytes, and a 4-bit product that allows it uses integer dots.
f     A token takes few dispatches, or the host is slower than the GPU.

Goals b to e look on rdna3 at the dispatch that does the arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dry_run import measure, rdna
from dry_run.log import Dispatch, Report
from dry_run.mesa import GPUS
from dry_run.workloads import BUILT_IN

ZOO_MODELS = (
    "resnet50", "mobilenetv2", "minilm", "vit", "whisper-tiny-encoder", "smollm2-q4:past=2000",
)  # fmt: skip
TOKEN = "smollm2-q4:past=300"


@dataclass(frozen=True)
class Goal:
    aim: str
    figure: str
    holds: bool


def workload_names(zoo: Path | None) -> list[str]:
    return [*BUILT_IN, *(str(zoo / name) for name in ZOO_MODELS if zoo)]


def goals(engine: str, zoo: Path | None) -> Iterator[Goal]:
    names = workload_names(zoo)
    reports = {}
    for gpu in GPUS:
        reports[gpu] = dict(zip(names, measure.reports(gpu, engine, names), strict=True))
        yield no_spills(gpu, reports[gpu])
    yield from kernel_goals(reports["rdna3"])
    # Each in a process of its own, since workloads that share one mix up their memory.
    [half], [whole] = (measure.reports("rdna3", engine, [x]) for x in ("gemm-f16", "gemm-f32"))
    yield halved_buffers(half, whole)
    if zoo:
        [report] = measure.reports("rdna3", engine, [str(zoo / TOKEN)])
        yield _at_most(f"f {TOKEN}: dispatches", report.dispatches, 220)


def kernel_goals(reports: dict[str, Report]) -> Iterator[Goal]:
    for name in ("attention-decode-64", "attention-decode-128"):
        yield _at_least(f"b {name}: workgroups", _main(reports[name]).workgroups, 128)
    for name in ("gemm-deep", "conv-deep", "q4-token", "gemv-f32"):
        yield _at_least(f"c {name}: lanes", _main(reports[name]).total_lanes, 16384)
    for name, limit in (("gemm-f32", 25), ("conv-wide", 40)):
        loop = _hot_loop(reports[name])
        yield _at_most(f"d {name}: serial waits", loop.waits, 2)
        holds = 100 * loop.other <= limit * loop.multiply_adds
        yield Goal(f"d {name}: other vector work <= {limit}%", _share(loop.other, loop), holds)
    # Half, not all: sums are widened and scaled in f32. Not one, which would prove nothing.
    loop = _hot_loop(reports["q4-prompt"])
    holds = 2 * loop.int_dots >= loop.multiply_adds > 0
    yield Goal("e q4-prompt: integer dots >= 50%", _share(loop.int_dots, loop), holds)


def halved_buffers(half: Report, whole: Report) -> Goal:
    share = round(100 * half.buffer_bytes / whole.buffer_bytes)
    return _at_most("e gemm-f16: buffers, as % of gemm-f32's", share, 62)


def _main(report: Report) -> Dispatch:
    """The dispatch that does the arithmetic. A wide copy beside it must not meet a goal."""
    return max(report.distinct, key=lambda dispatch: dispatch.arithmetic)


def _hot_loop(report: Report) -> rdna.Loop:
    loop = _main(report).pipeline.hot_loop
    assert loop is not None
    return loop


def no_spills(gpu: str, reports: dict[str, Report]) -> Goal:
    culprits = {Path(name).name: x.spilling_pipelines for name, x in reports.items()}
    where = ", ".join(name for name, count in culprits.items() if count)
    figure = f"{sum(culprits.values())} ({where})" if where else "0"
    return Goal(f"a {gpu}: pipelines that spill or use scratch = 0", figure, not where)


def _at_least(what: str, figure: int, limit: int) -> Goal:
    return Goal(f"{what} >= {limit:,}", f"{figure:,}", figure >= limit)


def _at_most(what: str, figure: int, limit: int) -> Goal:
    return Goal(f"{what} <= {limit:,}", f"{figure:,}", figure <= limit)


def _share(count: int, loop: rdna.Loop) -> str:
    return f"{count / max(loop.multiply_adds, 1):.0%} ({count} to {loop.multiply_adds})"
