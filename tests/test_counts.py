"""What a run costs in dispatches, waits and memory. These hold on any hardware."""

import pytest

import architectures
import wgonnx
from counts import count
from support import Counting, assert_same, check, ort_oracle, parse, random


@pytest.mark.parametrize(
    ("name", "most"), [("resnet50", 60), ("mobilenetv2", 60), ("minilm", 60), ("vit", 110)]
)
def test_a_warm_run(retarget, name, most):
    retarget(family="gpu")
    model, feeds = getattr(architectures, name)()
    counts = count(check(model, feeds, rtol=1e-3, atol=1e-4), feeds)
    assert counts["dispatches"] <= most
    assert counts["readbacks"] == 1
    assert counts["pipelines"] == counts["bind groups"] == counts["buffers"] == 0
    assert counts["pool"] <= 1.5


def test_new_lengths_reuse_pipelines_and_bind_groups(family):
    model, _ = architectures.minilm()
    session, oracle = wgonnx.Session(model), ort_oracle(model)
    compiling = binding = 0
    for length in range(8, 129):
        feeds = architectures.sentences(1, length)
        with Counting() as made:
            results = session.run(feeds)
        assert_same(list(results.values()), oracle.run(None, feeds), rtol=1e-3, atol=1e-4)
        compiling += made["pipelines"] > 0
        binding += made["bind groups"] > 0
    assert compiling <= 4
    assert binding <= 8


def test_odd_and_even_images_share_one_plan():
    model = parse(
        """g (float[1, 4, h, w] x) => (y) {
            a = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k)
            b = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)
            c = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(c, k)
        }""",
        k=random(4, 4, 3, 3),
    )
    session = check(model, *({"x": random(1, 4, 64 + n, 99 - n)} for n in range(16)), atol=1e-4)
    assert len(session._program.executables) == 1
