"""Fourier transforms against NumPy's in float64, and the other signal ops against ONNX Runtime."""

import numpy as np
import pytest

import wgonnx
from support import Counting, check, check_node, one_node, parse, random
from wgonnx.errors import InputError, ModelError


def transform(*inputs, op="DFT", **options):
    model, feeds = one_node(op, inputs, **options)
    (y,) = wgonnx.Session(model).run(feeds).values()
    return y


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def assert_close(got, want):
    assert got.shape[:-1] == want.shape
    np.testing.assert_allclose(as_complex(got), want, rtol=0, atol=1e-6 * abs(want).max())


@pytest.mark.parametrize("length", [1, 2, 7, 12, 17, 400, 1001, 4099, 1 << 17])
def test_any_length(length):
    x = random(2, length, 2)
    assert_close(transform(x), np.fft.fft(as_complex(x)))


@pytest.mark.parametrize("length", [6, 9, 19])
def test_forms(length):
    real, pairs, n, axis = random(9, 3, 1), random(9, 3, 2), np.array(length), np.array(0)
    numbers = as_complex(pairs)
    assert_close(transform(pairs, n, axis, inverse=1), np.fft.ifft(numbers, length, 0))
    assert_close(
        transform(real, n, axis, onesided=1), np.fft.rfft(as_complex(real).real, length, 0)
    )
    assert_close(transform(pairs, n, axis, inverse=1, onesided=1), np.fft.irfft(numbers, length, 0))


def test_the_first_dft_defaults_to_axis_one():
    x = random(2, 4, 3, 2)
    assert_close(transform(x, opset=17), np.fft.fft(as_complex(x), axis=1))


def test_thirty_seconds_of_audio():
    audio, window = random(1, 480_000, 1), np.hanning(400).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(audio).real, 400, 1)[:, ::160]
    assert_close(transform(audio, np.array(160), window, op="STFT"), np.fft.rfft(frames * window))


def test_a_new_duration_needs_no_new_pipeline():
    model = parse(
        """g (float[n, samples, 1] x) => (y) {
            window = HannWindow(size)
            y = STFT(x, step, window)
        }""",
        size=np.array(16),
        step=np.array(5),
    )
    session = check(model, {"x": random(2, 90, 1)}, {"x": random(3, 57, 1)})
    with Counting() as made:
        session.run({"x": random(2, 71, 1)})
    assert made["pipelines"] == 0


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op):
    check_node(op, [np.array(33)], periodic=0)


def test_mel_weights():
    counts, band = map(np.array, [80, 400, 16000]), map(np.float32, [20, 7600])
    check_node("MelWeightMatrix", [*counts, *band])


@pytest.mark.parametrize(
    ("error", "op", "inputs", "fault"),
    [
        (ModelError, "DFT", [random(2, 4, 3)], "1 for real numbers or 2 for complex"),
        (
            InputError,
            "STFT",
            [random(1, 8, 1), np.array(2), random(9)],
            "frame of 9 does not fit 8",
        ),
        (ModelError, "STFT", [random(1, 8, 2), np.array(2), random(4)], "no one-sided transform"),
    ],
)
def test_refusals(error, op, inputs, fault):
    with pytest.raises(error, match=fault):
        transform(*inputs, op=op)


EXPORTED_ATAN2 = """
    re = Gather <axis = -1> (s, first)  im = Gather <axis = -1> (s, second)
    q = Div(im, re)  a = Atan(q)  zero = Sub(pi, pi)
    above = Greater(im, zero)  up = Add(a, pi)  down = Sub(a, pi)  turned = Where(above, up, down)
    left = Less(re, zero)  y = Where(left, turned, a)
"""


@pytest.mark.parametrize(
    ("call", "length"),
    [
        ("STFT(x, length, , length)", 20),
        ("STFT <onesided = 0> (x, length, , length)", 17),
        ("STFT(x, length, , length)", 400),
        ("DFT <onesided = 1> (x)", 34),
    ],
)
def test_negative_real_bins_have_the_phase_pi(call, length):
    graph = f"g (float[30, {length}, 1] x) => (y) {{ s = {call} {EXPORTED_ATAN2} }}"
    model = parse(graph, length=length, first=0, second=1, pi=np.float32(np.pi))
    x = random(30, length, 1)
    got = wgonnx.Session(model).run({"x": x})["y"].reshape(30, -1)
    want = np.angle(np.fft.rfft(as_complex(x).real))
    assert (want[:, 0] == np.pi).any()
    np.testing.assert_allclose(got[:, : want.shape[1]], want, atol=1e-3)
