"""`prepare`: the runtime's own trace with no device, written back into the model.

`infer_values(load(source))` gives the type and shape of every value by name, and writes nothing.

symbols, facts, paths      sizes without values: what is known, and trying both answers
values, stand_ins          tensors and containers of which only part is known
inference, loops           the trace, and the fixed point of a Loop
findings                   the result, with names for sizes that depend on data
"""

from wgonnx.preparation.findings import infer_values

__all__ = ["infer_values"]
