"""Gathers a run's feeds from the flags, and makes up the rest where only timing matters."""

from __future__ import annotations

import math
import os
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgonnx.cli import files
from wgonnx.cli.images import read_image
from wgonnx.cli.sizes import Sizes
from wgonnx.cli.tokens import COMPANIONS, Tokenizer
from wgonnx.errors import InputError
from wgonnx.model import Graph, ValueInfo
from wgonnx.tensor import dtypes
from wgonnx.text import shape_text


class Feeds:
    """`values` has what the flags give, by input name."""

    def __init__(self, args: Namespace, graph: Graph) -> None:
        self.values: dict[str, Any] = {}
        self._args = args
        self._inputs = {info.name: info for info in graph.inputs}
        self._needed = [info for info in graph.inputs if info.name not in graph.weights]
        self.sizes = Sizes(graph.inputs, args.set)
        for argument in args.input:
            self._add_file(argument)
        for info, elements in self._named(args.raw):
            self._add(info, self._from_lists(info, _parse_raw(info, elements)))
        for info, path in self._named(args.image):
            shape = self.sizes.known(info)
            self._add(info, read_image(Path(path).expanduser(), info, shape, args.mean, args.std))
        for info, text in self._named(args.mask):
            self._add_text(info, text, "attention_mask")
        for info, text in self._named(args.text):
            self._add_text(info, text, "input_ids")
        for _, text in self._named(args.text[:1]):
            for info in self._missing():
                if info.name in COMPANIONS:
                    self._add_text(info, text, info.name)

    def make_up_the_rest(self) -> list[str]:
        """Feed every input that has nothing yet. Returns their names."""
        missing = [info for info in self._missing() if not info.type.startswith("optional")]
        generator = np.random.default_rng(0)
        for info in missing:
            if not info.type.startswith("tensor"):
                raise InputError(f"cannot make up the {info.type} {info.name!r}: use --input")
            self._add(info, _made_up(info, self.sizes.guessed(info), generator))
        return [info.name for info in missing]

    def _missing(self) -> list[ValueInfo]:
        return [info for info in self._needed if info.name not in self.values]

    def _add(self, info: ValueInfo, value: Any) -> None:
        if info.name in self.values:
            raise InputError(f"{info.name!r} is fed twice")
        self.values[info.name] = value
        if isinstance(value, np.ndarray):
            self.sizes.learn(info, value.shape)

    def _split(self, argument: str) -> tuple[ValueInfo | None, str]:
        """Names, paths and texts may all hold a '=', so look for the names that there are."""
        names = [name for name in self._inputs if argument.startswith(f"{name}=")]
        if names:
            name = max(names, key=len)
            return self._inputs[name], argument[len(name) + 1 :]
        if "=" in argument and not os.path.lexists(argument):
            raise self._unknown(f"the model has no input {argument.partition('=')[0]!r}")
        return None, argument

    def _named(self, arguments: Iterable[str]) -> list[tuple[ValueInfo, str]]:
        return [(info or self._only(text), text) for info, text in map(self._split, arguments)]

    def _only(self, argument: str) -> ValueInfo:
        if len(self._needed) != 1:
            raise self._unknown(f"say which input gets {argument!r}, as in NAME={argument}")
        return self._needed[0]

    def _unknown(self, fault: str) -> InputError:
        listing = "".join(f"\n  {i.name!r}  {i.type} {shape_text(i.shape)}" for i in self._needed)
        return InputError(f"{fault}. Its inputs are:{listing or ' none'}")

    def _add_file(self, argument: str) -> None:
        info, path = self._split(argument)
        tensors = files.read_tensors(Path(path).expanduser())
        if info is None and len(tensors) == 1 and not tensors.keys() & self._inputs:
            info = self._only(path)
        if info is not None:
            if len(tensors) != 1 and info.name not in tensors:
                raise InputError(f"{path} holds {list(tensors)}, but nothing named {info.name!r}")
            tensors = {info.name: tensors.get(info.name, next(iter(tensors.values())))}
        for name, value in tensors.items():
            if name not in self._inputs:
                raise self._unknown(f"{path} holds {name!r}, which the model does not take")
            info = self._inputs[name]
            self._add(
                info, value if isinstance(value, np.ndarray) else self._from_lists(info, value)
            )

    def _from_lists(self, info: ValueInfo, value: Any) -> Any:
        """Typed numbers have no width, and a flat list of them no shape: both are the model's."""
        if value is None or isinstance(value, dict):
            return value
        if "seq(" in info.type and isinstance(value, list):
            return [_array(info, item) for item in value]
        array = _array(info, value)
        return self._shaped(info, array) if array.ndim < 2 else array

    def _shaped(self, info: ValueInfo, array: NDArray[Any]) -> NDArray[Any]:
        """The last open dimension takes up the elements, and any other is 1."""
        if info.shape is None:
            return array
        known = self.sizes.known(info)
        shape = [1 if size is None else size for size in known]
        if (others := math.prod(shape)) and None in known:
            last = max(axis for axis, size in enumerate(known) if size is None)
            shape[last] = array.size // others
        if math.prod(shape) != array.size:
            wanted = shape_text(self.sizes.applied(info).shape)
            raise InputError(f"{array.size} values do not fill {info.name!r}, of shape {wanted}")
        return array.reshape(shape)

    def _add_text(self, info: ValueInfo, text: str, part: str) -> None:
        if info.dtype == dtypes.STRING:
            self._add(info, self._shaped(info, np.array([text], object)))
        else:
            length = (self.sizes.known(info) or [None])[-1]
            self._add(info, self._shaped(info, self._tokenizer.encode(text, length)[part]))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(Path(self._args.tokenizer or Path(self._args.model).parent).expanduser())


