"""Whatever a model file holds, loading it ends in a model or in an error that names the cause."""

import gzip
import os
import pickle
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from load_support import external, holding, parse, write
from wgonnx.errors import InputError, ModelError, UnsupportedError
from wgonnx.model import Weight, limits, load, prune, wire

WHOLE = holding(np.zeros(5000, np.float32)).SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 16\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and pipes")

WRONG_FILES = {
    "is empty": b"",
    "Git LFS pointer": LFS_POINTER,
    "HTML": b"\n<!DOCTYPE html><html></html>",
    "zip archive": b"PK\x03\x04" + bytes(30),
    "gzip": gzip.compress(WHOLE),
    "pickle": pickle.dumps({"weight": [1.0]}),
    "safetensors": (8).to_bytes(8, "little") + b'{"a": 1}',
    r"\.ort format": b"\x14\0\0\0ORTM" + bytes(30),
    "truncated": WHOLE[:10_000],
    "damaged": bytes(1000),
    "no graph": onnx.ModelProto(ir_version=10).SerializeToString(),
}


@pytest.mark.parametrize("cause", WRONG_FILES)
def test_a_wrong_file_is_named_for_what_it_is(cause, tmp_path):
    path = tmp_path / "download.onnx"
    path.write_bytes(WRONG_FILES[cause])
    with pytest.raises(ModelError, match=f"download.onnx.*{cause}"):
        load(path)
    with pytest.raises(ModelError, match=cause):
        load(WRONG_FILES[cause])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lost.onnx", "lost.onnx' does not exist"), (".", "directory.*\n.*holds model.onnx")],
)
def test_a_wrong_path(name, cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(WHOLE)
    with pytest.raises(ModelError, match=cause):
        load(tmp_path / name)


def branch(inner):
    return f"If<then_branch = t () => (r) {{ {inner} }}, else_branch = e () => (x) {{}}>(x)"


# What the message says, the nodes from x to y, and the functions.
BAD_GRAPHS = [
    ("cycle", "a = Neg(y) y = Neg(a)"),
    ("cycle", "y = Neg(y)"),
    ("cycle", "y = " + branch("r = Neg(y)")),
    ("cycle", "y = local.F(y)", "F(a) => (a) {}"),
    ("'lost', which is never produced", "y = Add(x, lost)"),
    ("'y', which is never produced", "z = Neg(x)"),
    ("'r', which is never produced", "z = " + branch("r = Neg(x)") + " y = Neg(r)"),
    ("'x', which is never produced", "y = local.F(x)", "F(a) => (b) { b = Neg(x) }"),
    ("'y' is defined twice", "y = Neg(x) y = Abs(x)"),
    ("'x' is defined twice", "x = Constant<value_int = 1>() y = Neg(x)"),
    ("'F' is defined twice", "y = Neg(x)", "F(a) => (a) {}", "F(a) => (a) {}"),
    ("attribute 'axis': it is given twice", "y = Softmax<axis = 0, axis = 1>(x)"),
    ("Op needs an opset import for the domain 'other'", "y = other.Op(x)"),
    ("2 inputs", "y = local.F(x, x)", "F(a) => (a) {}"),
    ("left out", "y = local.F()", "F(a) => (a) {}"),
    (
        "recursive: F -> G -> F",
        "y = local.F(x)",
        "F(a) => (b) { b = local.G(a) }",
        "G(a) => (b) { b = local.F(a) }",
    ),
]


@pytest.mark.parametrize("case", BAD_GRAPHS, ids=lambda case: case[0])
def test_a_broken_graph(case):
    cause, nodes, *functions = case
    with pytest.raises(ModelError, match=cause):
        load(parse(f"g (x) => (y) {{ {nodes} }}", *functions))


def tensor(dims, data_type=TensorProto.FLOAT, **fields):
    return TensorProto(name="w", dims=dims, data_type=data_type, **fields)


def sparse(indices, dims):
    values = tensor([1], float_data=[1])
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)


