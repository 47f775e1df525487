"""The geometry of a sliding window, which convolutions and pools describe alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wgonnx.errors import require, require_fit
from wgonnx.model import MAX_ELEMENTS
from wgonnx.tensor import Dim, Tensor, dim

AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]
    """Before and after, as the model asks. With `ceil_mode` a last window may overhang these."""
    counts: tuple[Dim, ...]
    """How many places the window takes: the size of the output."""

    @classmethod
    def over(
        cls,
        sizes: Sequence[Dim],
        kernel: Sequence[int],
        *,
        auto_pad: str = "NOTSET",
        strides: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        ceil_mode: int = 0,
    ) -> Window:
        rank = len(sizes)
        strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
        pads = pads or (0,) * 2 * rank
        require(auto_pad in AUTO_PADS, f"auto_pad is {auto_pad!r}")
        require(rank > 0, "the input needs a batch axis, a channel axis and a spatial one")
        for name, values in (("kernel", kernel), ("strides", strides), ("dilations", dilations)):
            valid = len(values) == rank and min(values) > 0
            require(valid, f"{name} must be {rank} positive numbers, not {list(values)}")
        require(len(pads) == 2 * rank, f"pads must be {2 * rank} numbers, not {list(pads)}")
        require(min(pads) >= 0, f"pads {list(pads)} must not be negative")

        widths: list[tuple[Dim, Dim]] = []
        counts: list[Dim] = []
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            span = (kernel[axis] - 1) * dilations[axis] + 1
            if auto_pad.startswith("SAME"):
                count = dim.ceil_div(size, stride)
                needed = dim.maximum((count - 1) * stride + span - size, 0)
                half = needed // 2 if auto_pad == "SAME_UPPER" else needed - needed // 2
                widths.append((half, needed - half))
            else:
                before, after = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[axis + rank])
                widths.append((before, after))
                count = (size + before + after - span) // stride + 1
                if ceil_mode:  # A window that would start in the trailing padding is dropped.
                    count = dim.ceil_div(size + before + after - span, stride) + 1
                    count = dim.minimum(count, dim.ceil_div(size + before, stride))
            require_fit(count >= 0, f"a window of {span} does not fit an axis of size {size}")
            counts.append(count)
        return cls(tuple(kernel), tuple(strides), tuple(dilations), tuple(widths), tuple(counts))

    def covered(self, axis: int, places: Dim) -> Dim:
        """How many elements of an axis, padding included, so many places of the window reach."""
        span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
        return (places - 1) * self.strides[axis] + span


def kernel_of(w: Tensor, x: Tensor, kernel_shape: Sequence[int] | None) -> tuple[int, ...]:
    """The window of a convolution's weights, which an attribute may state once more."""
    require(x.rank == w.rank, "the input and the weights must have one rank")
    kernel = tuple(map(int, w.shape[2:]))
    require(not kernel_shape or kernel_shape == kernel, "kernel_shape is not that of the weights")
    return kernel


def any_image(x: Tensor) -> list[int]:
    """Sizes that every window fits, for an op whose window slides over its output."""
    return [MAX_ELEMENTS] * (x.rank - 2)
