"""RNN, GRU, LSTM and linear attention against other runtimes."""

import numpy as np
import onnx
import pytest

import wgonnx
from support import (
    Counting,
    check,
    check_node,
    one_node,
    parse,
    random,
    reference_oracle,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def small(*shape, seed=None):
    return random(*shape, low=-0.5, high=0.5, seed=seed)


def check_layer(op, lengths=None, width=6, oracle=None, **options):
    count = 2 if options.get("direction") == "bidirectional" else 1
    gates = GATES[op] * width
    x, state = ((3, 5, 4), (3, count)) if options.get("layout") else ((5, 3, 4), (count, 3))
    inputs = [random(*x), small(count, gates, 4), small(count, gates, width)]
    inputs += [small(count, 2 * gates), lengths, small(*state, width)]
    if op == "LSTM":
        inputs += [small(*state, width, seed=1), small(count, 3 * width)]
    options |= {"oracle": oracle} if oracle else {}
    check_node(op, inputs, outputs=2 + (op == "LSTM"), hidden_size=width, **options)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.array([5, 0, 2], np.int32)], ids=["full", "padded"])
def test_directions(op, direction, lengths):
    check_layer(op, lengths, direction=direction)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu", "Softplus"], "direction": "bidirectional"}),
        (
            "LSTM",
            {
                "direction": "bidirectional",
                "activations": [
                    "HardSigmoid",
                    "Elu",
                    "Softsign",
                    "Sigmoid",
                    "ScaledTanh",
                    "Affine",
                ],
                "activation_alpha": [0.3, 0.9, 1.2, 0.7],
                "activation_beta": [0.4, 0.8, 0.1],
            },
        ),
        ("GRU", {"activations": ["Sigmoid", "LeakyRelu"], "activation_alpha": [0.2]}),
        ("GRU", {"activations": ["Sigmoid", "ThresholdedRelu"], "activation_alpha": [0.2]}),
    ],
)
def test_attributes(op, options):
    check_layer(op, **options)


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    check_layer(op, layout=1, oracle=reference_oracle)


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_every_team(op, each_variant):
    for _ in each_variant("recurrent"):
        check_layer(op, width=11, direction="bidirectional")


def test_a_thousand_steps_take_one_wait_and_no_new_pipeline():
    model = parse(
        """g (float[t, n, 8] x) => (y, h) {
            y, h = LSTM<hidden_size=16, direction="bidirectional">(x, w, r)
        }""",
        w=small(2, 64, 8),
        r=small(2, 64, 16),
    )
    session = check(model, {"x": random(1000, 2, 8)}, {"x": random(1, 3, 8)})
    with Counting() as made:
        session.run({"x": random(900, 2, 8)})
    assert (made["pipelines"], made["readbacks"]) == (0, 1)


def test_a_length_beyond_the_sequence_is_refused():
    inputs = [random(2, 1, 3), small(1, 4, 3), small(1, 4, 4), None, np.array([3], np.int32)]
    model, feeds = one_node("RNN", inputs, hidden_size=4)
    with pytest.raises(wgonnx.InputError, match="sequence_lens"):
        wgonnx.Session(model).run(feeds)


@pytest.mark.parametrize("outputs", [2, 3])
def test_linear_attention_over_several_runs_of_tokens(family, outputs):
    tokens, depth = 250, 125
    query, key = small(1, tokens, 2 * depth), small(1, tokens, depth) / 4
    gates = [random(1, tokens, 1, low=-0.2, high=0), random(1, tokens, 1, low=0, high=1)]
    check_node(
        "LinearAttention",
        [query, key, small(1, tokens, 3), small(1, 1, depth, 3), *gates],
        opset=onnx.defs.get_schema("LinearAttention").since_version,
        outputs=outputs,
        q_num_heads=2,
        kv_num_heads=1,
        oracle=reference_oracle,
    )


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_narrow_cell_takes_many_steps_in_a_dispatch(family, kind, gates):
    text = f"""g (float[t, 2, 5] x) => (y) {{
        y = {kind}<hidden_size = 5, direction = "bidirectional">(x, w, r)
    }}"""
    model = parse(text, w=random(2, 5 * gates, 5), r=random(2, 5 * gates, 5) / 8)
    session = check(model, {"x": random(1100, 2, 5)}, {"x": random(3, 2, 5)}, atol=1e-4)
    with Counting() as made:
        session.run({"x": random(1000, 2, 5)})
    assert made["dispatches"] <= 12