@contextmanager
def made_up_feeds(args: Namespace, graph: Graph) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """All feeds, and the names of the made-up ones. If the model refuses them, say what to do."""
    feeds = Feeds(args, graph)
    made_up = feeds.make_up_the_rest()
    try:
        yield feeds.values, made_up
    except InputError as error:
        advice = "\n  Some feeds were made up. Give sizes with --set, or real feeds with --input."
        raise InputError(f"{error}{advice * bool(made_up)}") from error


def _parse_raw(info: ValueInfo, text: str) -> Any:
    text = text.strip()
    if text.startswith("["):
        return files.parse_json(text, f"the value of {info.name!r}")
    if info.dtype == dtypes.STRING:
        return text.split(",")
    words = re.split(r"\s*,\s*|\s+", text.removesuffix(",").rstrip()) if text else []
    return [_number(info, word) for word in words]


def _number(info: ValueInfo, word: str) -> float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    try:
        return int(word) if re.fullmatch(r"[-+]?[0-9]+", word) else float(word)
    except ValueError:
        raise _not_a_number(info, word) from None


def _not_a_number(info: ValueInfo, item: object) -> InputError:
    return InputError(f"{item!r}, given for {info.name!r}, is not a number")


def _array(info: ValueInfo, value: Any) -> NDArray[Any]:
    try:
        array = np.array(value)
    except ValueError:
        raise InputError(f"the rows given for {info.name!r} differ in length") from None
    if array.dtype.kind in "UO" and info.dtype != dtypes.STRING:
        for item in np.array(value, object).flat:
            if not isinstance(item, int | float):
                raise _not_a_number(info, item)
    if info.dtype is not None and dtypes.is_float(info.dtype) and array.dtype.kind in "iuf":
        rounded = dtypes.convert(array, info.dtype)
        if (np.isfinite(rounded) == np.isfinite(array)).all():
            return rounded
    return array


def _made_up(info: ValueInfo, shape: list[int], generator: np.random.Generator) -> NDArray[Any]:
    dtype = dtypes.FLOAT32 if info.dtype is None else info.dtype
    if dtype == dtypes.STRING:
        return np.full(shape, "text", object)
    if "mask" in info.name.lower():
        return np.ones(shape, dtype)
    if dtypes.is_float(dtype):
        return np.asarray(generator.random(shape, np.float32), dtype)
    if math.prod(shape) == 1:  # Likelier a count or a length than an index.
        return np.ones(shape, dtype)
    return np.asarray(generator.integers(0, 2, shape), dtype)  # In range for any table.
