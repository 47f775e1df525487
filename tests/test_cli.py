"""The command line as a whole, and info, graph, bench and devices."""

import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import wgonnx as package
from cli_support import printed, refusal, report, saved, wgonnx
from support import parse, random
from wgonnx import progress
from wgonnx.cli import arguments
from wgonnx.cli.sizes import Sizes
from wgonnx.model import ValueInfo

LAYER = "m (float[batch, 40] x) => (y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"
BRANCHES = """m (float[n] x, bool c) => (y) { y = If(c) <
    then_branch = t () => (float[n] p) { p = Add(x, x) },
    else_branch = e () => (float[n] q) { q = Mul(x, x) }> }"""
HOSTILE = '[bold]"\\N&lt;\x1b[2J\u202e\né'


@pytest.fixture
def layer(tmp_path):
    return saved(tmp_path, LAYER, w=random(40, 300), v=random(300, 7))


def python(*words, **variables):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | variables, check=False
    )


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from wgonnx.cli import main
for command in {[[], *([name] for name in arguments._COMMANDS)]}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {{"onnx", "wgpu", "numpy"}} & set(sys.modules)
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: wgonnx") == 1 + len(arguments._COMMANDS)


def test_version():
    assert python("-m", "wgonnx", "--version").stdout == f"wgonnx {package.__version__}\n"


@pytest.mark.parametrize("command", ["info", "infer", "bench", "graph", "tune"])
def test_files_that_are_no_models(tmp_path, command):
    (tmp_path / "page.onnx").write_text("<!DOCTYPE html>")
    assert "HTML" in refusal(command, tmp_path / "page.onnx")
    assert "absent.onnx" in refusal(command, tmp_path / "absent.onnx")


def test_info(layer):
    facts = report("info", layer)
    assert facts["inputs"][0]["shape"] == ["batch", 40]
    assert facts["outputs"][0] == {
        "name": "y",
        "type": "tensor(float)",
        "dtype": "float32",
        "shape": ["batch", 7],
    }
    assert facts["operators"] == {"MatMul": 2, "Relu": 1}
    assert facts["weights"]["bytes"] == 4 * 47 * 300
    assert (facts["opsets"]["ai.onnx"], facts["runnable"]) == (21, True)
    assert re.search(
        r"55.1 KiB.*x +float32 \[batch, 40].*can run", printed("info", layer), re.DOTALL
    )


def test_info_and_graph_need_no_gpu_and_no_unicode(tmp_path):
    model = parse("m (float[2] x) => (y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "入力"
    script = "import sys; sys.modules['wgpu'] = None; from wgonnx.cli import main\n"
    script += "sys.exit(main(['info', sys.argv[1]]) or main(['graph', sys.argv[1]]))"
    done = python("-c", script, saved(tmp_path, model), PYTHONIOENCODING="ascii")
    assert done.returncode == 0, done.stderr
    assert "\\u5165\\u529b" in done.stdout
    assert "&#20837;&#21147;" in done.stdout


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("a = com.microsoft.Odd(x) y = com.microsoft.Even(a)", ["Odd", "Even"]),
        ("y = Relu<gain = 2>(x)", ["Relu with the attribute 'gain'"]),
        ("y = MatMul(x, x)", ["MatMul node 'y'", "inner sizes differ"]),
        ("y = Cast<to = 14>(x)", ["Cast node 'y'", "complex64"]),
    ],
)
def test_info_says_all_that_stands_in_the_way(tmp_path, body, named):
    outcome = wgonnx("info", saved(tmp_path, f"m (float[2, 3] x) => (y) {{ {body} }}"))
    assert outcome.status == 1
    assert all(words in outcome.out for words in [*named, "cannot run"]), outcome.out


def test_info_ignores_dead_nodes_and_shows_those_with_strings(tmp_path):
    body = "dead = com.microsoft.Odd(x) s = StringConcat(x, x) same = Equal(s, x) y = Not(same)"
    facts = report("info", saved(tmp_path, f"m (string[n] x) => (y) {{ {body} }}"))
    assert [node["op"] for node in facts["string_nodes"]] == ["StringConcat", "Equal"]


