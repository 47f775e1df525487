"""Writes the statements that compute elements of a lazy tensor. This is where fusion happens.

Views turn into index arithmetic, elementwise work into expressions, and the recursion ends at
tensors that lie in buffers. Several neighbouring elements are worked out side by side, so that
they share their indices, their branches and, where addresses allow, one vec4 load.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from wgonnx.tensor import Dim, Shape, Tensor, dim, dtypes, views
from wgonnx.tensor.dim import Atom
from wgonnx.tensor.division import by_index, ravel, within
from wgonnx.tensor.elementwise import Checked, Map
from wgonnx.tensor.joins import Concat, Pad, Pick
from wgonnx.tensor.leaves import Constant, Hole, Iota, Sizes
from wgonnx.wgsl import library
from wgonnx.wgsl.bindings import Bindings
from wgonnx.wgsl.numbers import Number, size_word
from wgonnx.wgsl.storage import Storage
from wgonnx.wgsl.templates import literal

Places: TypeAlias = tuple[Shape, ...]
"""The coordinates of each element that is wanted."""
Branch: TypeAlias = tuple[str, Callable[[], list[str]]]

LOOP_PASSES = 16


class Body:
    """The inside of one function, whose coordinates are `i0`, `i1` and so on up to `rank`.

    opened: is computed even though it has a buffer.
    is_hot: whether a kernel's loop may call it, so that its divisors must stay literals. No loop
        runs along the first of several axes.
    bakes: whether its strides and bounds are literals too.
    """

    def __init__(
        self,
        bindings: Bindings,
        storages: Mapping[Tensor, Storage],
        opened: Tensor | None,
        *,
        rank: int,
        is_hot: bool,
        bakes: bool,
    ) -> None:
        self._axes, self._is_hot = [f"i{axis}" for axis in range(rank)], is_hot
        self._bakes = bakes
        self.lines: list[str] = []
        self._bindings, self._storages, self._opened = bindings, storages, opened
        self._known: ChainMap[Hashable, Any] = ChainMap()
        self._names = 0
        self.work = 0
        """About how many instructions its elementwise work takes."""
        self._may_stray = False
        """Whether the elements being read may lie outside their tensor, and so go unused."""

    def add(self, statement: str) -> None:
        self.lines.append("    " * len(self._known.maps) + statement)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head} {{")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.add("}")

    def let(self, code: str) -> str:
        if code.isidentifier():
            return code
        if (name := self._known.get(code)) is None:
            name = self._known[code] = self._new_name()
            self.add(f"let {name} = {code};")
        return str(name)

    def given(self, tensor: Tensor, places: Places, values: list[str]) -> None:
        """Say that these elements are at hand already."""
        self._known[tensor, places] = values

    def index(self, value: Dim) -> str:
        return self._sum(value, ()) if dim.is_indexed(value) else self._bindings.word(value)

    def address(self, value: Dim) -> str:
        """An index with a term for every axis, so that tensors of other shapes read alike."""
        return self._sum(value, self._axes)

    def _sum(self, value: Dim, axes: Sequence[str]) -> str:
        terms: dict[str, Dim] = dict.fromkeys(axes, 0)
        for atoms, coefficient in by_index(value):
            terms[" * ".join(map(self._atom, atoms))] = coefficient
        terms[""] = terms.pop("", 0)
        added: list[str] = []
        taken: list[str] = []
        for factors, coefficient in terms.items():
            negative = isinstance(coefficient, int) and coefficient < 0
            scale = -coefficient if negative else coefficient
            is_idle = dim.same(scale, 0) or (dim.same(scale, 1) and bool(factors))
            word = self._bindings.word(scale, (self, factors), is_baked=is_idle or self._bakes)
            (taken if negative else added).append(f"{factors} * {word}" if factors else word)
        return self.let(" - ".join([" + ".join(added) or "0u", *taken]))

    def below(self, value: Dim, size: Dim) -> str:
        """The condition `0 <= value < size`. A negative value wraps, so one test does."""
        if within(value, size):
            return "true"
        if dim.is_fixed([value, size]):
            return "false"
        if dim.multiple_of(size, 4) and not dim.is_indexed(value % 4) and dim.is_indexed(value):
            value, size = value // 4, size // 4  # The same condition for four neighbours.
        bound = self._bindings.word(size, (self, value), is_baked=self._bakes)
        return f"{self.index(value)} < {bound}"

    def values(self, tensor: Tensor, places: Places) -> list[str]:
        if (values := self._known.get((tensor, places))) is None:
            values = self._known[tensor, places] = self._compute(tensor, places)
        return list(values)

    def read(self, storage: Storage, places: Places) -> list[str]:
        tensor = storage.tensor
        values = []
        for address in (ravel(place, tensor.shape) for place in places):
            in_quad = len(places) > 1 and isinstance(address % 4, int)
            if in_quad and (storage.halved or storage.bits == 32):
                quad = self._cell(storage, "get4", address, 4)
                quad = self.let(f"unpack_halves({quad})") if storage.halved else quad
                values.append(f"{quad}.{'xyzw'[address % 4]}")
            elif storage.packed:
                count = 32 // storage.packed
                word = self._cell(storage, "get", address, count)
                values.append(self.let(_unpack(word, self.index(address % count), tensor.dtype)))
            else:
                values.append(self._cell(storage, "get", address, 1))
        return values

    def _cell(self, storage: Storage, verb: str, address: Dim, count: int) -> str:
        """Read the `count` elements among which `address` lies."""
        at = self.address(address // count)
        if self._may_stray:
            last = (storage.tensor.size - 1) // count
            at = f"min({at}, {self._bindings.word(last, (storage, count), is_baked=self._bakes)})"
        return self.let(self._bindings.of(storage).call(verb, at))

    def _compute(self, tensor: Tensor, places: Places) -> list[str]:
        if tensor in self._storages and tensor is not self._opened:
            return self.read(self._storages[tensor], places)
        match tensor:
            case views.Mapping():
                return self.values(tensor.source, tuple(map(tensor.locate, places)))
            case Map():
                return self._map(tensor, places)
            case Pad() if self._is_plain_read(tensor.source):
                return self._padded(tensor, places)
            case Pad() | Concat():
                return self._joined(tensor, places)
            case Pick():
                source, *axes = tensor.sources
                found = map(partial(self._coordinates, places=places), axes, source.shape)
                return self.values(source, tuple(zip(*found, strict=True)))
            case Hole():
                return ["value"] if len(places) == 1 else [f"value.{part}" for part in "xyzw"]
            case Iota():
                return [self.let(f"i32({self.let(self.index(place[0]))})") for place in places]
            case Sizes():
                return [self._size(tensor, place) for place in places]
            case Constant():
                assert tensor.elements is not None
                return [self.let(self._constant(tensor.elements.flat[0], tensor.dtype))] * len(
                    places
                )
        raise AssertionError(f"{tensor} should have a buffer")

    def _map(self, tensor: Map, places: Places) -> list[str]:
        operands = [self.values(source, places) for source in tensor.sources]
        if isinstance(tensor, Checked):
            fault = self._bindings.word(f"node {tensor.origin[0]!r}: {tensor.fault}")
            for valid, *culprit in dict.fromkeys(zip(*operands[1:], strict=True)):
                quoted = f"vec3u(1u, {culprit[0]})" if culprit else "vec3u()"
                self.add(f"if ({valid} == 0u) {{ raise_fault({fault}, {quoted}); }}")
            return operands[0]
        code = tensor.function.code(tensor.sources[tensor.function.free].dtype)
        assert code is not None
        loops = dtypes.kind(tensor.sources[-1].dtype) in tensor.function.loops
        self.work += library.cost_of(code) * (LOOP_PASSES if loops else 1) * len(places)
        if dtypes.is_integer(tensor.dtype) and (bits := dtypes.bits(tensor.dtype)) < 32:
            code = f"extractBits({code}, 0u, {bits}u)"  # Narrow integers wrap around.
        return [self.let(code.format(*scalars)) for scalars in zip(*operands, strict=True)]

    def _is_plain_read(self, tensor: Tensor) -> bool:
        base = views.under(tensor, views.Mapping, Pad)
        return base in self._storages and base is not self._opened

    def _padded(self, tensor: Pad, places: Places) -> list[str]:
        """Reads first, from an address that is held inside the buffer, and chooses afterwards.

        Branches would split up vec4 loads, and SwiftShader takes exponential time over many.
        """
        ((source, start),) = tensor.pieces
        tests = [self._inside(place, source.shape, start, tensor.shape) for place in places]
        (fill,) = self.values(tensor.sources[1], ((),))
        wanted = tuple(place for place, test in zip(places, tests, strict=True) if test != "false")
        outer, self._may_stray = self._may_stray, True
        found = iter(self.values(source, _moved(wanted, start)))
        self._may_stray = outer
        return [
            fill
            if test == "false"
            else self.let(f"select({fill}, {next(found)}, {self.let(test)})")
            for test in tests
        ]

    def _joined(self, tensor: Pad | Concat, places: Places) -> list[str]:
        pieces = tensor.pieces
        conditions = [
            [self._inside(place, piece.shape, start, tensor.shape) for piece, start in pieces]
            for place in places
        ]
        if any(mine != conditions[0] for mine in conditions):
            return [self.values(tensor, (place,))[0] for place in places]
        branches: list[Branch] = []
        for condition, (piece, start) in zip(conditions[0], pieces, strict=True):
            branches.append((condition, partial(self.values, piece, _moved(places, start))))
        if isinstance(tensor, Pad):
            branches.append(("true", partial(self.values, tensor.sources[1], ((),) * len(places))))
        return self._choose(branches, dtypes.wgsl(tensor.dtype), len(places))

    def _inside(self, place: Shape, shape: Shape, start: Shape, whole: Shape) -> str:
        tests = [
            self.below(coordinate - offset, size)
            for coordinate, size, offset, full in zip(place, shape, start, whole, strict=True)
            if not dim.same(size, full)
        ]
        if "false" in tests:
            return "false"
        return " & ".join(f"({test})" for test in tests if test != "true") or "true"

    def _choose(self, branches: Sequence[Branch], element: str, count: int) -> list[str]:
        """The values of the first branch whose condition holds; the last needs none."""
        branches = [branch for branch in branches[:-1] if branch[0] != "false"] + [branches[-1]]
        certain = next((n for n, b in enumerate(branches) if b[0] == "true"), len(branches) - 1)
        if certain == 0:
            return branches[0][1]()
        names = [self._new_name() for _ in range(count)]
        self.add(" ".join(f"var {name} = {element}();" for name in names))
        for number, (condition, compute) in enumerate(branches[: certain + 1]):
            words = ["else"] * (number > 0) + [f"if ({condition})"] * (number < certain)
            with self.block(" ".join(words)):
                self.add(" ".join(f"{a} = {b};" for a, b in zip(names, compute(), strict=True)))
        return names

    def _coordinates(self, tensor: Tensor, size: Dim, places: Places) -> list[Dim]:
        """A tensor's elements as indices below `size`: exact ones if it merely counts."""
        if isinstance(views.under(tensor, views.Mapping), Iota):
            return [views.located(tensor, place)[1][0] for place in places]
        low_word = "{}.x" if dtypes.bits(tensor.dtype) == 64 else "u32({})"
        last = self._bindings.word(size - 1, (self, tensor), is_baked=self._bakes)
        clamped = (f"min({low_word.format(v)}, {last})" for v in self.values(tensor, places))
        return [dim.index(self.let(code), size) for code in clamped]

    def _constant(self, value: Any, dtype: dtypes.DType) -> str:
        words = (
            dtypes.convert(np.asarray([value]), dtypes.on_device(dtype)).view(np.uint32).tolist()
        )
        if len(words) == 2:
            low, high = (self._bindings.mark(size_word(n), (n, at)) for at, n in enumerate(words))
            return f"vec2u({low}, {high})"
        text, element = literal(value, dtype), dtypes.wgsl(dtype)
        number = Number(words[0], text, "{}" if element == "u32" else f"bitcast<{element}>({{}})")
        return self._bindings.mark(number, (text,))

    def _size(self, tensor: Sizes, place: Shape) -> str:
        word, element = self._bindings.word, dtypes.wgsl(tensor.dtype)
        codes = [
            f"vec2u({word(size)}, {word(size // 2**32)})"
            if element == "vec2u"
            else f"bitcast<{element}>({self.let(word(size))})"
            for size in tensor.elements.flat
        ]
        position = self.let(self.index(ravel(place, tensor.shape)))
        value = self.let(codes[0])
        for number, code in enumerate(codes[1:], 1):
            value = self.let(f"select({value}, {code}, {position} == {number}u)")
        return value

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "index":
            return atom.text
        value, divisor = map(self.index, atom.args)
        inner = {x.text for x in dim.indices_in(atom.args[0])} - set(self._axes[:-1][:1])
        if not (self._is_hot and inner) and isinstance(atom.args[1], int):
            divisor = self._bindings.word(atom.args[1], (self, value, "divisor"), is_baked=True)
        return self.let(f"{value} {'/' if atom.kind == '//' else '%'} {divisor}")

    def _new_name(self) -> str:
        self._names += 1
        return f"t{self._names}"


def _moved(places: Places, origin: Shape) -> Places:
    return tuple(tuple(c - o for c, o in zip(place, origin, strict=True)) for place in places)


def _unpack(word: str, place: str, dtype: dtypes.DType) -> str:
    bits = dtypes.bits(dtype)
    if dtype == dtypes.FLOAT16:
        return f"unpack2x16float({word})[{place}]"
    if dtype == dtypes.BFLOAT16:
        return f"bitcast<f32>(({word} >> ({place} * 16u)) << 16u)"
    return f"extractBits({dtypes.wgsl(dtype)}({word}), {place} * {bits}u, {bits}u)"
