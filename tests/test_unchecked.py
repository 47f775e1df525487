"""Shaders that run without wgpu's checks keep their own indices in range."""

import ast
import gc
import re
from dataclasses import replace

import numpy as np
import pytest

import wgonnx
from support import assert_same, check_node, one_node, ort_oracle, parse, random
from wgonnx.compiler import generate
from wgonnx.gpu import shortcuts
from wgonnx.gpu.device import open_device
from wgonnx.selftest.families import FAMILIES
from wgonnx.selftest.runner import outcomes_of
from wgonnx.wgsl import shader
from wgonnx.wgsl.body import Body
from wgonnx.wgsl.constants import value_of
from wgonnx.wgsl.unrolling import unrolled

FAULT = "a kernel has strayed"
AUDITED = """
var<private> strayed = false;
fn audited(index: u32, count: u32) -> u32 {
    strayed |= index >= count;
    return min(index, count - 1u);
}"""


def audited(text, array, count):
    """With every index into this array passed through the function above."""
    for use in reversed(list(re.finditer(rf"\b{array}\[", text))):
        depth, end = 1, use.end()
        while depth:
            depth, end = depth + {"[": 1, "]": -1}.get(text[end], 0), end + 1
        text = f"{text[: use.end()]}audited({text[use.end() : end - 1]}, {count}){text[end - 1 :]}"
    return text


@pytest.fixture
def audit(monkeypatch):
    """An index out of range, in a buffer or in workgroup memory, makes the run fail."""
    plain_entry, plain_finish = shader._entry_point, generate.finish

    def entry_point(kernel, rendered, bindings, **options):
        """Each index is held against its tensor's size, which is often far below its buffer's."""
        entry = plain_entry(kernel, rendered, bindings, **options)
        if not kernel.in_range:
            return entry
        lines = [AUDITED]
        for storage, binding in bindings.buffers.items():
            cell = max(4, storage.bits // 8) * (binding.words if binding.is_wide else 1)
            count = bindings.word((storage.bytes + cell - 1) // cell, storage)
            lines.append(f"fn cells_of_{binding.name}_0() -> u32 {{ return {count}; }}")
        report = f"if (strayed) {{ raise_fault({bindings.word(FAULT)}, vec3u()); }} }}"
        return "\n".join([*lines, entry[:-1] + report])

    def with_audits(made):
        text = made.source
        arrays = {array: f"cells_of_{array}()" for array in re.findall(r"fn cells_of_(\w+)", text)}
        if arrays:
            arrays.update(re.findall(r"var<workgroup> (\w+): array<.*, ([^,]+)>;", text))
        for array, count in arrays.items():
            text = audited(text, array, count)
        return replace(made, source=text)

    monkeypatch.setattr(shader, "_entry_point", entry_point)
    monkeypatch.setattr(generate, "finish", lambda alike: [*map(with_audits, plain_finish(alike))])


@pytest.mark.parametrize(
    "name", ["matmul", "quantised", "experts", "convolution", "reduction", "attention"]
)
def test_no_variant_strays(audit, retarget, name):
    retarget(family="gpu")
    outcomes = [outcome for case in FAMILIES[name]() for outcome in outcomes_of(case)]
    assert [(o.case, o.variants, o.fault) for o in outcomes if o.fault] == []


def test_the_audit_finds_a_read_of_padding(audit, monkeypatch):
    monkeypatch.setattr(Body, "_may_stray", property(lambda _: False, lambda *_: None), False)
    with pytest.raises(wgonnx.InputError, match=FAULT):
        check_node("Conv", [random(1, 4, 5, 5), random(4, 4, 3, 3)], pads=[1] * 4)


@pytest.mark.parametrize(("setting", "checked"), [("", []), ("1", ["softmax"])])
def test_the_switch(monkeypatch, setting, checked):
    monkeypatch.setenv("WGONNX_CHECKED", setting)
    device, labels = open_device(), []
    create = device.raw.create_shader_module
    monkeypatch.setattr(
        device.raw, "create_shader_module", lambda **o: labels.append(o["label"]) or create(**o)
    )
    model, feeds = one_node("Softmax", [random(3, 7)])
    results = wgonnx.Session(model, device=device.raw).run(feeds)
    assert_same(list(results.values()), ort_oracle(model).run(None, feeds))
    assert labels == checked


def test_without_the_private_parts_modules_are_checked(monkeypatch):
    monkeypatch.delattr("wgpu.backends.wgpu_native._api.new_struct_p")
    assert shortcuts.unchecked_modules.__wrapped__() is shortcuts.checked_module


def test_an_index_from_a_feed_is_still_checked(audit):
    graph = "g (int64[3, 8] i) => (y) { x = Gather(table, i)  y = Softmax(x) }"
    session = wgonnx.Session(parse(graph, table=random(5000)))
    with pytest.raises(wgonnx.InputError, match="out of range for an axis of size 5000"):
        session.run({"i": np.full((3, 8), 2**31 - 1)})


def test_unrolling():
    loops = "@unroll for (var a = 0u; a < N / 2u; a++) { @unroll for (var b = 0u; b < 1u; b++) {"
    once = " { const b = 0u; if (a > b) { f(); } } }"
    assert unrolled(f"const N = 4u; {loops} if (a > b) {{ f(); }} }} }} end") == (
        f"const N = 4u; {{ const a = 0u;{once} {{ const a = 1u;{once} end"
    )


def test_constants_are_worked_out_while_other_code_parses_python():
    """A collection may run a finaliser, or let another thread in, at any allocation."""

    def interrupt(*_):
        ast.parse("1")

    definitions = {"LANES": "64u", "ACROSS": "1 + 2i", "DOWN": "LANES / ACROSS"}
    thresholds = gc.get_threshold()
    gc.callbacks.append(interrupt)
    gc.set_threshold(1)
    try:
        assert value_of("2u * (DOWN - 1u) / ACROSS", definitions) == 13
        assert value_of("LANES / 3u * 3u", definitions) == 63
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(interrupt)
