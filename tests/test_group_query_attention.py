"""GroupQueryAttention, and the caches that it keeps: growing, fixed, windowed and quantised."""

import ml_dtypes
import numpy as np
import pytest

from prepare_support import check_prepared, shapes_of
from support import Counting, assert_same, check, kernels_of, one_node, ort_oracle, parse, random
from wgonnx import Array, InputError, ModelError, Session
from wgonnx.compiler import appends

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
HEADS, GROUPS, SIZE = 4, 2, 16


def ints(*values):
    return np.array(values, np.int32)


def angles(half):
    return [function(random(32, half)) for function in (np.cos, np.sin)]


def grouped(
    count,
    past,
    lengths,
    *,
    packed=False,
    extras=(),
    total=None,
    keys=None,
    cache=None,
    outputs=3,
    **attributes,
):
    batch = len(lengths)
    qkv = [random(batch, count, heads * SIZE) for heads in (HEADS, GROUPS, GROUPS)]
    if packed:
        qkv = [np.concatenate(qkv, -1), None, None]
    if keys is not None:
        qkv[1:] = (x[:, :keys] for x in qkv[1:])
    if cache is None:
        cache = [None if past is None else random(batch, GROUPS, past, SIZE) for _ in "kv"]
    sizes = [ints(*lengths) - 1, np.array(total or max(lengths), np.int32)]
    return one_node(
        "GroupQueryAttention",
        [*qkv, *cache, *sizes, *extras],
        outputs=outputs,
        num_heads=HEADS,
        kv_num_heads=GROUPS,
        **MICROSOFT,
        **attributes,
    )


ROTARY = {"do_rotary": 1, "extras": angles(8)}


@pytest.mark.parametrize(
    ("count", "past", "lengths", "options"),
    [
        (5, None, [5, 5], {}),
        (5, 0, [5], ROTARY | {"packed": True, "softcap": 2.0}),
        (1, 6, [7, 7], ROTARY | {"rotary_interleaved": 1, "scale": 0.1}),
        (3, 4, [7], ROTARY | {"local_window_size": 3}),
        (1, 6, [7, 4], ROTARY),
        (1, 6, [4], {"total": 7}),
        (1, 9, [5, 3], {"local_window_size": 2}),
        (4, 9, [4], {}),
        (3, 4, [7], {"local_window_size": 2**63 - 1}),
        (1, 6, [7], {"do_rotary": 1, "extras": [*angles(8), np.array([[20]])]}),
        (3, 4, [7], {"extras": [None] * 3 + [random(1, HEADS, 3, 7)]}),
        (3, 4, [7], {"extras": [None] * 4 + [random(HEADS)]}),
        (3, 0, [3], {"smooth_softmax": 1}),
        (3, 0, [3], {"causal": 0}),
        (3, 0, [3, 3], {"do_rotary": 1, "extras": [*angles(8), np.array([[4, 9, 1], [7, 7, 0]])]}),
        (2, 4, [4], ROTARY | {"keys": 0}),
        (1, 6, [4, 6], {"keys": 0, "local_window_size": 3}),
        (2, 3, [5], {"outputs": 4, "qk_output": 1, "softcap": 2.0, "local_window_size": 3}),
        (1, 6, [5, 3], {"outputs": 4, "qk_output": 2, "extras": [None] * 4 + [random(HEADS)]}),
        (1, 2, [3], {"k_quant_type": "NONE", "kv_cache_bit_width": 0, "sliding_window_cache": 0}),
    ],
)
def test_group_query_attention(count, past, lengths, options):
    check(*grouped(count, past, lengths, **options))


def test_a_padded_prompt_is_right_where_it_is_not_padding():
    model, feeds = grouped(5, 0, [5, 3], **ROTARY)
    got, want = Session(model).run(feeds)["y0"], ort_oracle(model).run(None, feeds)[0]
    assert_same(got[0], want[0])
    assert_same(got[1, :3], want[1, :3])


def test_padding_beyond_the_window_stays_finite():
    """A NaN there would be a value of the next layer, and spoil the whole sequence."""
    model, feeds = grouped(7, 0, [7, 2], local_window_size=2)
    got, want = Session(model).run(feeds)["y0"], ort_oracle(model).run(None, feeds)[0]
    assert np.isfinite(got).all()
    assert_same(got[1, :2], want[1, :2])


def test_lengths_that_overrun_the_cache_are_refused():
    model, feeds = grouped(1, 6, [7, 9], total=7)
    with pytest.raises(InputError, match="seqlens_k"):
        Session(model).run(feeds)


