"""The matrix product of float64."""

from __future__ import annotations

from wgonnx.kernels.reduce import BUSY_LANES, MAX_PER_LANE, step_work
from wgonnx.tensor import Out, Target, Tensor, broadcast_shapes, dim, launch
from wgonnx.tensor.launches import LANES


def product64(target: Target, a: Tensor, b: Tensor) -> Tensor:
    stacks = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n, matrices = a.shape[-2:], b.shape[-1], dim.product(stacks)
    a, b = (x.expand([*stacks, *x.shape[-2:]]).reshape([matrices, *x.shape[-2:]]) for x in (a, b))
    count = matrices * m * n
    is_idle = dim.hint(count) < BUSY_LANES[target.family] and dim.hint(k) >= 4 * LANES
    team = LANES if is_idle or k > MAX_PER_LANE else 1
    y = launch(
        "product64.wgsl",
        workgroups=dim.ceil_div(count, LANES // team),
        work=count * k * step_work(a.dtype),
        reread=["a", "b"],
        takes_float64=True,
        a=a,
        b=b,
        y=Out([matrices, m, n], a.dtype),
        team=team,
        count=count,
        m=m,
        k=k,
        n=n,
    )
    return y.reshape([*stacks, m, n])
