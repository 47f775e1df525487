"""Assembles the shader for one dispatch: bindings, accessors, the kernel, and an entry point."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wgonnx.tensor import Dim, Tensor, constant, dim, dtypes
from wgonnx.tensor.division import ravel
from wgonnx.tensor.joins import Pad
from wgonnx.tensor.launches import Kernel
from wgonnx.wgsl import library
from wgonnx.wgsl.bindings import Bindings
from wgonnx.wgsl.body import Body, Places
from wgonnx.wgsl.numbers import Draft, shared_text
from wgonnx.wgsl.storage import Storage
from wgonnx.wgsl.templates import Rendered

GRID_WIDTH = 1 << 15
"""Workgroups are numbered in one line, which is folded at this width to fit WebGPU's limit."""

_BUILTINS = {"subgroup_lane": "subgroup_invocation_id", "subgroup_size": "subgroup_size"}
_STEPS = """\
@group(1) @binding(0) var<uniform> current_step: u32;
fn step_number() -> u32 { return current_step; }"""
_APART = "\f"
_SLICES = "@group(1) @binding(1) var<uniform> current_slice: u32;"


@dataclass(frozen=True)
class Output:
    """Where a kernel's stores go. With an epilogue, `value` is computed from `result`."""

    result: Tensor
    value: Tensor
    storage: Storage


@dataclass(frozen=True, eq=False)
class Dispatch:
    """A kernel, with all that has been fused into its loads and stores."""

    kernel: Kernel
    rendered: Rendered
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Output]
    origin: tuple[str, ...]
    opened: Tensor | None = None
    """The input that this dispatch is there to compute, if it is a plain elementwise one."""

    @property
    def name(self) -> str:
        return str(self.kernel.template).removesuffix(".wgsl").replace("/", "-")


@dataclass(frozen=True)
class Shader:
    source: str
    buffers: tuple[tuple[Storage, bool], ...]
    """What it binds, and whether it writes there."""
    sizes: tuple[Dim | str, ...]
    has_faults: bool
    has_steps: bool
    fused_work: Dim
    """The instructions of its loads and stores, if it visits each element once."""
    entry_points: tuple[str, str]
    """The one in `source`, and the one that takes its place in `sliced_source`."""

    @property
    def sliced_source(self) -> str:
        """The source for work too long for one submit: each dispatch does a slice of the line."""
        return self.source.replace(*self.entry_points)


class Drafted:
    """A dispatch's shader, but for which of its numbers are uniforms."""

    def __init__(self, dispatch: Dispatch, storages: Mapping[Tensor, Storage]) -> None:
        kernel, rendered = dispatch.kernel, dispatch.rendered
        self.bindings = bindings = Bindings(rendered.numbers)
        for output in dispatch.outputs.values():
            bindings.of(output.storage, writable=True)
        accessors = _Accessors(dispatch, storages, bindings)
        functions = [accessors.write(verb, name) for verb, name in rendered.accessors]
        entries = [_entry_point(kernel, rendered, bindings, sliced=x) for x in (False, True)]
        self.has_steps = not dim.same(kernel.steps, 1) or "step_number()" in rendered.text
        self.fused_work = dim.total(accessors.work.values())
        body = "\n\n".join([*[_STEPS] * self.has_steps, *functions, rendered.text])
        self.draft = Draft(_APART.join([body, *entries]), bindings.numbers)
        self.outline = bindings.text(0), kernel.in_range, self.draft.outline
        """Equal for those that can share a pipeline."""


def finish(alike: Sequence[Drafted]) -> list[Shader]:
    """The shaders of drafts that have one outline. All have the same source."""
    text, sizes = shared_text([x.draft for x in alike])
    body, entry, sliced_entry = text.split(_APART)
    source = "\n\n".join([alike[0].bindings.text(len(sizes[0])), body, entry])
    if "<f16>" in source:
        source = f"enable f16;\n\n{source}"
    source = f"{source}\n\n{library.needed_by(source)}\n"
    return [
        Shader(
            source=source,
            buffers=tuple((b.storage, b.writable) for b in x.bindings.buffers.values()),
            sizes=values,
            has_faults=x.bindings.has_faults,
            has_steps=x.has_steps,
            fused_work=x.fused_work,
            entry_points=(entry, f"{_SLICES}\n\n{sliced_entry}"),
        )
        for x, values in zip(alike, sizes, strict=True)
    ]


def _entry_point(kernel: Kernel, rendered: Rendered, bindings: Bindings, *, sliced: bool) -> str:
    signature = re.search(r"fn kernel\(([^)]*)\)", rendered.text)
    assert signature, f"{kernel.template} has no fn kernel"
    extras = [name for name in re.findall(r"(\w+):", signature[1]) if name in _BUILTINS]
    builtins = "".join(f", @builtin({_BUILTINS[name]}) {name}: u32" for name in extras)
    builtins += ", @builtin(num_workgroups) grid: vec3u" * sliced
    first = "current_slice * grid.x" if sliced else f"id.y * {GRID_WIDTH}u"
    items = dict(kernel.parameters).get("items")
    if items is not None:
        call = f"let item = group * LANES + lane;\n    if (item < {bindings.word(items, 'items')}) "
        call += f"{{ kernel({', '.join(['item', *extras])}); }}"
    else:
        call = f"kernel({', '.join(['group', 'lane', *extras])});"
        call = f"if (group < {bindings.word(kernel.workgroups, 'groups')}) {{ {call} }}"
    return f"""\
@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32{builtins}) {{
    let group = {first} + id.x;
    unknown_zero = id.z;
    {call}
}}"""


