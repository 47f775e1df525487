"""A kept output that continues a fed Array grows in place, and yet no Array changes value."""

import numpy as np
import pytest

from support import Counting, assert_same, parse, random
from wgonnx import Array, Session
from wgonnx.compiler import appends


def cache(axis, sizes, element="float"):
    old, new = (", ".join(map(str, [*sizes[:axis], n, *sizes[axis:]])) for n in ("past", "count"))
    return parse(
        f"""grow ({element}[{old}] past, {element}[{new}] x) => (present, read) {{
            new = Add(x, x)
            present = Concat<axis = {axis}>(past, new)
            read = Mul(present, present) }}"""
    )


def extended(session, past, x):
    results = session.run({"past": past, "x": x}, keep=["present"])
    return results["present"], results["read"]


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(appends, "MAX_SPARE_POSITIONS", 8)


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize(
    ("axis", "sizes", "element", "binding"),
    [
        (2, [2, 3, 8], "float", 1 << 20),
        (0, [3], "float", 1 << 20),
        (2, [2, 3], "float", 1 << 20),
        (1, [3, 4], "int64", 1 << 20),
        (1, [3, 4], "float", 512),
    ],
)
def test_a_cache_grows_and_every_step_keeps_its_value(axis, sizes, element, binding, retarget):
    retarget(max_binding_bytes=binding)
    session, dtype = (
        Session(cache(axis, sizes, element)),
        {"float": "float32"}.get(element, element),
    )
    past = want = np.empty([*sizes[:axis], 0, *sizes[axis:]], dtype)
    history = []
    for step, count in enumerate([3, 1, 1, 2, 1, 1, 0, 1, 9, 1]):
        x = random(*sizes[:axis], count, *sizes[axis:], dtype=dtype, seed=step)
        past, read = extended(session, past, x)
        want = np.concatenate([want, x + x], axis)
        assert_same(read, want * want)
        history.append((past, want))
    for array, value in history:
        assert_same(array.numpy(), value)


def test_a_step_only_writes_what_is_new():
    session, x = Session(cache(1, [2, 4])), random(2, 1, 4)
    past = Array(random(2, 3, 4))
    for _ in range(2):
        past, _ = extended(session, past, x)
    with Counting() as made:
        for _ in range(3):
            past = session.run({"past": past, "x": x}, ["present"], keep=True)["present"]
    assert (made["dispatches"], made["copies"], made["readbacks"]) == (3, 0, 0)
    assert_same(past.numpy()[:, 3:], np.repeat(x + x, 5, axis=1))


def test_beams_from_one_cache_do_not_disturb_each_other():
    session, start = Session(cache(1, [2, 4])), random(2, 4, 4)
    beams = [(Array(start), start)]
    for step in range(14):
        past, want = beams[step // 2]
        x = random(2, 1, 4, seed=step)
        beams.append((extended(session, past, x)[0], np.concatenate([want, x + x], 1)))
    for array, want in beams:
        assert_same(array.numpy(), want)


def test_a_grown_cache_serves_as_any_other_array():
    start, x = random(2, 3, 4), random(2, 1, 4)
    grown, _ = extended(Session(cache(1, [2, 4])), Array(start), x)
    want = np.concatenate([start, x + x], 1)
    square = Session(parse("g (float[a, b, c] x) => (y) { y = Mul(x, x) }"))
    assert_same(square.run({"x": grown})["y"], want * want)
    wider, _ = extended(Session(cache(2, [2, 4])), grown, grown)
    assert_same(wider.numpy(), np.concatenate([want, want + want], 2))
    assert_same(Array.from_buffer(grown.buffer, want.shape).numpy(), want)


def test_two_outputs_may_continue_one_cache_and_read_it():
    model = parse(
        """g (float[2, n] past) => (a, b, flat) {
            twice = Add(past, past)
            a = Concat<axis = 1>(past, twice)
            b = Concat<axis = 1>(past, past, twice)
            flat = Reshape(a, line) }""",
        line=[-1],
    )
    session, want = Session(model), random(2, 3)
    past = Array(want)
    for _ in range(3):
        results = session.run({"past": past}, keep=True)
        assert_same(results["b"].numpy(), np.concatenate([want, want, want + want], 1))
        past, want = results["a"], np.concatenate([want, want + want], 1)
        assert_same(results["flat"].numpy(), want.ravel())


def test_a_merged_decoder_grows_its_cache_in_a_branch():
    model = parse(
        """g (bool[1] use_cache_branch, float[2, n, 4] past, float[2, m, 4] x) => (present) {
            present = If(use_cache_branch) <
                then_branch = later () => (joined) { joined = Concat<axis = 1>(past, x) },
                else_branch = first () => (fresh) { fresh = Add(x, x) }> }"""
    )
    session, x = Session(model), random(2, 1, 4)

    def step(past, later):
        feeds = {"use_cache_branch": [later], "past": past, "x": x}
        return session.run(feeds, keep=True)["present"]

    past = step(step(np.empty((2, 0, 4), np.float32), later=False), later=True)
    with Counting() as made:
        past = step(step(past, later=True), later=True)
    assert (made["dispatches"], made["copies"], made["readbacks"]) == (2, 0, 0)
    assert_same(past.numpy(), np.concatenate([x + x, x, x, x], 1))
