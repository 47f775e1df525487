"""Which attributes ops accept."""

import onnx
import pytest

import wgonnx
from support import one_node, random
from wgonnx.model import Node
from wgonnx.ops import registry

FORWARDING = [
    ("", "ConvInteger", 21),
    ("", "QLinearConv", 21),
    ("ai.onnx.ml", "TreeEnsemble", 5),
    ("ai.onnx.ml", "TreeEnsembleClassifier", 3),
    ("ai.onnx.ml", "TreeEnsembleRegressor", 3),
]
UNLISTED = ["FusedConv", "FusedGemm", "QLinearAveragePool", "QLinearSigmoid"]


@pytest.mark.parametrize(("domain", "name", "opset"), FORWARDING)
def test_an_op_that_hands_attributes_on_accepts_all_of_its_schema(domain, name, opset):
    entry = registry.find(Node(name, domain, opset, "", (), (), {}))
    assert set(onnx.defs.get_schema(name, opset, domain).attributes) <= entry.attributes


@pytest.mark.parametrize(
    ("domain", "name", "opset"), [*FORWARDING, *(("com.microsoft", name, 1) for name in UNLISTED)]
)
def test_it_refuses_an_unknown_attribute_at_load(domain, name, opset):
    model, _ = one_node(name, [random(2)], domain=domain, opset=opset, gain=2)
    with pytest.raises(wgonnx.UnsupportedError, match=f"{name} with the attribute 'gain'"):
        wgonnx.Session(model)
