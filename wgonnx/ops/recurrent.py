"""RNN, GRU and LSTM. All inputs are projected by one matrix product, ahead of the recurrence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wgonnx.errors import require
from wgonnx.kernels.matmul import matmul
from wgonnx.kernels.recurrent import ACTIVATIONS, Cell, recur
from wgonnx.ops.checks import require_shape
from wgonnx.ops.registry import op
from wgonnx.tensor import (
    Dim,
    Tensor,
    checked,
    constant,
    coordinates,
    dim,
    full,
    functions,
    stack,
    where,
)
from wgonnx.tensor.dtypes import FLOAT32, INT32

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@op
def RNN(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    layer = _Layer.of("RNN", x, w, r, bias, direction, hidden_size, layout)
    cell = layer.cell(["Tanh"], activations, activation_alpha, activation_beta, clip)
    return layer.run(cell, sequence_lens, [initial_h])


@op
def GRU(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    layer = _Layer.of("GRU", x, w, r, bias, direction, hidden_size, layout)
    cell = layer.cell(["Sigmoid", "Tanh"], activations, activation_alpha, activation_beta, clip)
    # The candidate's recurrent bias may be subject to the reset gate, so the cell adds it.
    candidate_bias = layer.biases.at(1, 1).slice(-1, 2, 1)
    others = constant([[[1, 1, 1]], [[1, 1, 0]]], FLOAT32)
    layer = replace(layer, biases=layer.biases * others, extras=candidate_bias)
    return layer.run(
        replace(cell, resets_first=not linear_before_reset), sequence_lens, [initial_h]
    )


@op
def LSTM(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    layer = _Layer.of("LSTM", x, w, r, bias, direction, hidden_size, layout)
    usual = ["Sigmoid", "Tanh", "Tanh"]
    cell = layer.cell(usual, activations, activation_alpha, activation_beta, clip)
    directions, width, _ = layer.extras.shape
    extras = _operand(peepholes, "P", [directions, 3 * width]).reshape([directions, 3, width])
    layer = replace(layer, extras=extras.swap(1, 2))
    return layer.run(
        replace(cell, coupled=input_forget != 0), sequence_lens, [initial_h, initial_c]
    )


@dataclass(frozen=True)
class _Layer:
    """A node's operands, with time as their first axis and gates as their last."""

    kind: str
    backwards: tuple[bool, ...]
    batch_first: bool
    x: Tensor
    w: Tensor
    """[feature, direction, unit, gate]"""
    r: Tensor
    """[direction, unit, earlier unit, gate]"""
    biases: Tensor
    """[direction, 2, unit, gate]"""
    extras: Tensor

    @classmethod
    def of(
        cls,
        kind: str,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None,
        direction: str,
        hidden_size: int | None,
        layout: int,
    ) -> _Layer:
        require(direction in _BACKWARDS, f"unknown direction {direction!r}")
        require(x.rank == r.rank == 3, "X and R must have 3 axes")
        count, gates = len(_BACKWARDS[direction]), _GATES[kind]
        features, width = x.shape[2], hidden_size or r.shape[2]
        w = _operand(w, "W", [count, gates * width, features])
        r = _operand(r, "R", [count, gates * width, width])
        bias = _operand(bias, "B", [count, 2 * gates * width])
        return cls(
            kind,
            _BACKWARDS[direction],
            batch_first=layout != 0,
            x=x.swap(0, 1) if layout else x,
            w=w.reshape([count, gates, width, features]).swap(1, 3).move(1, 0),
            r=r.reshape([count, gates, width, width]).move(1, -1),
            biases=bias.reshape([count, 2, gates, width]).swap(2, 3),
            extras=full([count, width, 1], 0, FLOAT32),
        )

    def cell(
        self,
        usual: Sequence[str],
        names: Sequence[str],
        alphas: Sequence[float],
        betas: Sequence[float],
        clip: float | None,
    ) -> Cell:
        """The alphas and betas go, in order, to the functions that take one."""
        each, count = len(usual), len(usual) * len(self.backwards)
        names = names or [*usual, *usual]
        require(len(names) in (count, 2 * each), f"it needs {count} activations, not {len(names)}")
        require(clip is None or clip > 0, f"clip is {clip}, but must be positive")
        given = iter(alphas), iter(betas)
        chosen = []
        for name in names[:count]:
            require(name.lower() in ACTIVATIONS, f"unknown activation {name!r}")
            chosen.append((name.lower(), tuple(map(next, given, ACTIVATIONS[name.lower()]))))
        by_direction = tuple(tuple(chosen[n : n + each]) for n in range(0, count, each))
        return Cell(self.kind, by_direction, clip)

    def run(
        self, cell: Cell, sequence_lens: Tensor | None, starts: Sequence[Tensor | None]
    ) -> tuple[Tensor, ...]:
        """The hidden state at each time, then the last value of each state."""
        (length, rows, _), (directions, width, _) = self.x.shape, self.extras.shape
        shape = [rows, directions, width] if self.batch_first else [directions, rows, width]
        initial = stack([_operand(start, "an initial state", shape) for start in starts], 0)
        initial = initial.swap(1, 2) if self.batch_first else initial
        lengths = None if sequence_lens is None else _lengths(sequence_lens, rows, length)

        fed = self._in_order_of_steps(self._projected(), lengths)
        states = recur(cell, fed, self.r, initial, self.extras)
        y = self._in_order_of_steps(states.at(1, 0), lengths)
        if length == 0:
            last = full(initial.shape, 0, FLOAT32)
        elif lengths is None:
            last = states.at(0, length - 1)
        else:
            lengths = lengths.unsqueeze(1)
            y = where(coordinates(y.shape)[0] < lengths, y, 0)
            final = functions.maximum(lengths - 1, 0)
            last = where(lengths > 0, states.pick(final, *coordinates(initial.shape)), 0)
        if self.batch_first:
            y, last = y.move(2, 0), last.swap(1, 2)
        results = y, *(last.at(0, state) for state in range(len(starts)))
        return tuple(result.cast(self.x.dtype) for result in results)

    def _projected(self) -> Tensor:
        """The input's share of each gate: [time, direction, row, unit, gate]."""
        features, *gates = self.w.shape
        product = matmul(self.x.cast(FLOAT32), self.w.reshape([features, dim.product(gates)]))
        bias = self.biases.at(1, 0) + self.biases.at(1, 1)
        return (product + bias.flatten()).reshape([*self.x.shape[:2], *gates]).swap(1, 2)

    def _in_order_of_steps(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Reverse each sequence of [time, direction, row, ...] where its direction is backwards."""
        if not any(self.backwards):
            return x
        time, direction, *others = coordinates(x.shape)
        ends = x.shape[0] if lengths is None else lengths.reshape(others[0].shape)
        flipped = (direction >= self.backwards.index(True)) & (time < ends)
        return x.pick(where(flipped, ends - time - 1, time), direction, *others)


def _operand(x: Tensor | None, name: str, shape: Sequence[Dim]) -> Tensor:
    """As float32, and zero if it is left out."""
    if x is None:
        return full(shape, 0, FLOAT32)
    require_shape(x, name, shape)
    return x.cast(FLOAT32)


def _lengths(lengths: Tensor, rows: Dim, longest: Dim) -> Tensor:
    require_shape(lengths, "sequence_lens", [rows])
    valid = (lengths >= 0) & (lengths <= longest)
    return checked(lengths, valid, "a value of sequence_lens is out of range").cast(INT32)
