"""Elementwise work: a `Function` of scalars, applied across tensors, makes a `Map`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.tensor import dim, dtypes, joins, leaves, switches, views
from wgonnx.tensor.core import Operand, Tensor
from wgonnx.tensor.dtypes import FLOAT32, STRING, DType


@dataclass(frozen=True)
class Function:
    """One operation on scalars. Call it on tensors and numbers, which broadcast together.

    The WGSL for each kind of operand is an expression in {0}, {1}... It may call any function
    of shaders/lib. A kind with no expression is refused.
    """

    name: str
    f32: str | None = None
    i32: str | None = None
    u32: str | None = None
    i64: str | None = None
    u64: str | None = None
    bool: str | None = None
    f64: str | None = None
    arrays: Callable[..., Any] | None = None
    """Its twin on arrays, which folds small constants. None leaves them to the shader."""
    sizes: Callable[..., Any] | None = None
    """Its twin on `Dim`s, for shape arithmetic. None leaves them to the shader."""
    result: DType | None = None
    """The type of the result, if it is not that of the operands."""
    free: int = 0
    """How many leading operands have a type of their own, as the condition of `where` does."""
    loops: tuple[str, ...] = ()
    """The kinds of operand for which it may loop dozens of times."""
    takes_strings: builtins.bool = False
    """Whether `arrays` is right for strings too."""

    @classmethod
    def of_all(cls, name: str, code: str, **fields: Any) -> Function:
        """A function with one expression for every kind that `fields` does not name."""
        codes: dict[str, Any] = dict.fromkeys(dtypes.KINDS, code)
        return cls(name, **(codes | fields))

    def __call__(self, *operands: Operand) -> Tensor:
        typed = [x for x in operands[self.free :] if isinstance(x, Tensor)]
        joins.require_same_type(typed)
        dtype = typed[0].dtype if typed else FLOAT32
        tensors = [leaves.as_tensor(x, dtype) for x in operands]
        shape = views.broadcast_shapes(*(x.shape for x in tensors))
        result = self.result or dtype
        known = self.takes_strings if dtype == STRING else self.code(dtype)
        require(known, f"{self.name} is not defined for {dtypes.name(dtype)} tensors")
        exact = list(map(unrounded, tensors))
        if leaves.foldable(shape, exact) and (folded := self._fold(exact, result)) is not None:
            return folded
        self.code(dtype)  # Strings that are not on the host are refused here.
        return Map(self, [x.expand(shape) for x in tensors], result)

    def code(self, dtype: DType) -> str | None:
        code: str | None = getattr(self, dtypes.kind(dtype))
        return code

    def _fold(self, operands: Sequence[Tensor], dtype: DType) -> Tensor | None:
        """What the shader would give, or None to leave it to the shader."""
        arrays: list[Any] = [x.elements for x in operands]
        if any(isinstance(x, leaves.Sizes) for x in operands):
            if self.sizes is None or not switches.is_on("sizes"):
                return None
            each: Any = np.frompyfunc(self.sizes, len(arrays), 1)
            values = np.asarray(each(*(array.astype(object) for array in arrays)), object)
            low, high = dtypes.limits(dtype)  # Sizes do not wrap around, as a shader's integers do.
            fits = all(value is not None and dim.fits(value, low, high) for value in values.flat)
            return leaves.sizes(values, dtype) if fits else None
        if self.arrays is None or not (switches.is_on("folding") or operands[-1].dtype == STRING):
            return None
        with np.errstate(all="ignore"):
            values = self.arrays(*map(_widened, arrays))
        return None if values is None else _constant(np.asarray(values), dtype)


def _is_narrow_float(dtype: DType) -> bool:
    return dtypes.is_float(dtype) and dtype.itemsize < 4


def _widened(array: Any) -> Any:
    """As a shader holds it. NumPy has little arithmetic for the types that ml_dtypes adds."""
    narrow = array.dtype.kind == "V" or _is_narrow_float(array.dtype)
    return array.astype(dtypes.on_device(array.dtype)) if narrow else array


def _constant(values: Any, dtype: DType) -> Tensor:
    """Shaders do not round a narrow float between two steps, so neither may folding."""
    rounded = leaves.constant(values, dtype)
    if _is_narrow_float(dtype):
        wide = dtypes.convert(values, FLOAT32)
        if not np.array_equal(_widened(rounded.elements), wide, equal_nan=True):
            return Map(_held_as(dtype), [leaves.constant(wide)], dtype)
    return rounded


@cache
def _held_as(dtype: DType) -> Function:
    return Function(f"held as {dtype}", "{0}", result=dtype)


def unrounded(x: Tensor) -> Tensor:
    """The float32 constant behind a folded value that its own type cannot hold; otherwise `x`."""
    return x.sources[0] if isinstance(x, Map) and x.function is _held_as(x.dtype) else x


class Map(Tensor):
    """A function of the elements at the same coordinates in sources of one shape."""

    def __init__(self, function: Function, sources: Sequence[Tensor], dtype: DType) -> None:
        super().__init__(sources[0].shape, dtype, sources)
        self.function = function

    @property
    def details(self) -> Hashable:
        return self.function

    def over(self, sources: Sequence[Tensor]) -> Tensor:
        """The same function of sources of another shape."""
        return Map(self.function, sources, self.dtype)

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        known = leaves.foldable(self.shape, sources)
        return self.function(*sources) if known else self.over(sources)


_FIRST = Function.of_all("check", "{0}")


class Checked(Map):
    """Its first source. Computing it where the second is false makes the run fail.

    A third source, of int64, has the values that the error quotes.
    """

    def __init__(self, sources: Sequence[Tensor], fault: str) -> None:
        super().__init__(_FIRST, sources, sources[0].dtype)
        self.fault = fault
        self.constant = False  # It must fail in every run, not just the first.

    @property
    def details(self) -> Hashable:
        return self.fault

    def over(self, sources: Sequence[Tensor]) -> Tensor:
        return Checked(sources, self.fault)

    def rebuilt(self, sources: Sequence[Tensor]) -> Tensor:
        return checked(sources[0], sources[1], self.fault, *sources[2:])


def checked(x: Tensor, valid: Tensor, fault: str, culprit: Tensor | None = None) -> Tensor:
    """`x`, with an InputError wherever `valid` is false. It costs no extra wait for the GPU.

    The error quotes the element of `culprit`, a tensor of integers, at one such place.
    """
    if valid.elements is None:
        quoted = [] if culprit is None else [culprit.cast(dtypes.INT64).expand(x.shape)]
        return Checked([x, valid.expand(x.shape), *quoted], fault)
    require_fit(valid.elements.all(), fault)
    return x
