"""Text. Strings live on the host, where a plan calls these functions on every run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wgonnx.errors import InputError, UnsupportedError, require, require_fit
from wgonnx.model.limits import MAX_CHARACTERS, check_strings
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, broadcast_shapes, dim, resolver
from wgonnx.tensor.dtypes import BOOL, INT64, STRING
from wgonnx.text import shape_text

Array: TypeAlias = NDArray[Any]

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@op(lazy_strings=True)
def StringConcat(x: Tensor, y: Tensor) -> Tensor:
    """Host: works on strings."""
    require_strings(x, y)
    shape = broadcast_shapes(x.shape, y.shape)
    check_strings(dim.hint(dim.product(shape)))
    return resolver().apply(_joined, [x, y], [(STRING, shape)])[0]


def _joined(a: Array, b: Array) -> list[Array]:
    length = sum(sum(map(len, side.flat)) for side in np.broadcast_arrays(a, b))
    fault = f"its result of {length:,} characters is past the limit of {MAX_CHARACTERS:,}"
    require(length <= MAX_CHARACTERS, fault)
    return [a + b]


@op(lazy_strings=True)
def StringNormalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    """Host: works on strings.

    Limits: case follows Unicode, whatever the locale.
    """
    require_strings(x)
    require(case_change_action in _CASES, f"case_change_action cannot be {case_change_action!r}")
    fits = x.rank == 1 or (x.rank == 2 and x.shape[0] == 1)
    require_fit(fits, f"the shape must be [C] or [1, C], but is {shape_text(x.shape)}")
    change, fold = _CASES[case_change_action], str if is_case_sensitive else str.lower

    def normalised(words: Array) -> list[Array]:
        kept = [change(word) for word in words.flat if fold(word) not in dropped]
        return [np.array(kept or [""], STRING).reshape(*words.shape[:-1], -1)]

    dropped = set(map(fold, stopwords))
    return resolver().apply(normalised, [x], [(STRING, (*x.shape[:-1], None))])[0]


@op(lazy_strings=True)
def StringSplit(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, ...]:
    """Host: works on strings."""
    require_strings(x)

    def split(texts: Array) -> list[Array]:
        parts = [text.split(delimiter or None, maxsplit) for text in texts.flat]
        return [padded_rows(parts, texts, ""), np.reshape(list(map(len, parts)), texts.shape)]

    return tuple(resolver().apply(split, [x], [(STRING, (*x.shape, None)), (INT64, x.shape)]))


@op(lazy_strings=True)
def RegexFullMatch(x: Tensor, *, pattern: str) -> Tensor:
    """Host: works on strings."""
    require_strings(x)
    expression = compiled_pattern(pattern)

    def matches(texts: Array) -> list[Array]:
        found = [bool(expression.fullmatch(matchable(text))) for text in texts.flat]
        return [np.reshape(found, texts.shape)]

    return resolver().apply(matches, [x], [(BOOL, x.shape)])[0].reshape(x.shape)


def require_strings(*tensors: Tensor) -> None:
    require(all(x.dtype == STRING for x in tensors), "it takes strings")


def padded_rows(rows: Sequence[Sequence[str]], like: Array, padding: str) -> Array:
    """The rows along a new last axis of `like`, each as long as the longest."""
    width = max(map(len, rows), default=0)
    check_strings(len(rows) * width)
    table = np.full([len(rows), width], padding, STRING)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table.reshape(*like.shape, width)


def compiled_pattern(pattern: str, *, longest: bool = False) -> Any:
    """ONNX's patterns are RE2's. Python's own `re` can take exponential time over a model's."""
    try:
        import re2  # Few models wait for this import.
    except ImportError as error:
        raise UnsupportedError(
            "regular expressions need google-re2, which wgonnx leaves out before macOS 15.\n"
            "  Install a release that needs no compiler: pip install --only-binary=:all: google-re2"
        ) from error

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise UnsupportedError(f"cannot read the pattern {pattern!r}: {reason}") from None


def matchable(text: str) -> str:
    """Python's strings may hold half a surrogate pair, which is no character to RE2."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"a string is not valid Unicode: {error}") from None
    return text
