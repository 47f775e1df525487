"""A model of one node, with its feeds and its right answer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from wgonnx.text import shape_text

Array = NDArray[Any]
OPSET = 23
_OTHER_DOMAINS = {"ai.onnx.ml": 3, "com.microsoft": 1}


@dataclass(frozen=True)
class Case:
    op: str
    """With its domain, unless that is the default one."""
    inputs: Sequence[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    stored: Collection[int] = ()
    """The positions of the inputs that are weights. The others are fed."""
    outputs: int = 1
    opset: int = OPSET
    formula: Callable[..., Sequence[Array]] | None = None
    """Gives the outputs for the inputs. Without it, onnx.reference does."""
    tolerance: float = 1e-4
    symbolic: bool = False
    """Whether the model leaves its sizes open, so that shaders get them as uniforms."""
    kept: bool = False
    """Whether feeds and results stay on the device, as a key/value cache does."""
    spared: Collection[str] = ("gemm", "integer gemm")
    """Kernels that run in their default variant only. GEMM has many, which are slow to compile."""
    forced: dict[str, str] = field(default_factory=dict)
    """A method for some kernels, so that every variant of the kernels within it gets a turn."""
    normalised: bool = False
    """Whether the first input passes through a layer norm, which the op's kernel may take in."""

    def __str__(self) -> str:
        given = (f"{x.dtype} {shape_text(x.shape)}" for x in self.inputs if x is not None)
        return f"{self.op}({', '.join(given)})"

    @cached_property
    def feeds(self) -> dict[str, Array]:
        places = enumerate(self.inputs)
        return {f"x{n}": x for n, x in places if x is not None and n not in self.stored}

    @cached_property
    def model(self) -> onnx.ModelProto:
        domain, _, op = self.op.rpartition(".")
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.inputs)]
        results = [f"y{n}" for n in range(self.outputs)]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), None if self.symbolic else x.shape
            )
            for name, x in self.feeds.items()
        ]
        weights = [
            numpy_helper.from_array(np.asarray(self.inputs[n]), names[n]) for n in self.stored
        ]
        nodes = [helper.make_node(op, names, results, domain=domain, **self.attributes)]
        if self.normalised:
            x = self.feeds["x0"]
            weights.append(
                numpy_helper.from_array(np.linspace(1, 2, x.shape[-1], dtype=x.dtype), "gain")
            )
            nodes.insert(0, helper.make_node("LayerNormalization", ["x0", "gain"], ["normalised"]))
            nodes[1].input[0] = "normalised"
        graph = helper.make_graph(
            nodes,
            op,
            inputs,
            [onnx.ValueInfoProto(name=name) for name in results],
            weights,
        )
        opsets = {"": self.opset, **({domain: _OTHER_DOMAINS[domain]} if domain else {})}
        imports = [helper.make_opsetid(*item) for item in opsets.items()]
        return helper.make_model(graph, opset_imports=imports)

    @cached_property
    def answer(self) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        with np.errstate(all="ignore"):
            if self.formula is not None:
                return list(self.formula(*self.inputs))
            results = ReferenceEvaluator(self.model).run(None, self.feeds)
        return [np.asarray(result) for result in results]
