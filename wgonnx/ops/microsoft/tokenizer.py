"""Cuts text into tokens."""

from __future__ import annotations

from collections.abc import Sequence

from wgonnx.errors import require
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.ops.strings import Array, compiled_pattern, matchable, padded_rows, require_strings
from wgonnx.tensor import Tensor, resolver
from wgonnx.tensor.dtypes import STRING

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"


@op(domain=DOMAIN, lazy_strings=True)
def Tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    """Exports of scikit-learn's text models begin with this.

    Host: works on strings.
    """
    require_strings(x)
    require(bool(separators) != bool(tokenexp), "it needs either separators or tokenexp")
    by_character = tokenexp == "." or tuple(separators) == ("",)
    token = compiled_pattern("(?s)." if by_character else tokenexp, longest=True)
    gaps = [] if by_character else [compiled_pattern(gap, longest=True) for gap in separators]

    def tokens(text: str) -> list[str]:
        pieces = [text] if gaps else [match[0] for match in token.finditer(text)]
        for gap in gaps:
            pieces = [part for piece in pieces for part in gap.split(piece)[:: gap.groups + 1]]
        kept = [piece for piece in pieces if len(piece) >= max(mincharnum, 1)]
        return [_START_OF_TEXT, *kept, _END_OF_TEXT] if mark else kept

    def tokenised(texts: Array) -> list[Array]:
        return [padded_rows([tokens(matchable(text)) for text in texts.flat], texts, pad_value)]

    return resolver().apply(tokenised, [x], [(STRING, (*x.shape, None))])[0]
