"""Mixtures of experts: each token goes through the few small networks that its router favours."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from wgonnx.errors import require, require_fit
from wgonnx.kernels.experts import MAX_EXPERTS, favourites, stacked
from wgonnx.kernels.reduce import total
from wgonnx.kernels.rows import softmax
from wgonnx.kernels.sort import along_rows
from wgonnx.ops import activations
from wgonnx.ops.checks import require_floats, require_rank, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.microsoft.expert_weights import Layer, Quantisation, float_layer
from wgonnx.ops.registry import attributes_of, op
from wgonnx.tensor import Tensor, arange, dim, full, functions, where
from wgonnx.tensor.dtypes import FLOAT32
from wgonnx.text import shape_text

MIXER_MARGIN = 0.02
"""The sparse mixer weighs an expert against those whose logits are within this share of its own."""

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": activations.Relu,
    "relu2": lambda x: activations.Relu(x) * activations.Relu(x),
    "silu": activations.Swish,
    "gelu": partial(activations.Gelu, approximate="tanh"),
}
_GATED = ("swiglu", "geglu")


class _Mixture:
    """What MoE and QMoE have in common, which is all but the form of their weights."""

    def __init__(
        self,
        *,
        k: int = 1,
        normalize_routing_weights: int = 0,
        use_sparse_mixer: int = 0,
        activation_type: str = "relu",
        activation_alpha: float = 1.0,
        activation_beta: float = 0.0,
        swiglu_fusion: int = 0,
        swiglu_limit: float = math.inf,
        swiglu_limit_after_activation: int = 0,
    ) -> None:
        known = [*_ACTIVATIONS, *_GATED]
        fault = f"activation_type must be one of {', '.join(known)}, not {activation_type!r}"
        require(activation_type in known, fault)
        require(swiglu_fusion in (0, 1, 2), f"swiglu_fusion must be 0, 1 or 2, not {swiglu_fusion}")
        require(k == 2 or not use_sparse_mixer, f"the sparse mixer picks 2 experts, but k is {k}")
        self._k, self._normalises, self._is_sparse = k, normalize_routing_weights, use_sparse_mixer
        self._activation, self._fusion = activation_type, swiglu_fusion
        self._alpha, self._beta, self._limit = activation_alpha, activation_beta, swiglu_limit
        self._limits_late = swiglu_limit_after_activation

    def is_fused(self, fc3: Tensor | None) -> bool:
        """Whether the first layer gives the gates too. The first exports left that unsaid."""
        is_gated = self._activation in _GATED
        require(fc3 is None or not (is_gated and self._fusion), "a fused gate takes no fc3")
        return is_gated and fc3 is None

    def routed(
        self, logits: Tensor, given: Tensor | None = None, *, among_chosen: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The experts of each token, and their shares in its result: both [token, k]."""
        count, logits = int(logits.shape[1]), logits.cast(FLOAT32)
        require(0 < self._k <= count, f"k is {self._k}, but there are {count} experts")
        require(count <= MAX_EXPERTS, f"it has more than {MAX_EXPERTS:,} experts")
        chosen = favourites(logits, self._k)
        if given is not None:
            require_shape(given, "router_weights", logits.shape)
            shares = along_rows(given.cast(FLOAT32), chosen)
            if self._normalises:
                whole = total(shares, [1], keep=True)
                shares = where(whole.equal(0), 0, shares / whole)
            return chosen, shares
        if self._is_sparse:
            return chosen, _sparse_shares(logits, chosen)
        if self._normalises or among_chosen:
            return chosen, softmax(along_rows(logits, chosen), [1])
        return chosen, along_rows(softmax(logits, [1]), chosen)

    def mixed(
        self, x: Tensor, chosen: Tensor, shares: Tensor, fc1: Layer, fc2: Layer, fc3: Layer | None
    ) -> Tensor:
        if x.size == 0:
            return full(x.shape, 0, x.dtype)
        tokens = x.cast(FLOAT32).reshape([chosen.shape[0], x.shape[-1]])
        stacks = stacked(tokens, chosen, fc1.count)
        linear = None if fc3 is None else fc3(stacks.rows, stacks.experts)
        inner = self._activated(fc1(stacks.rows, stacks.experts), linear)
        results = stacks.by_token(fc2(inner, stacks.experts), self._k)
        return total(results * shares.unsqueeze(2), [1]).reshape(x.shape).cast(x.dtype)

    def _activated(self, gate: Tensor, linear: Tensor | None) -> Tensor:
        if self._activation not in _GATED:
            gate = _ACTIVATIONS[self._activation](gate)
            return gate if linear is None else gate * linear
        if linear is None:
            half = gate.shape[2] // 2
            second, step = (half, 1) if self._fusion == 2 else (1, 2)
            gate, linear = gate.slice(2, 0, half, step), gate.slice(2, second, half, step)
        if self._activation == "geglu":
            return _ACTIVATIONS["gelu"](gate) * linear
        swish = partial(activations.Swish, alpha=self._alpha)
        if (limit := self._limit) == math.inf:
            return swish(gate) * (linear + self._beta)
        if self._limits_late:
            gate = functions.minimum(swish(gate), limit)
        else:
            gate = swish(functions.minimum(gate, limit))
        return gate * (functions.clamp(linear, -limit, limit) + self._beta)