WINDOW = {"sliding_window_cache": 1, "local_window_size": 3}


def resident(length, capacity):
    """How many rows of a windowed cache count."""
    while length > capacity:
        length -= capacity - WINDOW["local_window_size"] + 1
    return length


@pytest.mark.parametrize(
    ("count", "past", "lengths", "queries", "options"),
    [
        (7, 5, [7], None, WINDOW),
        (
            4,
            5,
            [11],
            None,
            WINDOW | {"extras": [*angles(8), None, random(1, 1, 4, 11)], "do_rotary": 1},
        ),
        (1, 5, [9, 2], None, WINDOW | {"extras": [None] * 3 + [random(2, HEADS, 1, 9)]}),
        (3, 4, [9, 2, 6], [3, 1, 0], WINDOW),
        (3, 8, [7, 2], [2, 1], {"total": 8, "do_rotary": 1, "extras": angles(8)}),
    ],
)
def test_the_rows_that_are_defined(count, past, lengths, queries, options):
    if queries:
        extras = options.get("extras", [])
        options = options | {"extras": [*extras, *[None] * (9 - len(extras)), ints(*queries)]}
    model, feeds = grouped(count, past, lengths, **options)
    got, want = list(Session(model).run(feeds).values()), ort_oracle(model).run(None, feeds)
    for row, length in enumerate(lengths):
        valid, kept = queries[row] if queries else count, resident(length, past)
        assert_same(got[0][row, :valid], want[0][row, :valid])
        assert_same(*([x[row, :, :kept] for x in results[1:]] for results in (got, want)))


@pytest.mark.parametrize(
    ("count", "past", "lengths", "bits", "mode"),
    [
        (4, 0, [4], 8, "PER_TENSOR"),
        (1, 5, [6, 3], 8, "PER_CHANNEL"),
        (2, 3, [5], 4, "PER_CHANNEL"),
    ],
)
def test_a_quantised_cache(count, past, lengths, bits, mode):
    shape, dtype = (
        (len(lengths), GROUPS, past, SIZE * bits // 8),
        np.int8 if bits == 8 else np.uint8,
    )
    sizes = [1] if mode == "PER_TENSOR" else [1, GROUPS, 1, SIZE]
    model, feeds = grouped(
        count,
        past,
        lengths,
        cache=[random(*shape, dtype=dtype, low=-99, high=127) for _ in "kv"],
        extras=[None] * 5 + [random(*sizes, low=2, high=5) / 2**bits for _ in "kv"],
        k_quant_type=mode,
        v_quant_type=mode,
        kv_cache_bit_width=bits,
    )
    check(model, feeds, atol=1e-4)


def test_norms_and_a_float8_cache():
    """ONNX Runtime's CPU provider has neither, so it gets what they come to."""
    float8, gain, scale = ml_dtypes.float8_e4m3fn, random(SIZE), np.float32([0.5])
    cache = [random(1, GROUPS, 3, SIZE, dtype=float8) for _ in "kv"]
    options = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "k_norm_epsilon": 0.5}
    model, feeds = grouped(
        2, 3, [5], cache=cache, extras=[*[None] * 5, scale, scale, gain, gain], **options
    )
    y, keys, _ = Session(model).run(feeds).values()

    def normalised(x, epsilon):
        heads = x.reshape(1, 2, -1, SIZE)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain).reshape(
            x.shape
        )

    plain, floats = grouped(2, 3, [5], cache=[x.astype(np.float32) * scale for x in cache])
    floats["x0"] = normalised(feeds["x0"], 1e-6)
    for name, x in (("x1", normalised(feeds["x1"], 0.5)), ("x2", feeds["x2"])):
        floats[name] = (x / scale).astype(float8).astype(np.float32) * scale
    want = ort_oracle(plain).run(None, floats)
    assert_same([y, keys], [want[0], (want[1] / scale).astype(float8)])


@pytest.mark.parametrize(
    ("past", "options", "fault"),
    [
        (4, {"sliding_window_cache": 1}, "needs a local_window_size"),
        (2, WINDOW, "room for the window of 3"),
        (2, {"k_quant_type": "PER_ROW"}, "k_quant_type must be one of"),
        (2, {"v_quant_type": "PER_TENSOR"}, "there is no v_scale"),
        (
            2,
            {"k_quant_type": "PER_TENSOR", "extras": [None] * 5 + [random(1)]},
            "cannot be float32",
        ),
        (2, {"keys": 1}, "a key for each query, or none"),
        (2, {"qk_output": 3}, "qk_output must be"),
        (2, {"cache": [random(1, 3, 2, SIZE)] * 2}, "past_key must have the shape"),
    ],
)
def test_bad_nodes(past, options, fault):
    model, feeds = grouped(2, past, [4], **options)
    with pytest.raises((ModelError, InputError), match=fault):
        Session(model).run(feeds)


