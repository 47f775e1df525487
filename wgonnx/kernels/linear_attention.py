"""Linear attention, which keeps each head's state in its lanes while it goes through the tokens."""

from __future__ import annotations

from wgonnx.kernels.recurrent import TRIPS_PER_RUN
from wgonnx.tensor import Dim, Out, Primitive, Target, Tensor, dim, launch_all
from wgonnx.tensor.launches import LANES

SHARE = 4
"""The rows of four columns that a lane of a GPU holds."""
MAX_TEAM = 256
TRIPS_PER_FOLD = 32
"""About the most loop passes that pooling a team's sums takes."""


def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor,
    fade: Tensor,
    rate: Tensor | None,
    *,
    scale: float,
    every_state: bool,
) -> list[Tensor]:
    """The answers, and the states after every token or only after the last.

    query: [row, token, head, reader, depth]. key and fade: [row, token, head, depth].
    value: [row, token, head, width]. past: [row, head, depth, width].
    rate: [row, token, head], for the delta rule.
    """
    slots = query.shape[1] if every_state else 1
    sources = [query, key, value, past, fade, *([] if rate is None else [rate])]
    return [
        _result(out.shape, out.dtype, *sources, scale=scale, slots=slots, number=number)
        for number, out in enumerate(_outputs(query, value, past, slots))
    ]


def _outputs(query: Tensor, value: Tensor, past: Tensor, slots: Dim) -> tuple[Out, Out]:
    y = Out([*query.shape[:-1], value.shape[-1]], value.dtype)
    return y, Out([past.shape[0], slots, *past.shape[1:]], past.dtype)


@Primitive
def _result(
    target: Target,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor,
    fade: Tensor,
    rate: Tensor | None = None,
    *,
    scale: float,
    slots: Dim,
    number: int,
) -> Tensor:
    """One of the two. They make the same launch, and so share it."""
    rows, tokens, heads, readers, _ = query.shape
    depth, quads = int(query.shape[-1]), dim.ceil_div(value.shape[-1], 4)
    # A barrier costs a software adapter more than a long array does.
    wide = min(1 << (max(depth - 1, 0) // SHARE).bit_length(), MAX_TEAM)
    team = target.choose(
        "linear attention", [depth], [1, wide] if target.family == "cpu" else [wide]
    )
    lanes, share = max(team, LANES), -(-depth // team)
    run = max(TRIPS_PER_RUN // int((share + TRIPS_PER_FOLD) * (readers + 3)), 1)
    y, states = _outputs(query, value, past, slots)
    return launch_all(
        "recurrent/linear_attention.wgsl",
        workgroups=dim.ceil_div(rows * heads * quads, lanes // team),
        lanes=lanes,
        steps=dim.ceil_div(tokens, run),
        reread=["query", "key", "fade"],
        work=past.size * (readers + 3) * dim.ceil_div(tokens, dim.ceil_div(tokens, run)),
        query=query,
        key=key,
        value=value,
        past=past,
        fade=fade,
        rate=rate,
        y=y,
        states=states,
        delta=rate is not None,
        scale=scale,
        depth=depth,
        team=team,
        teams=rows * heads * quads,
        in_registers=share <= SHARE,
        tokens=tokens,
        readers=readers,
        heads=heads,
        quads=quads,
        slots=slots,
        run=run,
    )[number]