def _sparse_shares(logits: Tensor, chosen: Tensor) -> Tensor:
    """A softmax for each of the two, over its near rivals. The first is no rival of the second."""
    own, others = along_rows(logits, chosen).unsqueeze(2), logits.unsqueeze(1)
    is_far = own - others > functions.maximum(functions.absolute(others), own) * MIXER_MARGIN
    is_first = arange(logits.shape[1]).equal(chosen.slice(1, 0, 1).unsqueeze(2))
    is_out = is_far | (is_first & arange(2).unsqueeze(1).equal(1))
    return 1 / total(where(is_out, 0, functions.exp(others - own)), [2])


def _sizes(x: Tensor, logits: Tensor, *weights: Tensor | None) -> tuple[int, int]:
    """The number of experts, and the width of a token."""
    require_floats(x, logits)
    require(x.rank in (2, 3), f"the input must have 2 or 3 axes, not shape {shape_text(x.shape)}")
    for number, layer in enumerate(weights, 1):
        require_rank(layer, f"fc{number}_experts_weights", 3)
        require(layer is None or layer.size > 0, f"fc{number}_experts_weights is empty")
    assert weights[0] is not None
    count = int(weights[0].shape[0])
    require_shape(logits, "router_probs", [dim.product(x.shape[:-1]), count])
    require_fit(x.shape[-1] > 0, "the tokens have no features")
    return count, int(x.shape[-1])


@op(domain=DOMAIN, attributes=attributes_of(_Mixture.__init__))
def MoE(
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    mixture = _Mixture(**attributes)
    count, width = _sizes(x, router_probs, fc1, fc2, fc3)
    inner = int(fc2.size) // (count * width)
    return mixture.mixed(
        x,
        *mixture.routed(router_probs),
        float_layer("fc1", (count, inner * (1 + mixture.is_fused(fc3)), width), fc1, fc1_bias),
        float_layer("fc2", (count, width, inner), fc2, fc2_bias),
        None if fc3 is None else float_layer("fc3", (count, inner, width), fc3, fc3_bias),
    )


@op(domain=DOMAIN, attributes=attributes_of(_Mixture.__init__))
def QMoE(
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_scales: Tensor | None,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_scales: Tensor | None = None,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    fc1_zero_points: Tensor | None = None,
    fc2_zero_points: Tensor | None = None,
    fc3_zero_points: Tensor | None = None,
    router_weights: Tensor | None = None,
    fc1_global_scale: Tensor | None = None,
    fc2_global_scale: Tensor | None = None,
    fc1_act_scale: Tensor | None = None,
    fc2_act_scale: Tensor | None = None,
    fc1_act_block_scale: Tensor | None = None,
    fc2_act_block_scale: Tensor | None = None,
    *,
    quant_type: str = "int",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    **attributes: Any,
) -> Tensor:
    """Limits: activations are never rounded, whatever `accuracy_level` or their scales say. No
    integer weights packed for CUDA. Without `router_weights`, the shares of the chosen experts
    always add up to 1, as on ONNX Runtime's CPU and WebGPU providers.
    """
    mixture = _Mixture(**attributes)
    count, width = _sizes(x, router_probs, fc1, fc2, fc3)
    first, second, third = (
        Quantisation(
            quant_type, expert_weight_bits if bits is None else bits, block_size, weights_prepacked
        )
        for bits in (fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits)
    )
    inner = second.count_in(fc2) // (count * width)
    shape = count, inner * (1 + mixture.is_fused(fc3)), width
    return mixture.mixed(
        x,
        *mixture.routed(router_probs, router_weights, among_chosen=True),
        first.layer("fc1", shape, fc1, fc1_bias, fc1_scales, fc1_zero_points, fc1_global_scale),
        second.layer(
            "fc2",
            (count, width, inner),
            fc2,
            fc2_bias,
            fc2_scales,
            fc2_zero_points,
            fc2_global_scale,
        ),
        None
        if fc3 is None
        else third.layer(
            "fc3", shape, fc3, fc3_bias, fc3_scales, fc3_zero_points, fc1_global_scale
        ),
    )