BAD_TENSORS = {
    "takes 16 bytes, but it has 12": tensor([4], raw_data=bytes(12)),
    "takes 16 bytes, but it has 8,000": tensor([4], raw_data=bytes(8000)),
    "does not fit its 1 values": tensor([4], float_data=[1]),
    "does not fit its 0 values": tensor([2**30], TensorProto.INT4),
    "negative": tensor([-1], float_data=[1]),
    "limit of 2,147,483,647 elements": tensor([0, 2**40, 2**40]),
    "33 axes": tensor([1] * 33, float_data=[1]),
    "undefined": tensor([], TensorProto.UNDEFINED),
    "number 999, is unknown": tensor([], 999),
    "not UTF-8": tensor([], TensorProto.STRING, string_data=[b"\xff"]),
    "strings cannot": tensor([], TensorProto.STRING, raw_data=bytes(8)),
    "out of range": sparse([[0, 3]], [3, 3]),
    "do not match": sparse([0, 1], [3]),
    "not integers": sparse([0.5], [3]),
    "past the limit": sparse([0], [10**12]),
}


@pytest.mark.parametrize("cause", BAD_TENSORS)
def test_a_broken_tensor(cause):
    error = UnsupportedError if "is unknown" in cause else ModelError
    with pytest.raises(error, match=f"initializer 'w'.*{cause}"):
        load(holding(BAD_TENSORS[cause]).SerializeToString())


def test_two_different_weights_of_one_name():
    model = holding(tensor([], float_data=[1]))
    model.graph.initializer.append(tensor([], float_data=[2]))
    with pytest.raises(ModelError, match="'w': it is defined twice"):
        load(model)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("lost.bin", {}, "'lost.bin' is missing"),
        ("long" * 100, {}, "is missing"),
        ("w.bin", {"offset": 4}, "'w.bin' is cut short"),
        ("w.bin", {"length": 8}, "takes 16 bytes"),
        ("w.bin", {"offset": -4}, "offset '-4'"),
        ("w.bin", {"length": "all"}, "length 'all'"),
        ("pointer.bin", {"offset": 100}, "Git LFS"),
        ("pointer.bin", {}, "Git LFS"),
        ("../private.bin", {}, "private.bin' lies outside"),
        ("{root}/private.bin", {}, "private.bin' lies outside"),
        ("", {}, "invalid file name"),
        ("w\0.bin", {}, "invalid file name"),
        (".", {}, "directory"),
    ],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_bad_external_data(location, entries, cause, tmp_path):
    path = write(external(location.format(root=tmp_path), **entries), tmp_path / "in/model.onnx")
    (tmp_path / "private.bin").write_bytes(bytes(16))
    (tmp_path / "in/w.bin").write_bytes(bytes(16))
    (tmp_path / "in/pointer.bin").write_bytes(LFS_POINTER)
    with pytest.raises(ModelError, match=cause):
        load(path)


@posix_only
@pytest.mark.parametrize("target", ["private.bin", "blobs/private.bin", "other/blobs/private.bin"])
@pytest.mark.parametrize("linked_folder", [False, True])
def test_a_link_may_not_lead_out_of_the_folder(target, linked_folder, tmp_path):
    private = tmp_path / target
    private.parent.mkdir(parents=True, exist_ok=True)
    private.write_bytes(bytes(16))
    model = external("link/private.bin" if linked_folder else "link")
    path = write(model, tmp_path / "repository/snapshots/revision/model.onnx")
    path.with_name("link").symlink_to(private.parent if linked_folder else private)
    with pytest.raises(ModelError, match="leads outside"):
        load(path)


@posix_only
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "w.bin")
    with pytest.raises(ModelError, match="not a regular file"):
        load(write(external("w.bin"), tmp_path / "model.onnx"))


@pytest.mark.parametrize("source", [external("w.bin"), external("w.bin").SerializeToString()])
def test_external_data_needs_a_path(source):
    with pytest.raises(ModelError, match="'w.bin'.*\n.*Pass the path"):
        load(source)


