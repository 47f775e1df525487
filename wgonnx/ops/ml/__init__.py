"""The operators of ai.onnx.ml, which exports of scikit-learn and of boosted trees are made of."""

DOMAIN = "ai.onnx.ml"
