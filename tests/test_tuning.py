"""The tuner and its cache, on a kernel whose variants take the times that a test says."""

import itertools
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import wgonnx
from cli_support import printed, report, saved
from support import Counting, assert_same, ort_oracle, parse, random
from wgonnx.errors import RunTimeoutError
from wgonnx.gpu.device import default_device
from wgonnx.kernels import gemm, matmul
from wgonnx.kernels.tiles import RegisterTile
from wgonnx.tuning import choices, search
from wgonnx.tuning.choices import Choice, Choices, Problem

FEEDS = {"x": random(20, 8)}
DEFAULT, OTHER, THIRD = (RegisterTile(rows) for rows in (1, 2, 3))


@dataclass(frozen=True)
class Careless(RegisterTile):
    """Its tiles lie further apart than they are high, so it leaves rows out."""

    @property
    def height(self):
        return 64


def model():
    body = "a = MatMul(x, w) y = MatMul(a, v)"
    weights = {"w": random(8, 40, seed=1), "v": random(40, 5, seed=2)}
    return parse(f"m (float[n, 8] x) => (y) {{ {body} }}", **weights)


def tile_of(dispatch):
    return dict(dispatch.kernel.parameters)["tile"]


def is_product(step):
    return step.dispatch.name.startswith("gem")


def tiles_used(feeds=FEEDS, **options):
    session = wgonnx.Session(model(), **options)
    wanted = ort_oracle(model()).run(None, feeds)
    for _ in range(2):
        assert_same(list(session.run(feeds).values()), wanted)
    (plan,) = session._program.executables
    return [tile_of(step.dispatch) for step in filter(is_product, plan.steps)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WGONNX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def times(monkeypatch):
    """`times({tile: seconds})` offers just these. A pair has the time in each of the products."""
    real = search.timed
    monkeypatch.setattr(search, "TIMED_RUNS", 1)

    def offer(seconds):
        def retimed(place, lap):
            span = seconds[tile_of(lap.dispatch)]
            span = span(lap) if callable(span) else np.broadcast_to(span, 2)[place]
            return lap._replace(seconds=float(span))

        def timed(machine, run):
            clock, laps = real(machine, run)
            return clock, [retimed(*item) for item in enumerate(filter(is_product, laps))]

        monkeypatch.setattr(gemm, "tiles", lambda *_, **__: list(seconds))
        monkeypatch.setattr(search, "timed", timed)

    return offer


@pytest.mark.parametrize(
    ("seconds", "winners"),
    [
        ({DEFAULT: 1, OTHER: (0.5, 2), THIRD: 0.7}, [OTHER, THIRD]),
        ({DEFAULT: 1, OTHER: (0.95, 0.8)}, [DEFAULT, OTHER]),
        ({DEFAULT: 1, Careless(2): 0.1, THIRD: 0.7}, [THIRD, THIRD]),
    ],
    ids=["each problem its own", "a narrow win is none", "wrong results never win"],
)
def test_winners_serve_every_later_session(times, seconds, winners, monkeypatch):
    monkeypatch.setenv("WGONNX_POISON", "0")  # As users have it.
    times(seconds)
    assert tiles_used() == [DEFAULT, DEFAULT]
    assert tiles_used(tune=True) == winners
    assert tiles_used() == winners
    with Counting() as made:
        assert tiles_used(tune=True) == winners
    assert made["dispatches"] == 4, "nothing is left to try"


def test_problems_within_a_variant_are_tuned_too(times, monkeypatch):
    def padded_or_not(target, a, *others, **options):
        rows = a.shape[1]
        if target.choose("padding", a.shape, [False, True]):
            padded = a.pad_to(1, 8 * rows)
            return gemm.gemm(target, padded, *others, **options).slice(1, 0, rows)
        return gemm.gemm(target, a, *others, **options)

    def seconds(lap):
        is_padded = "8" in str(dict(lap.dispatch.kernel.parameters)["m"])
        table = {DEFAULT: 0.5, OTHER: 2, THIRD: 0.1} if is_padded else {DEFAULT: 1, OTHER: 0.7}
        return table.get(tile_of(lap.dispatch), 1)

    monkeypatch.setattr(matmul, "gemm", padded_or_not)
    times(dict.fromkeys([DEFAULT, OTHER, THIRD], seconds))
    assert tiles_used(tune=True) == [THIRD, THIRD]


def test_a_lucky_time_does_not_win(times):
    luck = itertools.chain([0.1, 0.1], itertools.repeat(1))
    times({DEFAULT: 1, OTHER: lambda lap: next(luck)})
    assert tiles_used(tune=True) == [DEFAULT, DEFAULT]


def test_tuning_goes_on_where_the_budget_ended(times):
    times({DEFAULT: 1, OTHER: 0.7, THIRD: (0.5, 0.8)})
    assert tiles_used(tune=1e-9) == [OTHER, OTHER]
    assert tiles_used(tune=1e-9) == [THIRD, OTHER]


@pytest.mark.parametrize(("rows", "tile"), [(11, OTHER), (37, OTHER), (1, DEFAULT), (90, DEFAULT)])
def test_nearby_sizes_share_a_choice(times, rows, tile):
    times({DEFAULT: 1, OTHER: 0.5})
    tiles_used(tune=True)
    assert tiles_used({"x": random(rows, 8)}) == [tile, tile]


@pytest.mark.parametrize(
    "content",
    [b"", b'{"best": "Reg', b"\xff\xfe\x00", b"[]", b'{"best": "Gone(rows=2)", "tried": [[]]}'],
)
def test_a_damaged_cache_costs_time_only(times, cache, content):
    times({DEFAULT: 1, OTHER: 0.5})
    tiles_used(tune=True)
    for path in list(cache.rglob("*.json")):
        path.write_bytes(content)
        (path.parent / "gemm-stray.json").touch()
    assert tiles_used() == [DEFAULT, DEFAULT]
    assert tiles_used(tune=True) == [OTHER, OTHER]


def test_an_unwritable_cache_costs_time_only(times, cache):
    times({DEFAULT: 1, OTHER: 0.5})
    cache.touch()
    with pytest.warns(RuntimeWarning, match="will not be kept"):
        assert tiles_used(tune=True) == [OTHER, OTHER]
    assert tiles_used() == [DEFAULT, DEFAULT]


def test_untuned_sessions_write_nothing(cache):
    tiles_used()
    assert not cache.exists()


def test_another_driver_or_version_starts_afresh(monkeypatch):
    device, problem = default_device(), Problem("gemm", (4, 4))
    Choices(device, "gpu").keep(problem, Choice("2"))
    updated = SimpleNamespace(info={**device.info, "description": "new"}, features=device.features)
    assert Choices(device, "gpu").choose(*problem, [1, 2]) == 2
    assert Choices(updated, "gpu").choose(*problem, [1, 2]) == 1
    monkeypatch.setattr(choices, "__version__", "999")
    assert Choices(device, "gpu").choose(*problem, [1, 2]) == 1


WRITER = """
import sys, types
from wgonnx.tuning.choices import Choice, Choices, Problem
kept = Choices(types.SimpleNamespace(info={}, features=()), "gpu")
print(flush=True), input()
for size in range(200):
    assert kept.keep(Problem(sys.argv[1], (size,)), Choice("2"))
    kept.keep(Problem("both", (size,)), Choice("2"))
"""


def test_two_processes_write_at_once():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name], **pipes) for name in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0
    kept = Choices(SimpleNamespace(info={}, features=()), "gpu")
    found = {kept[Problem(name, (n,))].best for name in ("a", "b", "both") for n in range(200)}
    assert found == {"2"}


