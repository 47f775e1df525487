"""The parts of tools/dry_gpu.py that need no driver: its readers, and its judge."""

from array import array
from dataclasses import replace

import pytest

from dry_run import goals, rdna, spirv, workloads
from dry_run.log import Dispatch, Pipeline, Report, read_reports
from dry_run.mesa import GPUS, DryGpuError

LOAD, FMA = "buffer_load_b128 v[0:3], v4", "v_fmac_f32_e32 v0, v1, v2"


def wait(in_flight):
    return f"s_waitcnt vmcnt({in_flight})"


def loop(number, *lines):
    return "\n".join([f"BB{number}:", *lines, f"\ts_cbranch_scc0 BB{number}  ; bfa1ffe0"])


@pytest.mark.parametrize(
    ("lines", "waits"),
    [
        ([LOAD, LOAD, LOAD, wait(2), wait(1), wait(0)], 1),
        ([LOAD, wait(0), LOAD, wait(0), LOAD, wait(0)], 3),
        ([LOAD, LOAD, wait(1), LOAD, wait(0)], 2),
    ],
)
def test_loads_in_flight_together_are_one_wait(lines, waits):
    assert rdna.hot_loop(loop(1, *lines, FMA)).waits == waits


def test_instructions_are_told_apart():
    dual = "v_dual_fmac_f32 v0, v1, v2 :: v_dual_mov_b32 v3, v4"
    body = [LOAD, FMA, dual, "v_pk_fma_f16 v0, v1", "v_dot4_i32_iu8 v0, v1", "s_mov_b32 s0, 1"]
    assembly = "\n".join([FMA, loop(1, *body), "v_add_f32 v0, v1"])
    assert rdna.hot_loop(assembly) == rdna.Loop(2, 1, 1, other=1, waits=0, is_loop=True)


@pytest.mark.parametrize(("bound", "passes"), [("0x20", 8), ("s9", 1)])
def test_an_inner_loop_counts_as_often_as_it_goes_round(bound, passes):
    inner = loop(2, "ds_load_b32 v1, v5", FMA, "s_add_u32 s4, s4, 4", f"s_cmp_ge_u32 s4, {bound}")
    assert rdna.hot_loop(loop(1, LOAD, wait(0), inner)).f32 == passes


def test_the_hot_loop_is_the_tightest_busy_one():
    nested = loop(1, LOAD, FMA, loop(2, LOAD, FMA, FMA, FMA), loop(3, LOAD, FMA))
    assert rdna.hot_loop(nested).f32 == 3
    assert rdna.hot_loop(f"{LOAD}\n{FMA}") == rdna.Loop(1, 0, 0, 0, 0, is_loop=False)


def shader():
    """8 by 4 lanes, with `array<vec4f, 10>` in workgroup memory and as a private variable."""
    instructions = [
        (16, 1, 17, 8, 4, 1),  # OpExecutionMode LocalSize
        (22, 2, 32),  # OpTypeFloat
        (23, 3, 2, 4),  # OpTypeVector
        (21, 4, 32, 0),  # OpTypeInt
        (43, 4, 5, 10),  # OpConstant
        (28, 6, 3, 5),  # OpTypeArray
        (32, 7, 4, 6),  # OpTypePointer Workgroup
        (59, 7, 8, 4),  # OpVariable
        (32, 9, 6, 6),  # OpTypePointer Private
        (59, 9, 10, 6),
    ]
    words = [0x07230203, 0x10000, 0, 11, 0]
    for opcode, *operands in instructions:
        words += [(1 + len(operands)) << 16 | opcode, *operands]
    return array("I", words).tobytes()


def test_lanes_and_workgroup_memory():
    assert spirv.workgroup_shape(shader()) == (32, 160)


def test_only_the_warm_run_is_read_from_a_log(tmp_path):
    def pipeline(number, spills):
        (tmp_path / f"{number}.spv").write_bytes(shader())
        figures = {"GPRs": 40, "Spills": spills, "Scratch": 0, "Threads": 512, "Subgroup size": 32}
        return "pipeline", {"number": number, "handle": "p", "thread": 1, "statistics": figures}

    bind = ("bind", {"handle": "p"})
    log = [
        *(pipeline(0, spills=0), bind, ("dispatch", {"workgroups": 99}), ("submit", {})),
        ("buffer", {"handle": "a", "bytes": 64}),
        ("buffer", {"handle": "b", "bytes": 16}),
        ("buffer", {"handle": "a", "bytes": 0}),
        ("memory", {"handle": "m", "bytes": 4096}),
        pipeline(1, spills=3),  # It has the handle of the first, which was destroyed.
        ("label", {"label": "gemm", "thread": 1}),
        *(("start", {}), bind, *(("dispatch", {"workgroups": n}) for n in (5, 5, 7))),
        *(("barrier", {}), ("submit", {}), ("end", {})),
    ]
    events = [{"event": kind, **details} for kind, details in log]
    used = Pipeline(1, "gemm", 32, 40, 3, 0, 160, 32, 512, None)
    distinct = [Dispatch(2, 5, used), Dispatch(1, 7, used)]
    assert read_reports(events, GPUS["m1"], tmp_path) == [Report(distinct, 3, 1, 1, 4096, 16, 1)]


GOOD = rdna.Loop(f32=50, packed_f16=0, int_dots=50, other=25, waits=2, is_loop=True)


def run(workgroups=256, **changes):
    """A product that just meets every goal, beside a far wider copy that meets some."""
    product = Pipeline(0, "", 64, 1, 0, 0, 0, 64, 1, replace(GOOD, **changes))
    copy = replace(product, hot_loop=rdna.Loop(0, 0, 0, 1, 1, is_loop=False))
    return Report([Dispatch(1, 9999, copy), Dispatch(1, workgroups, product)], 2, 1, 1, 0, 100, 0)


@pytest.mark.parametrize(
    ("name", "report", "missed"),
    [
        ("attention-decode-64", run(128), []),
        ("attention-decode-64", run(127), ["b attention-decode-64: workgroups >= 128"]),
        ("gemm-deep", run(255), ["c gemm-deep: lanes >= 16,384"]),
        ("gemm-f32", run(waits=3), ["d gemm-f32: serial waits <= 2"]),
        ("gemm-f32", run(other=26), ["d gemm-f32: other vector work <= 25%"]),
        ("conv-wide", run(other=40), []),
        ("conv-wide", run(other=41), ["d conv-wide: other vector work <= 40%"]),
        ("q4-prompt", run(int_dots=49), ["e q4-prompt: integer dots >= 50%"]),
    ],
)
def test_goals_of_kernels(name, report, missed):
    reports = dict.fromkeys(workloads.BUILT_IN, run()) | {name: report}
    assert [goal.aim for goal in goals.kernel_goals(reports) if not goal.holds] == missed


def test_goals_of_spills_and_buffers():
    assert goals.no_spills("m1", {"a": run()}).holds
    goal = goals.no_spills("m1", {"a": run(), "zoo/vit": replace(run(), spilling_pipelines=2)})
    assert (goal.holds, goal.figure) == (False, "2 (vit)")
    halves = [replace(run(), buffer_bytes=size) for size in (62, 63)]
    assert [goals.halved_buffers(half, run()).holds for half in halves] == [True, False]


def test_an_unknown_workload_is_refused(tmp_path):
    with pytest.raises(DryGpuError, match="nor one of gemm-f32"):
        workloads.find(f"{tmp_path}:past=3")
