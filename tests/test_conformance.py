"""ONNX's own backend tests, through `wgonnx.backend` and ONNX's own runner.

Every case passes, or is listed here with its reason. A listed case that passes is a failure too.
"""

import re
import unittest
import warnings

import numpy as np
import pytest
from onnx.backend.test import BackendTest

import wgonnx
from conformance import load_cases, restamp
from support import Counting, assert_same, ort_oracle

TRAINING = wgonnx.UnsupportedError, "it is for training"
IMAGES = wgonnx.UnsupportedError, "decode the image beforehand"
INCOMPATIBLE = unittest.SkipTest, "Not compatible"
"""How the runner reports a refusal in its model tests, where it asks first."""


def tosses(inputs, got, want):
    """The expected values are those of NumPy's generator, which the standard does not ask for."""
    assert set(got[0].tolist()) <= {0, 1}


def dropout(inputs, got, want):
    """NumPy's generator again."""
    x, ratio, _ = inputs
    kept = got[0] != 0
    np.testing.assert_allclose(got[0], kept * x / (1 - ratio), 1e-6)
    assert abs(kept.mean() - (1 - ratio)) < 0.3
    assert all((mask == kept).all() for mask in got[1:])


def within(error):
    return lambda inputs, got, want: np.testing.assert_allclose(got[0], want[0], 1e-3, error)


def as_onnx_runtime(inputs, got, want):
    """The standard's text leaves it open, and the runtimes that models are checked on disagree."""
    (case,) = (case for case in load_cases() if case.name == f"test_{DISPUTED}")
    feeds = {case.model.graph.input[0].name: inputs[0]}
    assert_same(list(got), ort_oracle(restamp(case.model, 10, 22)).run(None, feeds))


DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
REFUSED = {
    **dict.fromkeys(["adagrad", "adagrad_multiple", "adam", "adam_multiple"], TRAINING),
    **dict.fromkeys(["momentum", "momentum_multiple", "nesterov_momentum"], TRAINING),
    **dict.fromkeys(["gradient_of_add", "gradient_of_add_and_mul"], INCOMPATIBLE),
    **{
        f"image_decoder_decode_{form}": IMAGES
        for form in (
            *("bmp_rgb", "jpeg2k_rgb", "jpeg_bgr", "jpeg_grayscale", "jpeg_rgb"),
            *("png_rgb", "pnm_rgb", "tiff_rgb", "webp_rgb"),
        )
    },
}
DEPARTING = {
    **{
        f"bernoulli{form}{body}": tosses
        for form in ("", "_double", "_seed")
        for body in ("", "_expanded")
    },
    **{f"training_dropout{form}": dropout for form in ("", "_mask", "_default", "_default_mask")},
    # They expect the rounding error of NumPy's float32 FFT, 2e-7, where the answer is 0.
    **dict.fromkeys(["dft_inverse", "dft_inverse_opset19"], within(1e-6)),
    # It counts what ceil_mode adds past the pads as padding. ONNX Runtime and PyTorch do not.
    DISPUTED: as_onnx_runtime,
}

"""Each with a check of the answer that wgonnx gives in the place of the expected one."""

NO_ARITHMETIC_ON_FEEDS = re.compile(
    r"(shape|size|constant|eyelike|melweightmatrix|if|optional_has_element|dropout_default_mask"
    r"|sequence_map_extract_shapes|sequence_model|equal_string|regex_full_match|string_split)"
)
"""Their results follow from shapes, constants or strings alone."""


class Runner(BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, rtol, atol, model_dir=None):
        """ONNX's own takes each tensor of a sequence for a list, and so fails on a scalar."""
        assert len(outputs) == len(ref_outputs)
        for want, got in zip(ref_outputs, outputs, strict=True):
            if isinstance(want, list):
                assert isinstance(got, list)
                cls.assert_similar_outputs(want, got, rtol, atol, model_dir)
            else:
                super().assert_similar_outputs([want], [got], rtol, atol, model_dir)


def runner_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow and divide by zero on purpose.
        suite = Runner(wgonnx.backend, __name__).tests
    names = [name for name in vars(suite) if name.endswith("_cpu")]
    return {name.removeprefix("test_").removesuffix("_cpu"): suite(name) for name in names}


CASES = runner_cases()


@pytest.fixture
def runs(monkeypatch, tmp_path_factory):
    """The inputs and the outputs of every run."""
    # The runner writes the data of its large models to the home folder, unless told otherwise.
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path_factory.getbasetemp() / "onnx-models"))
    seen, run = [], wgonnx.backend.Prepared.run

    def recorded(self, inputs):
        seen.append((inputs, run(self, inputs)))
        return seen[-1][1]

    monkeypatch.setattr(wgonnx.backend.Prepared, "run", recorded)
    return seen


def tensors(values):
    for value in values:
        if isinstance(value, list):
            yield from tensors(value)
        elif value is not None:
            yield np.asarray(value)


def has_new_numbers(inputs, outputs):
    fed = {(x.shape, x.tobytes()) for x in tensors(inputs)}
    made = (y for y in tensors(outputs) if y.size and y.dtype != object)
    return any((y.shape, y.tobytes()) not in fed for y in made)


@pytest.mark.filterwarnings("ignore:.* with the accuracy of float32")
@pytest.mark.parametrize("name", sorted(CASES.keys() - REFUSED.keys() - DEPARTING.keys()))
def test_case_passes_and_shaders_do_the_work(name, runs):
    with Counting() as made:
        try:
            CASES[name].debug()
        except unittest.SkipTest as skip:
            pytest.fail(str(skip))
    assert runs
    if any(has_new_numbers(*run) for run in runs) and not NO_ARITHMETIC_ON_FEEDS.match(name):
        assert made["dispatches"] > 0


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_refused_case_gives_its_reason(name):
    error, message = REFUSED[name]
    with pytest.raises(error, match=message):
        CASES[name].debug()


@pytest.mark.filterwarnings("ignore:.* with the accuracy of float32")
@pytest.mark.parametrize("name", sorted(DEPARTING))
def test_departing_case_departs_as_listed(name, runs, monkeypatch):
    expected = []
    with monkeypatch.context() as patch:
        patch.setattr(
            Runner,
            "assert_similar_outputs",
            lambda _, ref_outputs, *a, **k: expected.extend(ref_outputs),
        )
        CASES[name].debug()
    ((inputs, got),) = runs
    assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in expected]
    DEPARTING[name](inputs, got, expected)
    if DEPARTING[name] is not tosses:  # Ten tosses of a coin may match by luck.
        with pytest.raises(AssertionError):
            CASES[name].debug()
