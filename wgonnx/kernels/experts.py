"""Products in which each token picks its own matrices, as in a mixture of experts.

The rows that are to be multiplied lie in stacks, and each stack names its expert on the device.
So the ordinary kernels read the chosen weights where they lie, and the host never learns which.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgonnx.kernels.gemm import gemm
from wgonnx.kernels.layout import in_quads
from wgonnx.kernels.matmul import panels_of
from wgonnx.kernels.quantised import Format, Panels, stacked_product
from wgonnx.kernels.reduce import reduce, total
from wgonnx.kernels.scan import scan, tally, true_places
from wgonnx.kernels.sort import sort_keys
from wgonnx.tensor import Dim, Out, Primitive, Target, Tensor, arange, dim, functions, launch
from wgonnx.tensor.dtypes import INT32

MAX_EXPERTS = 1 << 15
"""`favourites` goes through them all in one loop."""
STACK_ROWS = 32
"""The tokens of one expert that read its weights together."""
MAX_LONE_READS = 4
"""Until the average expert has more tokens than this, its stack would be mostly padding."""


@dataclass(frozen=True)
class Stacks:
    """Tokens, laid out for the experts that they have chosen."""

    rows: Tensor
    """[stack, row, feature]"""
    experts: Tensor
    """[stack]. One that is past the last expert marks a stack that is not needed in this run."""
    places: Tensor | None = None
    """[token, choice]: where each lies among all rows, unless they are in that order."""

    def by_token(self, y: Tensor, choices: int) -> Tensor:
        """Results [stack, row, feature] as [token, choice, feature]."""
        count, width = y.shape[0] * y.shape[1], y.shape[2]
        if self.places is None:
            return y.reshape([count // choices, choices, width])
        return y.reshape([count, width]).take(0, self.places)


def favourites(logits: Tensor, count: int) -> Tensor:
    """From [token, expert], the experts with the greatest: [token, count]."""
    tokens, width = logits.shape
    return launch(
        "indexing/favourites.wgsl",
        items=logits.size,
        work=logits.size * width,
        keys=sort_keys(logits).squeeze(2),
        y=Out([tokens, count], INT32),
        width=width,
        quads=dim.ceil_div(width, 4),
        count=count,
    )


def stacked(x: Tensor, chosen: Tensor, experts: int) -> Stacks:
    """For tokens [token, feature], and distinct experts for each: [token, choice]."""
    tokens, choices = chosen.shape
    if tokens * choices <= MAX_LONE_READS * experts:
        return Stacks(x.repeat(0, choices).unsqueeze(1), chosen.flatten())
    wanted = reduce(chosen.equal(arange(experts).append_axes(2)), functions.maximum, [2])
    arrivals = tally(wanted)  # [expert, token]
    sizes = (arrivals.at(1, tokens - 1) + (STACK_ROWS - 1)) / STACK_ROWS
    ends = scan(sizes, functions.add, 0)
    starts = (ends - sizes) * STACK_ROWS
    places = starts.take(0, chosen) + arrivals.pick(chosen, arange(tokens).unsqueeze(1)) - 1

    most = _most_stacks(tokens * choices, experts)
    owners = total((ends <= arange(most).unsqueeze(1)).cast(INT32), [1])
    owner = functions.minimum(owners, experts - 1).unsqueeze(1)
    turns = arange(most * STACK_ROWS).reshape([most, STACK_ROWS]) - starts.take(0, owner)
    queued = true_places(arrivals, tokens).pick(owner, functions.minimum(turns, tokens - 1))
    return Stacks(x.take(0, functions.maximum(queued, 0)).stored(), owners, places)


def _most_stacks(rows: Dim, experts: int) -> Dim:
    """Only the last stack of each expert can have rows to spare."""
    return dim.ceil_div(rows, STACK_ROWS) + experts - 1


@Primitive
def routed_product(target: Target, a: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    """Each stack of [stack, row, K] times its expert's part of [expert, N, K]."""
    panels = panels_of(target, weights.swap(1, 2))
    return gemm(target, in_quads(a), panels, weights.shape[1], weights.constant, chosen=experts)


@Primitive
def routed_blocked_product(
    target: Target,
    a: Tensor,
    experts: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    form: Format,
) -> Tensor:
    """The same for quantised weights, which stay packed."""
    return stacked_product(target, a, Panels.of(form, codes, scales, zeros), experts)
