"""Holds an op outside the standard to its answers, to `prepare` and to symbolic sizes."""

from types import SimpleNamespace

import numpy as np
import pytest

import wgonnx
from prepare_support import assert_fit
from support import Counting, assert_same, one_node, ort_oracle

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def formula(function):
    """An oracle for an op that ONNX Runtime's CPU provider lacks: a function of all the feeds."""
    return lambda _: SimpleNamespace(run=lambda _, feeds: function(*feeds.values()))


def check_op(op, inputs, *, varies=None, oracle=ort_oracle, rtol=1e-4, atol=1e-5, **options):
    """`varies` maps inputs to an axis, whose one size is left open and then made smaller."""
    model, feeds = one_node(op, inputs, **MICROSOFT | options)
    smaller = dict(feeds)
    for info in model.graph.input:
        if (axis := (varies or {}).get(int(info.name[1:]))) is not None:
            info.type.tensor_type.shape.dim[axis].dim_param = "n"
            smaller[info.name] = np.delete(feeds[info.name], 0, axis)
    session, reference = wgonnx.Session(model), oracle(model)
    prepared = wgonnx.prepare(model, strict=True)
    for given in (feeds, smaller) if varies else (feeds,):
        with Counting() as made:
            results = session.run(given)
        assert_same(list(results.values()), reference.run(None, given), rtol, atol)
        assert_fit(prepared, given | results)
    assert not varies or made["pipelines"] == 0


def check_refused(op, inputs, fault, error=wgonnx.ModelError, **options):
    model, feeds = one_node(op, inputs, **MICROSOFT | options)
    with pytest.raises(error, match=fault):
        wgonnx.Session(model).run(feeds)
