"""The compiler from end to end. Each stage is a function from one immutable value to the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from wgonnx.compiler.capture import Request, capture
from wgonnx.compiler.computation import Computation
from wgonnx.compiler.fuse import fuse
from wgonnx.compiler.generate import generate
from wgonnx.compiler.guards import Guards
from wgonnx.compiler.lower import lower
from wgonnx.compiler.memory import MemoryPlan, plan_memory
from wgonnx.compiler.plan import Ending, Plan, VariantChoices
from wgonnx.compiler.simplify import simplify
from wgonnx.errors import catching_bugs
from wgonnx.tensor import Shape, Target, Tensor, dim, switches

A = TypeVar("A")
B = TypeVar("B")


@dataclass(frozen=True)
class Options:
    """All that a session has chosen. To change one is to make another."""

    target: Target
    disabled: frozenset[str] = frozenset()
    """The optimisations that are switched off."""
    poison: bool = False
    """Whether to fill buffers with NaN bits before use, to expose reads of stale memory."""
    watch: Callable[[str, object], None] = lambda stage, value: None
    """Is shown what each stage of a plan has made."""


def compile_plan(request: Request, options: Options) -> Plan:
    try:
        return _compile(request, Guards(is_wary=request.is_wary), options)
    except dim.TooIntricateError:
        return _compile(request, Guards(pins=True), options)


def _compile(request: Request, guards: Guards, options: Options) -> Plan:
    asked: dict[tuple[str, Shape], None] = {}
    options = replace(options, target=replace(options.target, asked=asked))
    with dim.consulting(guards), switches.without(options.disabled):
        with catching_bugs("the trace stage"):
            traced, ending = capture(request, guards)
        options.watch("trace", traced)
        simplified = _stage("simplify", simplify, traced, options)
        lowered = _stage("lower", lower, simplified, options)
        memory = _back_end(lowered, options)
    checker = guards.checker()  # Last, since every stage may add guards.
    return Plan(memory, ending, checker, VariantChoices(asked, options.target.advisor, checker))


def compile_tensor(x: Tensor, guards: Guards, options: Options) -> Plan:
    """A plan that stores one lowered tensor, such as a weight that must be computed."""
    with dim.consulting(guards), switches.without(options.disabled):
        memory = _back_end(Computation((x,), precomputes=False), Options(options.target))
    checker = guards.checker()
    return Plan(memory, Ending(), checker, VariantChoices((), None, checker))


def _back_end(lowered: Computation, options: Options) -> MemoryPlan:
    schedule = _stage("fuse", fuse, lowered, options)
    shaders = _stage("generate", generate, schedule, options)
    return _stage("memory", plan_memory, shaders, options)


def _stage(name: str, function: Callable[[A, Target], B], value: A, options: Options) -> B:
    with catching_bugs(f"the {name} stage"):
        result = function(value, options.target)
    options.watch(name, result)
    return result
