"""The layers of hybrid decoders in com.microsoft, which carry a state from run to run."""

import numpy as np
import pytest

from prepare_support import check_prepared, shapes_of
from support import Counting, assert_same, check, check_node, one_node, ort_oracle, parse, random
from wgonnx import ModelError, Session

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
CONV, LINEAR = "CausalConvWithState", "LinearAttention"
TAPS = random(6, 1, 3)


def results(op, inputs, runtime, outputs=2, **options):
    model, feeds = one_node(op, inputs, outputs=outputs, **MICROSOFT, **options)
    if runtime is Session:
        return list(Session(model).run(feeds).values())
    return runtime(model).run(None, feeds)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ([random(2, 6, 5), TAPS], {}),
        (
            [random(2, 6, 1), TAPS, random(6), random(2, 6, 4)],
            {"dilation": 2, "activation": "silu"},
        ),
        ([random(2, 5, 2, 3), TAPS, None, random(2, 2, 2, 3)], {"channels_last": 1}),
        ([random(1, 6, 4), random(6, 1, 1)], {}),
        ([random(1, 6, 4), random(6, 1, 11), random(6)], {"activation": "swish"}),
    ],
)
def test_causal_convolution(inputs, options):
    check_node(CONV, inputs, outputs=2, constants=[1], **MICROSOFT, **options)


def test_a_convolution_of_some_channels_with_a_longer_state():
    x, past = random(2, 2, 9), random(2, 6, 5)
    options = {
        "input_channel_offset": 1,
        "input_channels": 6,
        "state_length": 5,
        "state_channels_last": 0,
    }
    got = results(
        CONV, [x, TAPS, None, past], Session, 3, channels_last=1, state_update_capacity=3, **options
    )
    line = x[:, :, 1:7].swapaxes(1, 2)
    y, _ = results(CONV, [line, TAPS, None, past[:, :, 3:]], ort_oracle)
    state, update = (
        np.concatenate([past[:, :, 2:], line], 2),
        np.pad(x[:, :, 1:7], [(0, 0), (0, 1), (0, 0)]),
    )
    assert_same(got, [y.swapaxes(1, 2), state, update])


def heads(q, k, v, tokens=3):
    return [random(2, tokens, count * size) / 2 for count, size in ((q, 4), (k, 4), (v, 6))]


@pytest.mark.parametrize(
    ("counts", "rule", "gates"),
    [
        ((4, 2, 2), "linear", []),
        ((2, 2, 4), "gated_delta", [4, 4]),
        ((4, 1, 2), "gated", [8]),
        ((1, 2, 2), "delta", [None, 1]),
    ],
)
def test_linear_attention(counts, rule, gates):
    gates = [n and random(2, 3, n, low=-1, high=0) for n in gates]
    inputs = [*heads(*counts), random(2, counts[2], 4, 6), *gates]
    options = {"q_num_heads": counts[0], "kv_num_heads": counts[2], "update_rule": rule}
    check_node(LINEAR, inputs, outputs=2, **MICROSOFT, **options)


@pytest.mark.parametrize("window", [2, 4])
def test_a_window_has_the_state_after_each_of_the_last_tokens(window):
    """ONNX Runtime's CPU provider has no window, so it gets each beginning of the sequence."""
    x, qkv = random(2, 6, 3), heads(2, 2, 2)
    linear = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    for op, inputs, shape, options in (
        (CONV, lambda n: [x[:, :, :n], TAPS, None], (2, 6, 2), {}),
        (LINEAR, lambda n: [each[:, :n] for each in qkv], (2, 2, 4, 6), linear),
    ):
        past = random(window, *shape)
        steps = [results(op, [*inputs(n), past[-1]], ort_oracle, **options) for n in (1, 2, 3)]
        states = np.stack([0 * past[0], *(state for _, state in steps)])[-window:]
        got = results(op, [*inputs(3), past], Session, state_window=window, **options)
        assert_same(got, [steps[-1][0], states])


X, GATE = random(2, 3, 8), random(2, 3, 8)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("LinearAttentionGate", [X * 20, random(8), random(8)], {}),
        ("LinearAttentionGate", [X, random(8), random(8), GATE], {"outputs": 2}),
        ("GatedRMSNorm", [X / 300, random(4), GATE], {}),
        ("GatedRMSNorm", [X, random(8), GATE], {"activation": "sigmoid", "epsilon": 0.5}),
        ("GatedAdd", [X, GATE, random(2, 3, 1)], {}),
    ],
)
def test_gates(op, inputs, options):
    model, feeds = one_node(op, inputs, **MICROSOFT, **options)
    check(model, feeds)
    check_prepared(model, feeds)


def test_a_projected_gate():
    gate, weight = random(2, 3, 5), random(5, 1)
    got = results("GatedAdd", [X, GATE, gate, weight], Session, 1)
    assert_same(got, [X + GATE / (1 + np.exp(-gate @ weight))])


@pytest.mark.parametrize(
    ("op", "inputs", "options", "fault"),
    [
        (CONV, [random(2, 5, 4), TAPS], {}, r"weight must have the shape \[5, 1, 3\]"),
        (CONV, [random(2, 6, 4), TAPS, None, random(2, 6, 3)], {}, "past_state must have"),
        (CONV, [random(2, 6, 4), TAPS], {"activation": "relu"}, "unknown activation"),
        (CONV, [random(2, 6, 4), TAPS], {"state_window": 9}, "from 0 to 8"),
        (LINEAR, heads(3, 2, 2), {"q_num_heads": 3, "kv_num_heads": 2}, "do not form groups"),
        (LINEAR, heads(2, 2, 2), {"q_num_heads": 2, "kv_num_heads": 2}, "needs decay"),
        ("LinearAttentionGate", [X, random(8), random(8)], {"outputs": 2}, "needs the input b"),
        ("GatedRMSNorm", [X, random(3), GATE], {}, "groups of 3"),
        ("GatedAdd", [X, GATE, GATE], {}, "gate must have the shape"),
    ],
)
def test_bad_nodes(op, inputs, options, fault):
    with pytest.raises(ModelError, match=fault):
        results(op, inputs, Session, **{"outputs": 1} | options)


def test_states_stay_on_the_device_and_take_turns_in_their_buffers():
    model = parse(
        """layer (float[b, n, 6] x, float[b, 2, 6] conv, float[b, 2, 3, 3] state)
            => (y, conv1, state1) {
            h, conv1 = com.microsoft.CausalConvWithState<channels_last = 1>(x, taps, "", conv)
            y, state1 = com.microsoft.LinearAttention
                <q_num_heads = 2, kv_num_heads = 2, update_rule = "linear">(h, h, x, state) }""",
        taps=TAPS,
    )
    session, reference = Session(model), ort_oracle(model)
    ours = theirs = {"conv": random(1, 2, 6), "state": random(1, 2, 3, 3)}
    for count in (4, 1, 1, 1, 1, 1):
        x = {"x": random(1, count, 6)}
        with Counting() as made:
            y, conv, state = session.run(x | ours, keep=["conv1", "state1"]).values()
        want, *states = reference.run(None, x | theirs)
        ours, theirs = {"conv": conv, "state": state}, dict(zip(theirs, states, strict=True))
        assert_same(y, want, atol=1e-4)
    assert (made["buffers"], made["bind groups"], made["bytes read"]) == (0, 0, y.nbytes)
    shapes = shapes_of(check_prepared(model, x | theirs))
    assert (shapes["y"], shapes["conv1"]) == (["b", "n", 6], ["b", 2, 6])
