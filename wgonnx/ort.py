"""ONNX Runtime's interface, so that its scripts run after `import wgonnx as ort`."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from wgonnx.model import Model, Source, ValueInfo
from wgonnx.ops.own import OwnOps
from wgonnx.ort_settings import PROVIDER, SessionOptions
from wgonnx.ort_values import IOBinding, OrtValue
from wgonnx.session import Session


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
        sess_options: SessionOptions | None = None,
        providers: object = None,
        provider_options: object = None,
        *,
        ops: OwnOps = (),
        **options: object,
    ) -> None:
        self._session = Session(path_or_bytes, ops=ops)
        self._options = sess_options or SessionOptions()

    @property
    def _model(self) -> Model:
        self._session._require_open()
        return self._session._model

    def close(self) -> None:
        """Free its memory now. ONNX Runtime has no such method."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        return self._run(output_names, input_feed, keep=False)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, keep=True)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        iobinding._run(self._run)

    def _run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], keep: bool | list[str]
    ) -> list[Any]:
        if isinstance(feeds, Mapping):
            feeds = {name: x._data if isinstance(x, OrtValue) else x for name, x in feeds.items()}
        names = names or [info.name for info in self._session.outputs]
        results = self._session.run(feeds, names, keep=keep)
        return [results[name] for name in ([names] if isinstance(names, str) else names)]

    def get_inputs(self) -> list[NodeArg]:
        return _arguments(self._session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _arguments(self._outputs)

    @cached_property
    def _outputs(self) -> list[ValueInfo]:
        """As declared, with the gaps filled by inference."""
        declared = self._session.outputs
        if all(
            info.type and info.shape is not None and None not in info.shape for info in declared
        ):
            return declared
        from wgonnx.preparation import infer_values  # Most scripts never wait for this import.

        inferred = infer_values(self._model, self._session._program.operators)
        names = {size for info in self._session.inputs for size in info.shape or ()}
        return [_completed(info, inferred.get(info.name, info), names) for info in declared]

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

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """There is only one provider."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback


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
            shape = tuple(new if old is None else old for old, new in pairs)
    return replace(declared, type=declared.type or inferred.type, shape=shape)


def _arguments(infos: Sequence[ValueInfo]) -> list[NodeArg]:
    return [
        NodeArg(info.name, info.type, [] if "seq(" in info.type else list(info.shape or ()))
        for info in infos
    ]
