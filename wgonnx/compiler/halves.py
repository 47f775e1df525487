"""Decides which float16 tensors take two bytes an element on the device, and not a word.

Most do. But two elements share a word, so the writer must own whole quads. And what goes into a
sum, a softmax or a norm keeps float32's range: the squares in a spelt-out norm, or the residual
stream of some transformers, would overflow float16.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from wgonnx.tensor import Tensor, dim
from wgonnx.tensor.core import postorder
from wgonnx.tensor.dtypes import FLOAT16
from wgonnx.wgsl.shader import Dispatch
from wgonnx.wgsl.storage import Storage


def halve(
    dispatches: Sequence[Dispatch],
    storages: Mapping[Tensor, Storage],
    delivered: Collection[Storage],
    wide: Collection[Storage],
) -> None:
    """The `delivered` ones end as float16 anyway. The `wide` ones must stay as they are."""
    written = {
        output.storage
        for dispatch in dispatches
        for output in dispatch.outputs.values()
        if output.storage.tensor.dtype == FLOAT16
    }
    if not written:
        return
    summed: set[Storage] = set()
    for dispatch in dispatches:
        for name, output in dispatch.outputs.items():
            verbs = {verb for verb, of in dispatch.rendered.accessors if of == name}
            if verbs != {"store4"} or not dim.multiple_of(output.result.shape[-1], 4):
                written.discard(output.storage)
        loads = [dispatch.inputs[name] for name in dispatch.kernel.summed]
        loads += [source for x in postorder(loads, skip=storages) for source in x.sources]
        summed.update(storages[x] for x in loads if x in storages)
    for storage in written - set(wide) - (summed - set(delivered)):
        storage.halve()
