"""Weights quantised in blocks: MatMulNBits and GatherBlockQuantized."""

import gc

import ml_dtypes
import numpy as np
import pytest

from prepare_support import check_prepared
from support import (
    Counting,
    assert_same,
    check,
    check_node,
    one_node,
    ort_oracle,
    parse,
    random,
    steps_of,
    weight_bytes,
)
from wgonnx import ModelError, Session
from wgonnx.gpu.device import default_device
from wgonnx.tensor import boxes


def codes(*shape):
    return random(*shape, dtype=np.uint8, low=0, high=255)


def quantised(k, n, bits=4, block=32, zeros=None, dtype=np.float32):
    """B, scales and zero points."""
    blocks = -(-k // block)
    points = {
        None: None,
        "packed": codes(n, -(-blocks * bits // 8)),
        "float": random(n, blocks, low=0, high=2**bits, dtype=dtype),
    }
    scales = random(n, blocks, low=-1, high=1, dtype=dtype) / dtype(2**bits)
    return [codes(n, blocks, block * bits // 8), scales, points[zeros]]


def layer(k, n, bits=4, block=32, zeros=None, dtype=np.float32, extras=(), stored=True):
    inputs = [random(2, 1, k, dtype=dtype), *quantised(k, n, bits, block, zeros, dtype), *extras]
    constants = [place for place, x in enumerate(inputs) if place and stored and x is not None]
    model, feeds = one_node(
        "MatMulNBits",
        inputs,
        domain="com.microsoft",
        opset=1,
        constants=constants,
        K=k,
        N=n,
        bits=bits,
        block_size=block,
    )
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "count"
    return model, *(feeds | {"x0": random(2, count, k, dtype=dtype)} for count in (1, 9))


@pytest.mark.usefixtures("family")
@pytest.mark.parametrize(
    ("k", "n", "bits", "block", "zeros"),
    [
        (96, 70, 4, 32, None),
        (75, 33, 4, 16, "packed"),
        (300, 100, 4, 128, "float"),
        (512, 1, 4, 256, "packed"),
        (80, 40, 2, 16, "packed"),
        (130, 12, 2, 64, None),
        (100, 64, 8, 32, "packed"),
        (48, 5, 8, 16, None),
    ],
)
def test_a_token_and_a_prompt(k, n, bits, block, zeros):
    check(*layer(k, n, bits, block, zeros), atol=1e-4)


def test_every_gemv(each_variant):
    model, token, _ = layer(1100, 42, zeros="packed")
    for _ in each_variant("quantised gemv"):
        check(model, token, atol=1e-4)


def test_half_precision_with_a_bias():
    bias = random(40, dtype=np.float16)
    check(*layer(64, 40, dtype=np.float16, extras=[None, bias]), rtol=4e-3, atol=4e-3)


def test_a_group_index():
    groups = np.random.default_rng(0).permutation(96).astype(np.int32) // 32
    check(*layer(96, 16, zeros="float", extras=[groups]), atol=1e-4)


def test_weights_that_are_fed():
    check(*layer(75, 9, zeros="packed", stored=False), atol=1e-4)


@pytest.mark.parametrize(("block", "dtype"), [(16, np.float16), (128, np.float32)])
def test_one_packed_copy_serves_prompt_and_token(block, dtype, monkeypatch):
    monkeypatch.setattr(boxes, "PIECE_BYTES", 300_000)
    model, *feeds = layer(4096, 1024, block=block, zeros="packed", dtype=dtype)
    rtol, atol = (1e-2, 3e-2) if dtype == np.float16 else (1e-4, 1e-4)
    session = check(model, *feeds, rtol=rtol, atol=atol)
    steps = steps_of(session)
    assert len(steps) == 2
    gc.collect()
    with_session = default_device().live_bytes
    del session, steps
    gc.collect()
    activations = 32 * 4 * (4096 + 3 * 1024)
    assert with_session - default_device().live_bytes <= model.ByteSize() + activations


def test_siblings_share_one_dispatch():
    names = [f"{part}{n}" for n in range(2) for part in "bsz"]
    parts = [*quantised(64, 20, zeros="packed"), *quantised(64, 48, zeros="packed")]
    model = parse(
        """g (float[1, 64] x) => (y) {
            p = com.microsoft.MatMulNBits<K = 64, N = 20, block_size = 32>(x, b0, s0, z0)
            q = com.microsoft.MatMulNBits<K = 64, N = 48, block_size = 32>(x, b1, s1, z1)
            y = Concat<axis = 1>(q, p) }""",
        **dict(zip(names, parts, strict=True)),
    )
    session = check(model, {"x": random(1, 64)})
    with Counting() as made:
        session.run({"x": random(1, 64)})
    assert made["dispatches"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [({"bits": 3}, "2, 4 or 8"), ({"block_size": 24}, "power of two"), ({"N": 9}, "B should")],
)
def test_a_wrong_format_is_refused(change, message):
    attributes = {"K": 32, "N": 8, "block_size": 32} | change
    inputs = [random(1, 32), *quantised(32, 8)]
    model, feeds = one_node("MatMulNBits", inputs, domain="com.microsoft", opset=1, **attributes)
    with pytest.raises(ModelError, match=message):
        Session(model).run(feeds)


def nibbles(dtype, *shape):
    return random(*shape, dtype=np.int8, low=-8, high=7).astype(dtype)


@pytest.mark.parametrize(
    ("data", "scales", "zeros", "attributes"),
    [
        (codes(200, 24), random(200, 3), None, {}),
        (codes(200, 24), random(200, 3), codes(200, 2), {}),
        (codes(20, 12), random(20, 3), codes(20, 1), {"bits": 2}),
        (codes(20, 40), random(20, 3, dtype=np.float16), codes(20, 3), {"bits": 8}),
        (nibbles(ml_dtypes.int4, 200, 40), random(200, 3), nibbles(ml_dtypes.int4, 200, 3), {}),
        (nibbles(ml_dtypes.uint4, 20, 40), random(20, 3), None, {"gather_axis": 1}),
        (nibbles(ml_dtypes.int4, 20, 6), random(2, 6), None, {"quantize_axis": 0}),
    ],
)
def test_gather_block_quantized(data, scales, zeros, attributes):
    check_node(
        "GatherBlockQuantized",
        [data, np.array([[3, -1, 0], [19, 7, 3]]), scales, zeros],
        domain="com.microsoft",
        opset=1,
        constants=[0, 2] if zeros is None else [0, 2, 3],
        block_size=16,
        rtol=1e-3,
        **attributes,
    )


@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_a_tied_table_is_stored_once(family, zeros):
    table, scales, points = quantised(256, 1201, zeros="packed")
    model = parse(
        f"""g (int64[1, n] i) => (y) {{
            rows = Reshape(table, flat)
            x = com.microsoft.GatherBlockQuantized<block_size = 32>(rows, i, scales{zeros})
            y = com.microsoft.MatMulNBits<K = 256, N = 1201, block_size = 32>
                (x, table, scales{zeros})
        }}""",
        table=table,
        scales=scales,
        zeros=points,
        flat=[1201, 128],
    )
    feeds = [{"i": random(1, n, dtype=np.int64, low=0, high=1200)} for n in (9, 1)]
    session = check(model, *feeds, atol=1e-4)
    assert weight_bytes(session) < 1.1 * (table.nbytes + scales.nbytes + points.nbytes)


def bitsandbytes(rows, k, n, block_size, transB=1, **options):
    codes = random((n * k + 1) // 2, dtype=np.uint8, high=255)
    inputs = [random(rows, k if transB else n), codes, random(-(-n * k // block_size))]
    sizes = {"K": k, "N": n, "block_size": block_size, "transB": transB}
    return one_node(
        "MatMulBnb4", inputs, constants=[1, 2], domain="com.microsoft", opset=1, **sizes, **options
    )


@pytest.mark.parametrize(
    ("sizes", "quant_type"),
    [((1, 96, 37, 64), 0), ((3, 21, 5, 16), 1)],
)
def test_bitsandbytes(sizes, quant_type):
    model, feeds = bitsandbytes(*sizes, quant_type=quant_type)
    check(model, feeds, atol=1e-4)
    check_prepared(model, feeds)


def test_bitsandbytes_untransposed():
    """ONNX Runtime's CPU provider departs from the definition here, so it gives the weights."""
    model, _ = bitsandbytes(32, 32, 9, 16, quant_type=1)
    (weights,) = ort_oracle(model).run(None, {"x0": np.eye(32, dtype=np.float32)})
    untransposed, feeds = bitsandbytes(2, 32, 9, 16, transB=0, quant_type=1)
    untransposed.graph.ClearField("initializer")
    untransposed.graph.initializer.extend(model.graph.initializer)
    assert_same(Session(untransposed).run(feeds)["y0"], feeds["x0"] @ weights.T)


@pytest.mark.parametrize("rows", [1, 9])
def test_bitsandbytes_stays_packed(family, rows):
    session = check(*bitsandbytes(rows, 128, 96, 64, quant_type=1), atol=1e-4)
    assert weight_bytes(session) < 0.6 * 128 * 96


def test_an_unknown_book_of_codes():
    model, feeds = bitsandbytes(1, 32, 4, 16, quant_type=2)
    with pytest.raises(ModelError, match="quant_type must be"):
        Session(model).run(feeds)