def nested_graphs(depth):
    model = parse("g (x) => (x) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["x"], output=[f"y{level}"])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1]))
    return model


def nested_functions(depth, body="r = local.{next}(x)", call="local.F0(x)"):
    functions = [
        f"F{level}<g>(x) => (r) {{ {body.replace('{next}', f'F{level + 1}')} }}"
        for level in range(depth - 1)
    ]
    last = f"F{depth - 1}<g>(x) => (r) {{ r = If<then_branch: graph = @g>(x) }}"
    return parse(f"g (x) => (y) {{ y = {call} }}", *functions, last)


HANDED_DOWN = "r = local.{next}<g: graph = @g>(x)"
DOUBLED_CALLS = "t = local.{next}(x) r = local.{next}(t)"
DOUBLED_GRAPHS = """r = local.{next}<g = h () => (s) {
    s = If<then_branch: graph = @g, else_branch: graph = @g>(x) }>(x)"""

PAST_A_LIMIT = {
    "subgraphs": ("30 levels", lambda: nested_graphs(limits.MAX_GRAPH_DEPTH + 1)),
    "subgraphs that protobuf refuses": ("30 levels", lambda: nested_graphs(40)),
    "very many subgraphs": ("30 levels", lambda: nested_graphs(2000)),
    "functions": ("64 levels", lambda: nested_functions(limits.MAX_FUNCTION_DEPTH + 1)),
    "very many functions": ("64 levels", lambda: nested_functions(2000)),
    "subgraphs through functions": (
        "30 levels",
        lambda: nested_functions(40, "r = " + branch("r = local.{next}(x)")),
    ),
    "functions through graphs": (
        "64 levels",
        lambda: nested_functions(
            40, HANDED_DOWN, "local.F0<g = h () => (s) { s = local.F0(x) }>(x)"
        ),
    ),
    "calls that double": ("limit is 1,000,000", lambda: nested_functions(60, DOUBLED_CALLS)),
    "graphs that double": ("limit is 1,000,000", lambda: nested_functions(25, DOUBLED_GRAPHS)),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused(case):
    cause, build = PAST_A_LIMIT[case]
    model = build()
    for source in (model, model.SerializeToString()):
        with pytest.raises(ModelError, match=cause):
            load(source)


def test_a_model_at_a_limit_loads():
    graph = load(nested_graphs(limits.MAX_GRAPH_DEPTH).SerializeToString()).graph
    assert len(list(graph.walk())) == limits.MAX_GRAPH_DEPTH
    assert len(load(nested_functions(limits.MAX_FUNCTION_DEPTH)).graph.nodes) == 1


def varied_model():
    model = parse(
        f"""g (float[n, 3] x, optional(seq(int64[2])) o) => (float[n, 3] y)
        <int64[2] i = {{1, 2}}, string[1] s = {{"word"}}, float[3] f = {{1, 2, 3}}> {{
            a = local.F<slope = 0.5>(x)
            b = {branch("r = local.F(a)")}
            y = Op<ints = [1, 2], text = "a">(b, "", i, s, f, raw, packed, w)
        }}""",
        "F<slope: float = 1.0>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
    )
    model.graph.initializer.append(numpy_helper.from_array(np.ones((2, 3), np.float16), "raw"))
    model.graph.initializer.append(helper.make_tensor("packed", TensorProto.INT4, [3], [1, 2, 3]))
    model.graph.initializer.append(external("w.bin", offset=0, length=16).graph.initializer[0])
    model.graph.node.append(helper.make_node("Constant", [], ["k"], sparse_value=sparse([1], [3])))
    return model.SerializeToString()


def mutate(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 4])):
        place = generator.randrange(len(data))
        match generator.randrange(8):
            case 0:
                del data[place + 1 :]
            case 1:
                data.insert(place, generator.randrange(256))
            case 2 | 3:
                data[place] = generator.randrange(256)
            case _:
                data[place] ^= 1 << generator.randrange(8)
    return data


@pytest.mark.parametrize("min_payload", [1, wire.MIN_PAYLOAD], ids=["all cut", "none cut"])
def test_a_mutated_model_loads_or_is_refused(min_payload, tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "MIN_PAYLOAD", min_payload)
    (tmp_path / "w.bin").write_bytes(bytes(16))
    original, generator = varied_model(), random.Random(min_payload)
    attempts, loaded = 3000, 0
    for _ in range(attempts):
        (tmp_path / "model.onnx").write_bytes(mutate(original, generator))
        try:
            graph = load(tmp_path / "model.onnx").graph
        except (ModelError, UnsupportedError, InputError):
            continue
        loaded += 1
        prune(graph, [info.name for info in graph.outputs])
        attributes = [value for node in graph.walk() for value in node.attributes.values()]
        for weight in (*graph.weights.values(), *attributes):
            assert not isinstance(weight, Weight) or weight.read().shape == weight.shape
    assert 0 < loaded < attempts / 2
