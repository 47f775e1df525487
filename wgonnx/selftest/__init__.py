"""Checks every kernel, in every variant, on the user's own device and driver.

case       a model of one node, with its feeds and its right answer
families   the cases, which between them reach every template in shaders/
formulas   right answers for operators that onnx.reference lacks
runner     runs a family's cases, forcing each variant in turn
"""