@pytest.mark.parametrize("budget", [-1, float("nan"), "yes"])
def test_bad_budgets(budget):
    with pytest.raises(wgonnx.InputError, match="tune must be"):
        wgonnx.Session(model(), tune=budget)


def test_command(times, tmp_path):
    times({DEFAULT: 1, OTHER: (0.5, 2)})
    flags = ["tune", saved(tmp_path, model()), "--set", "n=20"]
    assert [problem["winner"] for problem in report(*flags)["problems"]] == [repr(OTHER), None]
    assert "Nothing is left to tune" in printed(*flags)
    assert "2000.000 ms by default, 1500.000 ms tuned" in printed(*flags, "--again")


def test_real_variants_and_real_times():
    assert len(tiles_used(tune=2)) == 2


def tiles_at(session, rows):
    profile = session.profile({"x": random(rows, 8)}, runs=1)
    return [kernel.variant for kernel in profile.kernels if kernel.name.startswith("gem")]


def test_a_kept_choice_is_used_whichever_size_ran_first(times):
    times({DEFAULT: 1, OTHER: 0.5})
    tiles_used(tune=True)
    session = wgonnx.Session(model())
    assert tiles_at(session, 500) == [repr(DEFAULT)] * 2
    assert tiles_at(session, 20) == [repr(OTHER)] * 2


def test_sizes_far_from_the_tuned_ones_are_tuned_too(times):
    times({DEFAULT: 1, OTHER: 0.5})
    session = wgonnx.Session(model(), tune=True)
    for rows in (20, 30, 200, 21):
        session.run({"x": random(rows, 8)})
    assert sorted({contest.problem.sizes[1] for contest in session._tuner.contests}) == [20, 200]


def test_a_random_op_neither_spoils_tuning_nor_loses_its_sequence(times):
    times({DEFAULT: 1, OTHER: 0.5})
    noisy = model()
    noisy.graph.node.add(op_type="RandomUniformLike", input=["y"], output=["noise"])
    noisy.graph.node[-1].attribute.add(name="seed", f=1.0, type="FLOAT")
    noisy.graph.output.add(name="noise")
    plain, tuned = wgonnx.Session(noisy), wgonnx.Session(noisy, tune=True)
    for _ in range(3):
        assert_same(tuned.run(FEEDS)["noise"], plain.run(FEEDS)["noise"], 0, 0)
    assert tiles_used() == [OTHER, OTHER]


def test_a_timeout_only_puts_tuning_off(times, monkeypatch):
    times({DEFAULT: 1, OTHER: 0.5})
    session = wgonnx.Session(model(), tune=True)

    def late(*_):
        raise RunTimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(search, "timed", late)
        results = session.run(FEEDS, timeout=600)
    assert_same(list(results.values()), ort_oracle(model()).run(None, FEEDS))
    with Counting() as made:
        session.run(FEEDS, timeout=600)
    assert made["dispatches"] == 2, "no more time than before, and the plans are still there"
    session.run(FEEDS)
    assert tiles_used() == [OTHER, OTHER]


def test_the_command_claims_to_keep_only_what_it_wrote(times, tmp_path, cache):
    times({DEFAULT: 1, OTHER: 0.5})
    flags = ["tune", saved(tmp_path, model()), "--set", "n=20"]
    cache.touch()
    assert "Kept in" not in printed(*flags)
    cache.unlink()
    assert "Kept in" in printed(*flags)
