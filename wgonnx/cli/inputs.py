"""Gathers a run's feeds from the flags, and makes up the rest where only timing matters."""

from __future__ import annotations

import math
import os
import re
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from wgonnx.cli import files, sounds
from wgonnx.cli.images import read_image
from wgonnx.cli.sizes import Bounds, Sizes
from wgonnx.errors import InputError, ModelError
from wgonnx.model import Graph, ValueInfo
from wgonnx.ops.own import operators_with
from wgonnx.preparation.findings import examine
from wgonnx.tasks.files import parse_json
from wgonnx.tasks.repository import ModelFile
from wgonnx.tasks.tokenizer import COMPANIONS, Tokenizer
from wgonnx.tasks.wiring import MERGED, empty_state, states_of
from wgonnx.tensor import dtypes
from wgonnx.text import shape_text


class Feeds:
    """`values` has what the flags give, by input name."""

    def __init__(self, args: Namespace, graph: Graph) -> None:
        self.values: dict[str, Any] = {}
        self._args, self._graph = args, graph
        self._file: ModelFile = args.model_file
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
        for info, path in self._named(args.audio):
            self._add_sound(info, Path(path).expanduser())
        for info, texts in self._texts(args.mask, "attention_mask").items():
            self._add_texts(info, texts, "attention_mask")
        written = self._texts(args.text, "input_ids")
        for info, texts in written.items():
            self._add_texts(info, texts, "input_ids")
        for texts in list(written.values())[:1]:
            self._add_companions(texts)

    def make_up_the_rest(self) -> list[str]:
        """Feed every input that has nothing yet. Returns their names."""
        missing = [info for info in self._missing() if not info.type.startswith("optional")]
        generator = np.random.default_rng(0)
        self._learn_published_sizes(missing)
        for info in missing:
            if not info.type.startswith("tensor"):
                raise InputError(f"cannot make up the {info.type} {info.name!r}: use --input")
            shape = self.sizes.guessed(info, lambda: self._bounds)
            self._add(info, _made_up(info, shape, generator))
        return [info.name for info in missing]

    def _learn_published_sizes(self, inputs: list[ValueInfo]) -> None:
        """Those that the files beside the model state."""
        for info in inputs:
            if info.name == "input_features":
                settings = self._file.settings("preprocessor_config.json")
                if {"feature_size", "nb_max_frames"} <= settings.keys():
                    self.sizes.learn(info, (1, settings["feature_size"], settings["nb_max_frames"]))
            elif info.name == "pixel_values":
                config = self._file.config()
                if isinstance(side := config.get("image_size"), int):
                    self.sizes.learn(info, (1, config.get("num_channels", 3), side, side))
        for info in states_of(inputs, "past").values() if "input_ids" in self._inputs else ():
            with suppress(ModelError):
                self.sizes.learn(info, [size or None for size in self._empty(info).shape])

    @cached_property
    def _bounds(self) -> Bounds:
        operators = operators_with(self._args.ops)
        return examine(self._graph, onnx.IR_VERSION, operators, lenient=True).bounds

    def _missing(self) -> list[ValueInfo]:
        return [info for info in self._needed if info.name not in self.values]

    def _add(self, info: ValueInfo, value: Any) -> None:
        if info.name in self.values:
            raise InputError(f"{info.name!r} is fed twice")
        self.values[info.name] = value
        if isinstance(value, np.ndarray):
            self.sizes.learn(info, value.shape)

    def _name_in(self, argument: str) -> tuple[ValueInfo | None, str]:
        """Names, paths and texts may all hold a '=', so look for the names that there are."""
        names = [name for name in self._inputs if argument.startswith(f"{name}=")]
        if not names:
            return None, argument
        name = max(names, key=len)
        return self._inputs[name], argument[len(name) + 1 :]

    def _split(self, argument: str) -> tuple[ValueInfo | None, str]:
        info, rest = self._name_in(argument)
        if info is None and "=" in argument and not os.path.lexists(argument):
            raise self._unknown(f"the model has no input {argument.partition('=')[0]!r}")
        return info, rest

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
        if Path(path).suffix.lower() in sounds.SUFFIXES:
            self._add_sound(info or self._only(path), Path(path).expanduser())
            return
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

    def _add_sound(self, info: ValueInfo, path: Path) -> None:
        settings = self._file.settings("preprocessor_config.json")
        value = sounds.sound_feed(path, info, settings, self._args.rate)
        self._add(info, self._shaped(info, value) if value.ndim == 1 else value)

    def _texts(self, arguments: Iterable[str], usual: str) -> dict[ValueInfo, list[str]]:
        """A '=' is part of the text, unless the name of an input stands before it."""
        texts: dict[ValueInfo, list[str]] = {}
        for argument in arguments:
            info, text = self._name_in(argument)
            texts.setdefault(info or self._taker_of(argument, usual), []).append(text)
        return texts

    def _taker_of(self, text: str, usual: str) -> ValueInfo:
        if usual in self._inputs:
            return self._inputs[usual]
        takers = [
            info
            for info in self._missing()
            if info.name not in COMPANIONS
            and info.dtype is not None
            and (info.dtype == dtypes.STRING or dtypes.is_integer(info.dtype))
        ]
        return takers[0] if len(takers) == 1 and usual == "input_ids" else self._only(text)

    def _add_texts(self, info: ValueInfo, texts: list[str], part: str) -> None:
        if info.dtype == dtypes.STRING:
            rows = np.array(texts, object).reshape(-1, 1)
        else:
            length = (self.sizes.known(info) or [None])[-1]
            batch = self._tokenizer.batch([*map(self._tokenizer.encode, texts)], length)
            rows, is_masked = batch[part], self._args.mask or "attention_mask" in self._inputs
            if len(set(batch["attention_mask"].sum(1))) > 1 and not is_masked:
                message = "the shorter texts are padded, and no 'attention_mask' tells the model so"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        is_batch = len(texts) > 1 and (info.dtype != dtypes.STRING or len(info.shape or ()) == 2)
        self._add(info, rows if is_batch else self._shaped(info, rows.ravel()))

    def _add_companions(self, texts: list[str]) -> None:
        """The inputs that follow from the texts, and a decoder's empty cache."""
        for info in self._missing():
            if info.name in COMPANIONS:
                self._add_texts(info, texts, info.name)
            elif info.name == MERGED:
                self._add(info, self._shaped(info, np.array([False])))
        for info in states_of(self._missing(), "past").values():
            self._add(info, self._empty(info).repeat(len(texts), 0))

    def _empty(self, info: ValueInfo) -> NDArray[Any]:
        return empty_state(info, self._graph, self._file.config())

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        if self._args.tokenizer:
            path = Path(self._args.tokenizer).expanduser()
            return Tokenizer(path / "tokenizer.json" if path.is_dir() else path)
        return Tokenizer(
            self._file.find("tokenizer.json") or self._args.model.with_name("tokenizer.json")
        )


@contextmanager
def made_up_feeds(args: Namespace, graph: Graph) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """All feeds, and the names of the made-up ones. If the model refuses them, say what to do."""
    feeds = Feeds(args, graph)
    made_up = feeds.make_up_the_rest()
    try:
        yield feeds.values, made_up
    except InputError as error:
        guesses = " ".join(f"--set {name}={size}" for name, size in feeds.sizes.guesses.items())
        advice = "\n  Some feeds were made up. Give sizes with --set, or real feeds with --input."
        advice += f"\n  These sizes were guessed: {guesses}" * bool(guesses)
        raise InputError(f"{error}{advice * bool(made_up)}") from error


def _parse_raw(info: ValueInfo, text: str) -> Any:
    text = text.strip()
    if text.startswith("["):
        return parse_json(text, f"the value of {info.name!r}")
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
