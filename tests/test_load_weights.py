"""Loading weights: every way of storing them, and when their bytes are fetched."""

import io
import os
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from load_support import external, holding, parse, write
from wgonnx.errors import ModelError
from wgonnx.model import Weight, load, open_skeleton, storage, stored_tensors

TABLE = np.arange(512 * 512, dtype=np.float32).reshape(512, 512)
TYPES = [name for name, code in TensorProto.DataType.items() if code and name != "STRING"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has other files and links")


@pytest.fixture
def on_disk(monkeypatch):
    """Treat every file as too large to hold in memory."""
    monkeypatch.setattr(storage, "MEMORY_BUDGET", 0)


@pytest.fixture
def opened(monkeypatch):
    """The files that are opened from now on."""
    handles = weakref.WeakSet()

    class Watched(io.FileIO):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            handles.add(self)

    monkeypatch.setattr(io, "FileIO", Watched)
    return handles


def weight_of(source):
    return load(source).graph.weights["w"]


def assert_holds(weight, expected):
    assert (weight.dtype, weight.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(weight.read(), expected, strict=True)
    for start, stop in [(0, 1), (1, 4), (3, 10**6), (2, 2), (3, 1)] if expected.ndim else []:
        np.testing.assert_array_equal(weight.rows(start, stop), expected[start:stop], strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3), (7, 2501)], ids=str)
@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("name", TYPES)
def test_every_element_type(name, raw, shape):
    code = TensorProto.DataType.Value(name)
    numbers = np.random.default_rng(0).choice([-2, 1, 2, 4], shape)
    array = np.asarray(numbers if name.startswith("INT") else abs(numbers) // 2 * 3 + 1)
    array = array.astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = array if raw else helper.make_tensor("w", code, shape, array.ravel())
    assert_holds(weight_of(holding(tensor).SerializeToString()), array)


def test_strings():
    words = np.array([["naïve", ""], ["語", "end"]], object)
    assert_holds(weight_of(holding(words)), words)


def test_an_array_in_memory_is_a_weight():
    assert_holds(Weight.of(TABLE), TABLE)


@pytest.mark.parametrize("indices", [[1, 8], [[0, 1], [2, 2]]])
def test_sparse_tensors_become_dense(indices):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [4, 3])
    model = holding(sparse)
    model.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    graph = load(model).graph
    dense = np.float32([[0, 5, 0], [0, 0, 0], [0, 0, 7], [0, 0, 0]])
    assert_holds(graph.weights["w"], dense)
    assert_holds(graph.nodes[0].attributes["sparse_value"], dense)


def test_a_weight_written_twice_alike_is_one_weight():
    model = holding(TABLE)
    model.graph.initializer.append(model.graph.initializer[0])
    assert_holds(weight_of(model), TABLE)


def test_the_callers_objects_are_neither_changed_nor_kept():
    proto = holding(TABLE)
    data = bytearray(proto.SerializeToString())
    weights = [weight_of(proto), weight_of(data)]
    assert proto.SerializeToString() == data
    proto.graph.initializer[0].raw_data = bytes(TABLE.nbytes)
    data[:] = bytes(len(data))
    for weight in weights:
        assert_holds(weight, TABLE)


def scattered():
    """A model with a large tensor in each place where one can be."""
    model = parse(
        """g (c) => (y) <float w = {0}, float f = {0}> {
            k = Constant<value = float {0}>()
            y = If<then_branch = t () => (v) <float v = {0}> {}, else_branch = e () => (k) {}>(c)
        }""",
        "F() => (k) { k = Constant<value = float {0}>() }",
    )
    for tensor in stored_tensors(model):
        tensor.dims.extend(TABLE.shape)
        tensor.ClearField("float_data")
        if tensor.name == "f":
            tensor.float_data.extend(TABLE.ravel())
        else:
            tensor.raw_data = TABLE.tobytes()
    return model


