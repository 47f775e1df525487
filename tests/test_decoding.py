"""Greedy decoding with a kept cache, on a small model in the two forms that exporters write."""

import numpy as np
import pytest

from support import Counting, assert_same, ort_oracle, parse, random
from wgonnx import Session
from wgonnx.gpu.device import default_device
from wgonnx.runtime.faults import RECORD_BYTES
from wgonnx.runtime.target import target_of

LAYERS, WIDTH, WORDS, POSITIONS = 2, 64, 50, 128
SLOTS = [f"{kind}{layer}" for layer in range(LAYERS) for kind in ("key", "value")]
DISPATCHES_PER_LAYER = {"cpu": 9, "gpu": 7}
"""Norm, QKV, append, attention, out, norm, gate and up, their product, down. On a GPU the norms
and the product join the layers after them, and attention takes two."""

PRELUDE = """
    x0 = Gather(embedding, ids)
    mask_shape = Shape(mask)
    total = Gather(mask_shape, one_)
"""
SPELT_OUT_PRELUDE = """
    places = Range(zero_, total, one_)
    rows = Unsqueeze(positions, two)
    causal = LessOrEqual(places, rows)
"""
SPELT_OUT = """
    q4# = Reshape(q#, heads)  qh# = Transpose<perm = [0, 2, 1, 3]>(q4#)
    k4# = Reshape(k#, heads)  kh# = Transpose<perm = [0, 2, 1, 3]>(k4#)
    v4# = Reshape(v#, heads)  vh# = Transpose<perm = [0, 2, 1, 3]>(v4#)
    qr# = com.microsoft.RotaryEmbedding(qh#, positions, cos, sin)
    kr# = com.microsoft.RotaryEmbedding(kh#, positions, cos, sin)
    present_key# = Concat<axis = 2>(past_key#, kr#)
    present_value# = Concat<axis = 2>(past_value#, vh#)
    kt# = Transpose<perm = [0, 1, 3, 2]>(present_key#)
    scores# = MatMul(qr#, kt#)
    masked# = Where(causal, scores#, lowest)
    weights# = Softmax(masked#)
    mixed# = MatMul(weights#, present_value#)
    turned# = Transpose<perm = [0, 2, 1, 3]>(mixed#)
    attended# = Reshape(turned#, joined)
"""
FUSED_PRELUDE = """
    count = ReduceSum(mask, one)
    last = Sub(count, one)
    seqlens = Cast<to = 6>(last)
    total32 = Cast<to = 6>(total)
"""
FUSED = """
    attended#, present_key#, present_value# = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 4, do_rotary = 1>
        (q#, k#, v#, past_key#, past_value#, seqlens, total32, cos, sin)
"""


def decoder(fused):
    weights = {"embedding": random(WORDS, WIDTH), "gain": random(WIDTH, low=0.5, high=1.5)}

    def dense(result, x):
        name, seed = f"w_{result}", len(weights)
        if not fused:
            weights[name] = random(WIDTH, WIDTH, seed=seed) / 8
            return f"{result} = MatMul({x}, {name})"
        weights[name] = random(WIDTH, 2, 16, dtype=np.uint8, high=255, seed=seed)
        weights[f"{name}_scales"] = random(WIDTH, 2, seed=seed) / 32
        sizes = f"K = {WIDTH}, N = {WIDTH}, block_size = 32"
        return f"{result} = com.microsoft.MatMulNBits<{sizes}>({x}, {name}, {name}_scales)"

    lines = [PRELUDE, FUSED_PRELUDE if fused else SPELT_OUT_PRELUDE]
    for n in range(LAYERS):
        lines += [
            f"a{n} = SimplifiedLayerNormalization(x{n}, gain)",
            *(dense(f"{part}{n}", f"a{n}") for part in "qkv"),
            (FUSED if fused else SPELT_OUT).replace("#", str(n)),
            dense(f"out{n}", f"attended{n}"),
            f"h{n} = Add(x{n}, out{n})  b{n} = SimplifiedLayerNormalization(h{n}, gain)",
            *(dense(f"{part}{n}", f"b{n}") for part in ("gate", "up")),
            f"open{n} = Sigmoid(gate{n})  gated{n} = Mul(open{n}, up{n})",
            dense(f"down{n}", f"gated{n}"),
            f"x{n + 1} = Add(h{n}, down{n})",
        ]
    inputs = ["int64[1, n] ids", "int64[1, n] positions", "int64[1, total] mask"]
    inputs += [f"float[1, 4, seen, 16] past_{slot}" for slot in SLOTS]
    outputs = ["logits", *(f"present_{slot}" for slot in SLOTS)]
    return parse(
        f"""decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
            {" ".join(lines)} logits = MatMul(x{LAYERS}, head) }}""",
        head=random(WIDTH, WORDS),
        cos=np.cos(random(POSITIONS, 8)),
        sin=np.sin(random(POSITIONS, 8)),
        heads=[1, -1, 4, 16],
        joined=[1, -1, WIDTH],
        lowest=np.float32(-1e30),
        zero_=0,
        one_=1,
        one=[1],
        two=[2],
        **weights,
    )


def feeds(ids, cache):
    seen = cache[0].shape[2]
    return {
        "ids": np.array([ids]),
        "positions": np.arange(seen, seen + len(ids))[None],
        "mask": np.ones((1, seen + len(ids)), np.int64),
        **{f"past_{slot}": value for slot, value in zip(SLOTS, cache, strict=True)},
    }


EMPTY = [np.zeros((1, 4, 0, 16), np.float32)] * len(SLOTS)
KEPT = [f"present_{slot}" for slot in SLOTS]


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_replays_and_moves_only_tokens_and_logits(family, fused, monkeypatch):
    monkeypatch.delenv("WGONNX_POISON", raising=False)  # Poison would count as bytes written.
    model = decoder(fused)
    session, reference = Session(model), ort_oracle(model)
    ids, ours, theirs, steps = [3, 1, 4, 1, 5], EMPTY, EMPTY, []
    for _ in range(65):
        with Counting() as made:
            logits, *ours = session.run(feeds(ids, ours), keep=KEPT).values()
        want, *theirs = reference.run(None, feeds(ids, theirs))
        assert_same(logits, want, rtol=1e-3, atol=2e-3)
        ids = [int(want[0, -1].argmax())]
        steps.append(made)
    assert_same([array.numpy() for array in ours], theirs, rtol=1e-3, atol=1e-3)

    _, *later = steps
    assert sum(step["pipelines"] > 0 for step in later) <= 2
    assert sum(step["bind groups"] > 0 for step in later) <= 4
    # With only eight bindings, attention has none left for the tables that rotate its query.
    rotation = not fused and target_of(default_device()).max_bindings == 8
    per_layer = DISPATCHES_PER_LAYER[family] + rotation
    assert max(step["dispatches"] for step in later) <= per_layer * LAYERS + 6
    for step in later[1:]:
        assert (step["readbacks"], step["copies"]) == (1, 2)  # The logits and the fault flag.
        assert step["bytes read"] == 4 * WORDS + RECORD_BYTES
        assert step["bytes written"] < 4096
