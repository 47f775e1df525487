"""ONNX Runtime's exceptions. `wgonnx.capi.families` raises them as kinds of ours."""

# ruff: noqa: N818 (the names are ONNX Runtime's)


class Fail(Exception):
    """A failure of no more particular kind."""


class InvalidArgument(Exception):
    """A feed or an argument does not fit the model."""


class NoSuchFile(Exception):
    """The model's file does not exist."""


class InvalidProtobuf(Exception):
    """The data is no ONNX model."""


class InvalidGraph(Exception):
    """The model cannot be run as it is."""


class NotImplemented(Exception):
    """The model needs an operator or a type that is missing."""


class RuntimeException(Exception):
    """A node failed in a run."""


class EPFail(Exception):
    """The device failed."""


class NoModel(Exception):
    """Never raised by wgonnx."""


class EngineError(Exception):
    """Never raised by wgonnx."""


class ModelLoaded(Exception):
    """Never raised by wgonnx."""
