"""Class probabilities from those of pairs of classes, as LIBSVM works them out."""

from __future__ import annotations

from wgonnx.errors import UnsupportedError
from wgonnx.kernels.reduce import total
from wgonnx.tensor import Out, Tensor, constant, coordinates, launch, where

SWEEPS = 100
TOLERANCE = 0.005
"""LIBSVM's limit and its rule for stopping, which the answer shows in its third digit."""
MAX_CLASSES = 128
"""A sweep over more would outrun old lavapipe's budget of loop passes."""


def couple(beats: Tensor) -> Tensor:
    """`beats[row, i, j]` is the chance of class i, given that it is i or j; 0 where i is j."""
    rows, classes, _ = beats.shape
    if classes > MAX_CLASSES:
        raise UnsupportedError(f"wgonnx gives probabilities for {MAX_CLASSES} classes at most")
    loses = beats.swap(1, 2)
    i, j = coordinates([classes, classes])
    q = where(i.equal(j), total(loses * loses, [2], keep=True), -(beats * loses))
    return launch(
        "ml/coupling.wgsl",
        items=rows,
        steps=SWEEPS,
        work=q.size,
        reread=["q"],
        q=q,
        y=Out([rows, classes], q.dtype, start=constant(1 / int(classes), q.dtype)),
        classes=classes,
        tolerance=TOLERANCE / int(classes),
    )
