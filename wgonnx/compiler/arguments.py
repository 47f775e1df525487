"""A plan's arguments as tensors, and the guards that a trace leaves when it reads their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from wgonnx.compiler.guards import Guards, ValueGuard, content_of, is_all_ones, signs
from wgonnx.compiler.pauses import EditSequence
from wgonnx.compiler.signature import Argument, Fixed, Signature
from wgonnx.kernels.reduce import reduction
from wgonnx.tensor import Dim, Tensor, Value, dim, dtypes, resolver, sizes, views
from wgonnx.tensor.casts import is_cast
from wgonnx.tensor.core import ORIGIN, Rewriter, postorder
from wgonnx.tensor.elementwise import Map
from wgonnx.tensor.functions import add
from wgonnx.tensor.launches import Launch
from wgonnx.tensor.leaves import MAX_SIZES, Input
from wgonnx.tensor.primitives import Call
from wgonnx.tensor.sequences import HeldSequence

MAX_LOOKS = 8
"""How many steps back to look for a common value."""


class Arguments:
    def __init__(self, signature: Signature, guards: Guards) -> None:
        self._arrays, self._guards = signature.arrays, guards
        self._symbols = [guards.symbol(label, size) for label, size in signature.symbols]
        self._as_symbols: dict[int, Tensor] = {}

    def value(self, described: Any) -> Value:
        match described:
            case Fixed(tensor):
                return tensor
            case Argument(number, dtype, axes, form):
                shape = [size if size >= 0 else self._symbols[~size] for size in axes]
                if form == "bundle":
                    return TracedBundle(shape, dtype, number)
                if form == "halved buffers" and dtype == dtypes.FLOAT64:
                    return Input(shape, dtypes.FLOAT32, number).cast(dtype)
                on_host = number in self._arrays
                halved = dtype == dtypes.FLOAT16 if on_host else form == "halved buffers"
                x = Input(shape, dtype, number, halved=halved, on_host=on_host)
                return self.symbolic(x) if form == "sizes" else x
        return None if described is None else list(map(self.value, described))

    def symbolic(self, x: Tensor) -> Tensor:
        """An argument that is on the host, with a symbol for each of its elements."""
        if not is_on_host(x):
            return x
        if x.number not in self._as_symbols:
            values = self._arrays[x.number].ravel().tolist()
            self._guards.on_values.append(ValueGuard(x.number, signs(values), None, ORIGIN.get()))
            symbol = self._guards.symbol
            elements = [n if abs(n) < 2 else symbol("n", abs(n)) * (n // abs(n)) for n in values]
            shape = [int(size) for size in x.shape]
            self._as_symbols[x.number] = sizes(np.array(elements, object).reshape(shape), x.dtype)
        return self._as_symbols[x.number]

    def exact(self, x: Tensor) -> NDArray[Any]:
        """The elements of an argument on the host. The plan then holds for these alone."""
        assert is_on_host(x)
        array = self._arrays[x.number].reshape([int(size) for size in x.shape])  # Pins the shape.
        self._summary(x, content_of)
        return array.copy()

    def _summary(self, x: Input, summary: Callable[[NDArray[Any]], object]) -> object:
        """The plan then holds for those arguments on which it is the same."""
        guards, found = self._guards.on_values, summary(self._arrays[x.number])
        if not any(guard.argument == x.number and guard.summary is summary for guard in guards):
            guards.append(ValueGuard(x.number, found, summary, ORIGIN.get()))
        return found

    def worked_out(self, x: Tensor) -> Tensor:
        """`x` with its elements, if they follow from small integer feeds. That saves a wait."""
        if x.elements is not None or is_on_host(x):
            return self.symbolic(x)
        for step in postorder([x]):
            small = dim.hint(step.size) <= MAX_SIZES and not dtypes.is_float(step.dtype)
            remote = isinstance(step, Input) and not step.on_host
            if not small or remote or isinstance(step, Launch | Call):
                return x
        (known,) = Rewriter(self.symbolic)([x])
        return x if known.elements is None else known

    def common_value(self, x: Tensor, looks: int = MAX_LOOKS) -> Tensor | None:
        """As a scalar, the value that all elements of `x` have, if that takes no wait to know.

        Decoders add up their attention mask, so a sum is known where the mask is all ones.
        """
        if dtypes.is_whole(x.dtype) and dim.hint(x.size) <= MAX_SIZES:
            x = self.worked_out(x)
        if x.elements is not None:
            is_even = x.size > 0 and all(each == x.elements.flat[0] for each in x.elements.flat)
            return x.flatten().at(0, 0) if is_even else None
        if isinstance(x, Call) and x.primitive is reduction and x.options["function"] is add:
            (mask,) = x.sources
            count = dim.product(mask.shape[axis] for axis in x.options["axes"])
            while isinstance(mask, views.Mapping) or is_cast(mask):
                (mask,) = mask.sources
            is_full = is_on_host(mask) and self._summary(mask, is_all_ones)
            return sizes(count).cast(x.dtype) if is_full else None
        if not looks or not (isinstance(x, views.Mapping) or type(x) is Map):
            return None
        values = [self.common_value(source, looks - 1) for source in x.sources]
        known = [value for value in values if value is not None]
        if len(known) < len(values):
            return None
        return x.function(*known) if isinstance(x, Map) else known[0]


def is_on_host(x: Tensor) -> TypeGuard[Input]:
    return isinstance(x, Input) and x.on_host


class TracedBundle(HeldSequence):
    """A sequence whose items only the runtime sees. Each access is a pause."""

    def item(self, position: Dim) -> Any:
        return self._edit(EditSequence("item"), sizes(position))

    def replaced(self, start: Dim, stop: Dim, items: list[Tensor]) -> Any:
        return self._edit(EditSequence("replaced"), sizes([start, stop]), *items)

    def gathered(self) -> Any:
        return self._edit(EditSequence("gathered"))

    def _edit(self, action: EditSequence, *operands: Tensor) -> Any:
        capture: Any = resolver()
        return capture.pause(action, [self, *operands])[0]