@pytest.mark.parametrize("command", ["info", "bench --runs 1 --profile", "infer -r 1,2", "infer"])
def test_names_cannot_steer_the_terminal(tmp_path, command):
    model = parse("m (float[2] x) => (y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    model.graph.output[0].name = model.graph.node[0].output[0] = f"{HOSTILE}!"
    model.producer_name = HOSTILE
    _, out, err = wgonnx(*command.split(), saved(tmp_path, model))
    assert (out + err).replace("\n", "").isprintable()
    assert "[bold]" in out + err


def test_names_stay_text_in_graphviz(tmp_path):
    model = parse("m (float[2] x) => (y) { y = Relu(x) }")
    model.graph.node[0].name = HOSTILE
    for flags in ([], ["--plan"]):
        drawing = printed("graph", saved(tmp_path, model), *flags)
        assert r'[bold]\"\\N&amp;lt;\\x1b[2J\\u202e\\n&#233;"]' in drawing


def edges(drawing):
    """As (the first line of the source's label, that of the target's, the edge's last line)."""
    titles = dict(re.findall(r'^ *(n\d+) \[label="([^"\\]*)', drawing, re.MULTILINE))
    found = re.findall(r'(n\d+) -> (n\d+) \[label="(.*)"]', drawing)
    return {(titles[a], titles[b], label.split("\\n")[-1]) for a, b, label in found}


def test_graph_has_shapes(layer):
    assert edges(printed("graph", layer, "--set", "batch=5")) == {
        ("x", "MatMul", "float32 [5, 40]"),
        ("MatMul", "Relu", "float32 [5, 300]"),
        ("Relu", "MatMul", "float32 [5, 300]"),
        ("MatMul", "y", "float32 [5, 7]"),
    }
    shapes = {value["name"]: value["shape"] for value in report("graph", layer)["values"]}
    assert shapes["b"] == ["batch", 300]


def test_graph_draws_subgraphs(tmp_path):
    drawing = printed("graph", saved(tmp_path, BRANCHES))
    assert drawing.count("subgraph cluster") == 2
    assert {("x", "Add", "float32 [n]"), ("p", "If", ""), ("If", "y", "float32 [n]")} < edges(
        drawing
    )


def test_plan(layer):
    (plan,) = report("graph", layer, "--plan")["plans"]
    first, second = plan["dispatches"]
    assert [node["op"] for node in first["nodes"]] == ["MatMul", "Relu"]
    assert set(first["writes"]) < set(second["reads"])
    path = [(a[:2], b[:2]) for a, b, _ in edges(printed("graph", layer, "--plan"))]
    assert sorted(path) == [("1.", "2."), ("2.", "re"), ("in", "1.")]


def test_plan_shows_where_the_host_steps_in(tmp_path):
    model = saved(tmp_path, "m (float[9] x) => (y) { a = Relu(x) y = NonZero(a) }")
    assert "the host steps in for NonZero node" in printed("graph", model, "--plan")


def test_bench(layer, tmp_path):
    trace = tmp_path / "trace.json"
    facts = report("bench", layer, "--set", "batch=3", "--runs", 4, "--trace", trace)
    assert facts["feeds"] == [{"name": "x", "shape": [3, 40], "made_up": True}]
    assert (facts["runs"], facts["dispatches"], len(facts["profile"]["kernels"])) == (4, 2, 2)
    assert len(json.loads(trace.read_text())["traceEvents"]) == 3
    np.save(tmp_path / "x.npy", random(2, 40))
    text = printed("bench", layer, "--input", tmp_path / "x.npy", "--runs", 1, "--profile")
    assert re.search(r"\[2, 40] +given.*Cold:.*Warm:.*MatMul a, Relu b", text, re.DOTALL)


def test_bench_says_when_its_guesses_may_be_at_fault(tmp_path):
    model = saved(tmp_path, "m (float[a, b] x) => (y) { y = MatMul(x, x) }")
    assert "Give sizes with --set" in refusal("bench", model)


@pytest.mark.parametrize(
    ("shape", "given", "wanted"),
    [
        (("N", None, None, None), {}, [1, 3, 224, 224]),
        ((None, None, None, 3), {}, [1, 224, 224, 3]),
        (("batch_size", 12, "past_sequence_length", 64), {}, [1, 12, 0, 64]),
        (("batch_size", "past_sequence_length + 1"), {}, [1, 128]),
        (("b", "total_length"), {"sequence_length": 1, "past_sequence_length": 9}, [1, 10]),
    ],
)
def test_guessed_sizes(shape, given, wanted):
    inputs = [ValueInfo("x", shape=shape), ValueInfo("z", shape=tuple(given))]
    assert Sizes(inputs, given.items()).guessed(inputs[0]) == wanted


def test_devices(layer):
    (chosen,) = [adapter for adapter in report("devices")["adapters"] if adapter["chosen"]]
    assert chosen["name"] == package.Session(layer).adapter
    assert chosen["limits"]["max-storage-buffers-per-shader-stage"] >= 8
    assert chosen["name"] in printed("devices")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress("[red]Outer", 2) as advance, progress.progress("Inner", 1) as inner:
        advance(1)
        inner(1)
    assert ("[red]Outer" in screen.getvalue()) == is_terminal
    assert "Inner" not in screen.getvalue()
