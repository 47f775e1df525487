"""`prepare`: the runtime's own trace with no device, written back into the model.

`infer_values(load(source))` gives the type and shape of every value by name, and writes nothing.

symbols, facts, paths         sizes without values: what is known, and trying both answers
values, stand_ins             tensors and containers of which only part is known
inference, loops, sampling    the trace, the fixed point of a Loop, and calls on made-up values
findings                      its result, with names for the sizes that depend on data
editing, folding, declaring   changes to the protobuf
saving, pipeline              files, and all of it in order
"""

from wgonnx.preparation.findings import infer_values
from wgonnx.preparation.pipeline import prepare

__all__ = ["infer_values", "prepare"]
