"""The rules that keep shaders right on drivers that we cannot run, and models out of our code."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import wgonnx
from shader_lint import complaints
from support import Counting, assert_same, check, check_node, ort_oracle, parse, random
from wgonnx.compiler import evaluators
from wgonnx.gpu.device import default_device, open_device
from wgonnx.gpu.pipelines import Layout
from wgonnx.tensor.launches import Kernel
from wgonnx.wgsl import templates
from wgonnx.wgsl.workgroup import workgroup_bytes


@pytest.mark.parametrize(
    ("source", "is_sound"),
    [
        ("var sum: f32;", False),
        ("var sums: array<vec4f, 4>;", False),
        ("var sum: f32 = 0.0; var sums = array<f32, 4>();", True),
        ("var<workgroup> sums: array<f32, 4096>;", True),
        ("var<workgroup> sums: array<f32, 4097>;", False),
        ("return x != x;", False),
        ("struct S { n: u32, on: bool } let s = S(min(a, b), p | q);", False),
        ("struct S { n: u32, on: bool } let s = S(min(a, b) | 1u, p || q);", True),
        ("return dot4I8Packed(a, b) + dot4I8Packed(a, c);", False),
        ("return tanh(x);", False),
        ("return tanh_f32(x);", True),
        ("if (a) {} else {} " * 40, True),
        ("if (a) {}" + " else if (a) {}" * 40, False),
        ("if (a) {" * 40 + "}" * 40, False),
    ],
)
def test_the_lint(source, is_sound):
    assert (not complaints(source)) == is_sound


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ("var<workgroup> a: u32; var<workgroup> b: array<vec3f, 2>;", 48),
        ("const N = 64u; const M = N / 8u; var<workgroup> a: array<vec2u, M * (N + 1u)>;", 4160),
        ("alias Cell = vec4<f16>; var<workgroup> a: array<array<Cell, 3u>, 2>;", 48),
    ],
)
def test_workgroup_memory_is_counted(source, size):
    assert workgroup_bytes(source) == size


def test_too_much_workgroup_memory_is_refused(monkeypatch):
    device = default_device()
    monkeypatch.setitem(device.limits, "max-compute-workgroup-storage-size", 1024)
    with pytest.raises(wgonnx.UnsupportedError, match="2,048 bytes of workgroup memory"):
        device.pipelines.get("wide", "var<workgroup> a: array<f32, 512>;", Layout(False, (), False))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("fmod", [0, 1])
def test_remainders_of_negative_numbers(dtype, fmod):
    """OpenGL takes the operands of % as unsigned."""
    a, b = np.array([-7, -7, 7, -100], dtype), np.array([2, -2, -2, 7], dtype)
    check_node("Mod", [a, b], fmod=fmod)


@pytest.mark.parametrize(
    ("op", "x", "k"),
    [
        ("Div", random(16, 2048, dtype=np.int64, low=2**40, high=2**41), np.int64(2**33 + 1)),
        ("Mod", random(16, 2048, dtype=np.int64, low=2**40, high=2**41), np.int64(2**33 + 1)),
        ("Mod<fmod = 1>", random(16, 2048, low=1e37, high=1e38), np.float32(1e-30)),
        ("Pow", np.ones((16, 2048), np.int64), np.int64(2**40)),
    ],
)
def test_looping_arithmetic_stays_out_of_a_long_sum(op, x, k, retarget):
    """Together they would pass old lavapipe's budget of loops. Other devices fuse them."""
    kind = "float" if x.dtype == np.float32 else "int64"
    graph = f"g ({kind}[n, m] x) => (y) {{ d = {op}(x, k) y = ReduceSum(d, axes) }}"
    for caps_loops, small in ((True, x), (False, x[:, :8])):
        retarget(caps_loops=caps_loops)
        session = check(parse(graph, k=k, axes=[1]), {"x": small}, atol=0)
        with Counting() as made:
            session.run({"x": small})
        assert made["dispatches"] == 1 + caps_loops


def test_only_the_queue_submits_and_nothing_is_destroyed():
    """An error in a submit ends the process, and a destroyed buffer causes one."""
    package, found = Path(wgonnx.__file__).parent, set()
    demo = set(package.glob("demo/**/*.py"))  # It draws with wgpu, as a user's program would.
    for path in set(package.rglob("*.py")) - demo:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call):
                callee = ast.unparse(node.func)
                if re.search(r"\.(finish|write_buffer|destroy)$|Submit$|^(eval|exec)$", callee):
                    found.add((path.relative_to(package).as_posix(), callee.split(".")[-1]))
    assert found == {
        ("gpu/calls.py", "finish"),
        ("gpu/calls.py", "write_buffer"),
        ("gpu/native.py", "wgpuQueueSubmit"),
        ("compiler/evaluators.py", "eval"),
        ("accel/__main__.py", "exec"),  # The user's own script.
    }


def test_no_name_from_a_model_reaches_wgsl_or_eval(monkeypatch):
    model = parse(
        """g (int64[n, m] ids, float[n, 8] x) => (y) {
            rows = Gather(table, ids)
            mixed = Einsum<equation = "abc,ac->ab">(rows, x)
            size = Shape(mixed)
            ones = ConstantOfShape<value = float[1] {1}>(size)
            sum = Add(mixed, ones)
            y = Softmax(sum)
        }""",
        table=random(700, 8),
    )
    feeds = {"ids": random(3, 5, dtype=np.int64), "x": random(3, 8)}
    want = ort_oracle(model).run(None, feeds)

    def marked(name):
        return f"smuggled_{name}); }} {{{{ 1 // 0 }}}} \n" + "' \" {0} */"

    graph = model.graph
    for named in (graph, *graph.input, *graph.output, *graph.initializer, *graph.node):
        named.name = marked(named.name or id(named))
    for node in graph.node:
        node.input[:], node.output[:] = [*map(marked, node.input)], [*map(marked, node.output)]
    for size in (size for info in graph.input for size in info.type.tensor_type.shape.dim):
        if size.dim_param:
            size.dim_param = marked(size.dim_param)

    device, shaders, expressions = open_device(), [], []
    create = device.raw.create_shader_module
    monkeypatch.setattr(
        device.raw, "create_shader_module", lambda **o: shaders.append(str(o)) or create(**o)
    )
    monkeypatch.setattr(
        evaluators, "eval", lambda code, scope: expressions.append(code) or eval(code, scope), False
    )
    results = wgonnx.Session(model, device=device.raw).run({marked(k): v for k, v in feeds.items()})
    assert_same(list(results.values()), want)
    assert shaders
    assert "smuggled" not in "".join(shaders)
    words = set(re.findall(r"[^\W\d]+", " ".join(expressions)))
    assert {"lambda", "s"} <= words <= {"lambda", "s", "and", "not", "True", "min", "max"}


def test_a_template_cannot_print_a_plain_string():
    parameters = (("team", "smuggled"),)
    with pytest.raises(TypeError, match="marked as Code"):
        templates.render(Kernel("reduce.wgsl", (), (), 1, parameters=parameters))


def test_more_workgroups_than_fit_one_dimension():
    model = parse("g (float[n] x) => (y) { y = Neg(x) }")
    check(model, {"x": random(65_536 * 64 + 1)})