def layer(options="", element="float"):
    """With its lengths worked out from a mask, as ONNX Runtime's builder does it."""
    cache = f"{element}[b, 2, past, size]"
    return parse(
        f"""layer ({element}[b, n, 64] qkv, int64[b, total] mask, {cache} k, {cache} v)
            => (y, k1, v1) {{
            count = ReduceSum(mask, one)  last = Sub(count, one)  seqlens = Cast<to = 6>(last)
            shape = Shape(mask)  total = Gather(shape, second)  total32 = Cast<to = 6>(total)
            y, k1, v1 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2 {options}>
                (qkv, "", "", k, v, seqlens, total32) }}""",
        one=[1],
        second=1,
    )


WINDOWED = ", sliding_window_cache = 1, local_window_size = 3"


@pytest.mark.parametrize(
    ("options", "capacity", "batch", "element"),
    [(WINDOWED, 3, 2, "float"), (WINDOWED, 5, 1, "float16"), ("", 24, 1, "float")],
)
def test_a_fixed_cache_is_written_in_place_and_no_array_changes(
    options, capacity, batch, element, monkeypatch
):
    monkeypatch.setattr(appends, "MAX_SPARE_POSITIONS", 8)
    dtype = np.float32 if element == "float" else np.float16
    model, tolerance = layer(options, element), 1e-4 if element == "float" else 1e-2
    session, reference = Session(model), ort_oracle(model)
    ours = theirs = [np.zeros((batch, 2, capacity, 8), dtype)] * 2
    history, copying = [], 0
    for total in range(2, 25):
        qkv = random(batch, 1 if history else 2, 64, dtype=dtype)
        feeds = {"qkv": qkv, "mask": np.ones((batch, total), np.int64)}
        if total == 13:  # A second continuation takes the room that this one would have had.
            session.run(feeds | {"qkv": -qkv, "k": ours[0], "v": ours[1]}, keep=True)
        with Counting() as made:
            y, *ours = session.run(feeds | {"k": ours[0], "v": ours[1]}, keep=True).values()
        want, *theirs = reference.run(None, feeds | {"k": theirs[0], "v": theirs[1]})
        assert made["readbacks"] == 0
        assert_same(y.numpy(), want, tolerance, tolerance)
        copying += made["copies"] > 0
        history.append((ours, theirs, resident(total, capacity)))
    assert copying <= 7
    assert len(session._program.executables) == 2  # The prompt's, and the tokens'.
    assert "softmax" not in kernels_of(session)
    for arrays, wanted, kept in history:
        for array, want in zip(arrays, wanted, strict=True):
            assert_same(array.numpy()[:, :, :kept], want[:, :, :kept])
            assert not array.numpy()[:, :, kept:].any()


@pytest.mark.parametrize("place", [np.asarray, Array])
def test_a_lone_sequence_may_be_padded_in_any_step(place):
    model = layer()
    session, reference = Session(model), ort_oracle(model)
    ours = theirs = [random(1, 2, 3, 8)] * 2
    for mask in ([1, 1, 1, 1], [1, 1, 1, 1, 1], [1, 1, 0, 0, 1, 1], [1, 1, 0, 0, 1, 1, 1]):
        qkv, mask = random(1, 1, 64), np.array([mask])
        feeds = {"qkv": qkv, "mask": place(mask), "k": ours[0], "v": ours[1]}
        y, *ours = session.run(feeds, keep=["k1", "v1"]).values()
        want, *theirs = reference.run(
            None, {"qkv": qkv, "mask": mask, "k": theirs[0], "v": theirs[1]}
        )
        assert_same([y, *(x.numpy() for x in ours)], [want, *theirs])


@pytest.mark.parametrize(("options", "length"), [("", "max(past, total)"), (WINDOWED, "past")])
def test_prepare_keeps_the_sizes_open(options, length):
    cache = random(1, 2, 4, 8)
    feeds = {"qkv": random(1, 1, 64), "mask": np.ones((1, 4), np.int64), "k": cache, "v": cache}
    shapes = shapes_of(check_prepared(layer(options), feeds))
    assert (shapes["y"], shapes["k1"]) == (["b", "n", 32], ["b", 2, length, 8])