class _Accessors:
    """Writes `load_x`, `store4_y` and their kin. The 4 means: the last coordinate counts quads."""

    def __init__(
        self, dispatch: Dispatch, storages: Mapping[Tensor, Storage], bindings: Bindings
    ) -> None:
        self.dispatch, self.storages, self.bindings = dispatch, storages, bindings
        self.work: dict[str, Dim] = {}

    def write(self, verb: str, name: str) -> str:
        output = self.dispatch.outputs.get(name)
        tensor = output.result if output else self.dispatch.inputs[name]
        by_fours = verb.endswith("4")
        element = dtypes.wgsl(tensor.dtype)
        value_type = f"vec4<{element}>" if by_fours else element
        parameters = [f"i{axis}: u32" for axis in range(tensor.rank)]
        places = _places(tensor, by_fours=by_fours)
        is_store = verb.startswith("store")
        opened = (output.value if is_store else None) if output else self.dispatch.opened
        is_hot = not is_store and self.dispatch.kernel.template != "elementwise.wgsl"
        bakes = is_hot and not self.dispatch.kernel.unbaked
        body = Body(
            self.bindings, self.storages, opened, rank=tensor.rank, is_hot=is_hot, bakes=bakes
        )
        returns = ""
        if verb.startswith(("load", "apply")):
            parameters += [f"value: {'vec4f' if by_fours else 'f32'}"] * verb.startswith("apply")
            values = self._load(body, tensor, output, places)
            body.add(f"return {value_type}({', '.join(values)});")
            returns = f" -> {value_type}"
        elif is_store:
            assert output, f"{name} is not an output"
            parameters.append(f"value: {value_type}")
            self._store(body, output, places)
        else:
            assert output, f"{name} is not an output"
            binding = self.bindings.of(output.storage)
            swaps = verb == "atomicCompareExchangeWeak"
            operands = ["expected", "value"] if swaps else ["value"]
            parameters += [f"{operand}: {binding.word}" for operand in operands]
            address = body.index(ravel(places[0], tensor.shape))
            body.add(f"return {binding.call(verb, address, *operands)};")
            returns = f" -> {'bool' if swaps else binding.word}"
        self.work[name] = body.work // len(places) * tensor.size
        return "\n".join(
            [f"fn {verb}_{name}({', '.join(parameters)}){returns} {{", *body.lines, "}"]
        )

    def _load(self, body: Body, tensor: Tensor, output: Output | None, places: Places) -> list[str]:
        if output:
            return body.read(output.storage, places)
        if len(places) > 1 and not dim.multiple_of(tensor.shape[-1], 4):
            # Built by hand, since `pad` might fold it into a constant that has no buffer.
            shape = (*tensor.shape[:-1], dim.ceil_div(tensor.shape[-1], 4) * 4)
            tensor = Pad(tensor, constant(0, tensor.dtype), (0,) * tensor.rank, shape)
        return body.values(tensor, places)

    def _store(self, body: Body, output: Output, places: Places) -> None:
        binding, shape = self.bindings.of(output.storage), output.result.shape
        given = ["value"] if len(places) == 1 else [f"value.{part}" for part in "xyzw"]
        if len(places) > 1 and not dim.multiple_of(shape[-1], 4):
            for place, value in zip(places, given, strict=True):
                with body.block(f"if ({body.below(place[-1], shape[-1])})"):
                    body.given(output.result, (place,), [value])
                    (final,) = body.values(output.value, (place,))
                    body.add(f"{binding.call('set', body.address(ravel(place, shape)), final)};")
            return
        body.given(output.result, places, given)
        values = body.values(output.value, places)
        addresses = [ravel(place, shape) for place in places]
        if len(places) > 1 and output.storage.bits <= 32:
            quad = f"vec4({', '.join(values)})"
            quad = f"pack_halves({quad})" if output.storage.halved else quad
            body.add(f"{binding.call('set4', body.address(addresses[0] // 4), quad)};")
        else:
            for address, value in zip(addresses, values, strict=True):
                body.add(f"{binding.call('set', body.address(address), value)};")


def _places(tensor: Tensor, *, by_fours: bool) -> Places:
    shape: list[Dim] = list(tensor.shape)
    if by_fours:
        shape[-1] = dim.ceil_div(shape[-1], 4)
    place = tuple(dim.index(f"i{axis}", size) for axis, size in enumerate(shape))
    return tuple((*place[:-1], 4 * place[-1] + k) for k in range(4)) if by_fours else (place,)
