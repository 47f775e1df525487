"""Steps such as a matrix product, which pick their launches once the device is known.

Until then a primitive stays whole, so that patterns can match it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from wgonnx.tensor import dim
from wgonnx.tensor.core import Tensor
from wgonnx.tensor.dim import Dim, Shape
from wgonnx.tensor.dtypes import DType
from wgonnx.tensor.launches import is_symbolic

Chooser: TypeAlias = Callable[[str, tuple[int, ...], Sequence[Any]], Any]
"""From the name of a kernel, its sizes and its variants, to one of those."""
Advisor: TypeAlias = Callable[[str, tuple[int, ...]], str | None]
"""From a kernel and its sizes to the repr of the variant that tuning has chosen there, or to ''
for the default. None if nothing is known."""


@dataclass(frozen=True)
class Target:
    """What kernels may know of the device."""

    family: str = "gpu"
    """'gpu', or 'cpu' for a software adapter."""
    caps_loops: bool = True
    """Whether it may be old lavapipe, whose loops give up after 65,535 passes in all."""
    adapter: str = ""
    """Its name and back end, as in 'Apple M2 (Metal, integrated GPU)'."""
    features: frozenset[str] = frozenset()
    precision: str = "float32"
    """With 'float16', matrix products may round their weights and their partial sums."""
    fast_float64: bool = False
    """Whether arithmetic on float64 may be done in float32."""
    max_bindings: int = 8
    max_binding_bytes: int = 128 << 20
    chooser: Chooser | None = field(default=None, compare=False)
    advisor: Advisor | None = field(default=None, compare=False)
    asked: dict[tuple[str, Shape], None] | None = field(default=None, compare=False)
    """Receives each kernel that has a choice, with its sizes."""

    @property
    def computes_in_halves(self) -> bool:
        return self.precision == "float16" and "shader-f16" in self.features

    def choose(self, kernel: str, sizes: Sequence[Dim], variants: Sequence[Any]) -> Any:
        """One of several variants that all give the right result. The first is the default."""
        if self.asked is not None and len(variants) > 1:
            self.asked[kernel, tuple(sizes)] = None
        if self.chooser is None:
            return variants[0]
        return self.chooser(kernel, tuple(map(dim.hint, sizes)), variants)


@dataclass(frozen=True)
class Primitive:
    """Decorates `lower(target, *tensors, **options)`, which returns the result as launches."""

    lower: Callable[..., Tensor]

    def __call__(
        self, shape: Iterable[Dim], dtype: DType, *tensors: Tensor, **options: Hashable
    ) -> Tensor:
        return Call(self, shape, dtype, tensors, options)


class Call(Tensor):
    """The result of a primitive that is not lowered yet."""

    def __init__(
        self,
        primitive: Primitive,
        shape: Iterable[Dim],
        dtype: DType,
        sources: Sequence[Tensor],
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(shape, dtype, sources)
        self.primitive, self.options = primitive, options
        self.constant &= not is_symbolic(tuple(options.values()))

    @property
    def details(self) -> Hashable:
        return self.primitive, tuple(self.options.items())
