"""What a session says of its model, in ONNX Runtime's terms."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from wgonnx.errors import ModelError, UnsupportedError
from wgonnx.model import Model, ValueInfo
from wgonnx.ops.registry import Operators


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: Model) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        domain=model.domain,
        description=model.description,
        graph_description=model.graph_description,
        version=model.version,
        custom_metadata_map=dict(model.metadata),
    )


def arguments_of(infos: Iterable[ValueInfo]) -> list[NodeArg]:
    return [
        NodeArg(info.name, info.type, [] if "seq(" in info.type else list(info.shape or ()))
        for info in infos
    ]


def outputs_of(model: Model, operators: Operators) -> list[ValueInfo]:
    """As declared, with the gaps filled by inference."""
    declared = list(model.graph.outputs)
    names = {size for info in model.graph.inputs for size in info.shape or ()} - {None}

    def is_known(size: int | str | None) -> bool:
        """'past + 1' is, if an input has the size 'past'."""
        words = [size, *re.findall(r"\w+", size)] if isinstance(size, str) else []
        return isinstance(size, int) or not names.isdisjoint(words)

    if all(x.type and x.shape is not None and all(map(is_known, x.shape)) for x in declared):
        return declared
    from wgonnx.preparation import infer_values  # Most scripts never wait for this import.

    try:
        inferred = infer_values(model, operators)
    except (ModelError, UnsupportedError):  # A run reports it, or falls back.
        return declared
    return [_completed(info, inferred.get(info.name, info), names) for info in declared]


def _completed(declared: ValueInfo, inferred: ValueInfo, names: Container[object]) -> ValueInfo:
    """Adds inferred sizes to a declaration, if they are numbers or the inputs' own `names`."""
    shape = declared.shape
    if inferred.shape is not None and inferred.type.startswith("tensor("):
        found = [
            size if isinstance(size, int) or size in names else None for size in inferred.shape
        ]
        if shape is None:
            shape = tuple(found)
        elif len(shape) == len(found):
            pairs = zip(shape, found, strict=True)
            shape = tuple(new if old is None or isinstance(new, int) else old for old, new in pairs)
    return replace(declared, type=declared.type or inferred.type, shape=shape)
