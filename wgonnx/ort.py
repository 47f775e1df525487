"""ONNX Runtime's interface, so that its scripts run after `import wgonnx as ort`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wgonnx.model import Source, ValueInfo
from wgonnx.session import Session

PROVIDER = "WebGpuExecutionProvider"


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


class InferenceSession:
    """A `Session` behind ONNX Runtime's methods. Options and providers are accepted and unused."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **options: object,
    ) -> None:
        self._session = Session(path_or_bytes)
        self._model = self._session._model

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        names = output_names or [info.name for info in self._session.outputs]
        results = self._session.run(input_feed, names)
        return [results[name] for name in ([names] if isinstance(names, str) else names)]

    def get_inputs(self) -> list[NodeArg]:
        return _arguments(self._session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _arguments(self._session.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self._model.graph
        return _arguments([info for info in graph.inputs if info.name in graph.weights])

    def get_modelmeta(self) -> ModelMetadata:
        model = self._model
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            domain=model.domain,
            description=model.description,
            graph_description=model.graph_description,
            version=model.version,
            custom_metadata_map=dict(model.metadata),
        )

    def get_providers(self) -> list[str]:
        return [PROVIDER]


def _arguments(infos: Sequence[ValueInfo]) -> list[NodeArg]:
    return [NodeArg(info.name, info.type, list(info.shape or ())) for info in infos]
