"""Imports run one way, from the top layer down, and each heavy library has one home."""

import ast
from pathlib import Path

import pytest

import wgonnx

PACKAGE = Path(wgonnx.__file__).parent

LAYERS = [
    {"_version", "errors", "progress", "text", "worker"},
    {"capi", "stops"},
    {"model", "resumable"},
    {"tensor", "summary"},
    {"kernels", "closeness"},
    {"ops", "patterns"},
    {"wgsl"},
    {"compiler"},
    {"extend", "gpu", "preparation"},
    {"blame", "runtime"},
    {"array", "profiling"},
    {"feeds", "tuning"},
    {"session", "ort_settings", "ort_values"},
    {"backend", "ort", "selftest", "tasks"},
    {"report"},
    {"__init__"},
    {"accel", "demo"},
    {"cli"},
    {"__main__"},
]
"""From the bottom up. A part imports only from itself and from layers before its own."""

HOMES = {
    "wgpu": ("wgonnx.gpu", "wgonnx.demo.live"),
    "jinja2": ("wgonnx.wgsl", "wgonnx.tasks.template"),
    "onnxruntime": ("wgonnx.accel.real", "wgonnx.cli.compare", "wgonnx.report.peer"),
    "onnx.reference": ("wgonnx.cli.compare", "wgonnx.selftest"),
}
"""The only importers of each. The last two compute a user's result only where `accel` says so."""

STRANGERS = [
    ("kernels", "onnx"),
    ("kernels", "wgonnx.model"),
    ("patterns", "onnx"),
    ("patterns", "wgonnx.model"),
    ("wgsl", "wgonnx.model"),
    ("wgsl", "wgonnx.ops"),
    ("gpu", "wgonnx.model"),
    ("gpu", "wgonnx.tensor"),
]
"""A part, and something below it of which it must know nothing."""

KNOWN_TO_ALL = {"wgonnx.model.MAX_ELEMENTS", "wgonnx.model.limits.check_table"}


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def imported_by(node):
    """The dotted names that are imported at run time, within functions too."""
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            assert level == 0, "imports are absolute"
            yield from (f"{module}.{alias.name}" for alias in aliases)
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from imported_by(child)


MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
IMPORTS = [
    (module, name)
    for module, path in MODULES.items()
    for name in imported_by(ast.parse(path.read_bytes()))
]
PARTS = {module.split(".")[1] for module in MODULES}


def part_of(name):
    """`wgonnx.ops.shapes` is of `ops`, and `wgonnx.Session` of `__init__`."""
    return next((part for part in name.split(".")[1:2] if part in PARTS), "__init__")


def test_every_part_has_a_layer():
    assert set().union(*LAYERS) == PARTS


def test_imports_run_downwards():
    height = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    upwards = [
        f"{module} imports {name}"
        for module, name in IMPORTS
        if within(name, "wgonnx")
        and part_of(name) != part_of(module)
        and height[part_of(name)] >= height[part_of(module)]
    ]
    assert upwards == []


@pytest.mark.parametrize(("library", "homes"), HOMES.items())
def test_a_library_stays_at_home(library, homes):
    importers = {module for module, name in IMPORTS if within(name, library)}
    assert importers
    assert [module for module in importers if not any(within(module, h) for h in homes)] == []


@pytest.mark.parametrize(("part", "stranger"), STRANGERS)
def test_a_part_knows_no_stranger(part, stranger):
    known = {name for module, name in IMPORTS if part_of(module) == part and within(name, stranger)}
    assert known - KNOWN_TO_ALL == set()