@pytest.mark.usefixtures("on_disk")
def test_large_payloads_stay_on_disk(tmp_path):
    path = write(scattered(), tmp_path / "model.onnx")
    tracemalloc.start()
    try:
        load(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < TABLE.nbytes / 4

    skeleton = open_skeleton(path)
    assert skeleton.proto.ByteSize() < 1000
    payloads = [skeleton.payload(tensor).read() for tensor in stored_tensors(skeleton.proto)]
    assert payloads == [TABLE.tobytes()] * 5


@posix_only
@pytest.mark.usefixtures("on_disk")
def test_the_file_may_be_replaced_or_deleted(tmp_path):
    path = write(holding(TABLE), tmp_path / "model.onnx")
    weight = weight_of(path)
    write(holding(-TABLE), tmp_path / "new.onnx").replace(path)
    assert_holds(weight, TABLE)
    path.unlink()
    assert_holds(weight, TABLE)


@pytest.mark.usefixtures("on_disk")
@pytest.mark.parametrize("replacement", [-TABLE, TABLE[:1]], ids=["same size", "shorter"])
def test_overwriting_the_file_is_noticed(replacement, tmp_path):
    path = write(holding(TABLE), tmp_path / "model.onnx")
    os.utime(path, (1, 1))
    weight = weight_of(path)
    write(holding(replacement), path)
    with pytest.raises(ModelError, match="model.onnx' has changed"):
        weight.read()


@pytest.mark.usefixtures("on_disk")
@pytest.mark.parametrize("positioned", [True, False], ids=["preadv", "seek"])
def test_threads_read_at_once(positioned, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_READ", 1000)
    if not positioned:
        monkeypatch.delattr(os, "preadv", raising=False)
    weight = weight_of(write(holding(TABLE), tmp_path / "model.onnx"))
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(lambda row: weight.rows(row, row + 1), range(len(TABLE))))
    np.testing.assert_array_equal(np.concatenate(rows), TABLE)


@pytest.mark.usefixtures("on_disk")
def test_windows_keeps_no_file_open_and_notices_another_in_its_place(opened, tmp_path, monkeypatch):
    path, other = (write(holding(sign * TABLE), tmp_path / f"{sign}.onnx") for sign in (1, -1))
    for each in (path, other):
        os.utime(each, (1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        weight = weight_of(path)
    assert_holds(weight, TABLE)
    assert [handle for handle in opened if not handle.closed] == []
    other.replace(path)
    with pytest.raises(ModelError, match="1.onnx' has changed"):
        weight.read()
    path.unlink()
    with pytest.raises(ModelError, match="1.onnx' has been deleted"):
        weight.read()


@posix_only
@pytest.mark.usefixtures("on_disk")
def test_few_files_stay_open_and_all_close_with_the_model(opened, tmp_path):
    proto = holding(TABLE)
    for index in range(2 * storage.MAX_OPEN_FILES):
        proto.graph.initializer.append(numpy_helper.from_array(TABLE[index], f"row{index}"))
    path = tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, all_tensors_to_one_file=False)

    model = load(path)
    for index in range(2 * storage.MAX_OPEN_FILES):
        assert_holds(model.graph.weights[f"row{index}"], TABLE[index])
    handles = [handle for handle in opened if not handle.closed]
    assert 0 < len(handles) <= storage.MAX_OPEN_FILES
    del model
    assert all(handle.closed for handle in handles)


@pytest.mark.parametrize(
    ("location", "entries", "expected"),
    [
        ("data/w.bin", {}, [0, 1, 2, 3]),
        ("./data/w.bin", {"offset": 8, "length": 16}, [2, 3, 4, 5]),
        ("data/../data/w.bin", {"offset": 4}, [1, 2, 3, 4]),
    ],
)
def test_external_data(location, entries, expected, tmp_path, monkeypatch):
    write(external(location, **entries), tmp_path / "model.onnx")
    (tmp_path / "data").mkdir()
    TABLE.tofile(tmp_path / "data/w.bin")
    monkeypatch.chdir(tmp_path)
    assert_holds(weight_of("model.onnx"), np.float32(expected))


@posix_only
def test_the_hugging_face_cache_loads(tmp_path):
    write(external("model.onnx_data"), tmp_path / "blobs/aaaa")
    TABLE.tofile(tmp_path / "blobs/bbbb")
    folder = tmp_path / "snapshots/revision/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/aaaa")
    (folder / "model.onnx_data").symlink_to("../../../blobs/bbbb")
    assert_holds(weight_of(folder / "model.onnx"), TABLE[0, :4])
