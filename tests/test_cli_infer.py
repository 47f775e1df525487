"""`wgonnx infer`: feeds from every source, labels, saved results, and --compare."""

import codecs
import json
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from cli_support import printed, refusal, report, saved, wgonnx
from support import random
from wgonnx.ops import registry

ADD = "m (float[batch, 2] a, float[batch, 2] b) => (y) { y = Add(a, b) }"
SCORES = "m (float[batch, 3] x) => (y) { y = Identity(x) }"
A, B = np.float32([[1, 2], [3, 4]]), np.float32([[10, 20], [30, 40]])


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(*words, name="y"):
    output = report("infer", *words)["outputs"][name]
    return np.array(output["data"], output["dtype"].replace("string", "O")).reshape(output["shape"])


def identity(folder, declared):
    return saved(folder, f"m ({declared} x) => (y) {{ y = Identity(x) }}")


@pytest.mark.parametrize(
    "flags",
    [
        "--input a=a.npy --input b=b.pb",
        "--input b.pb --input a=a.json",
        "--input both.npz",
        "--input a=both.npz --input b=both.npz",
        "--input both.json",
        "--input k=v.json",
        "-r a=1,2,3,4 -r b=[[10,20],[30,40]]",
    ],
)
def test_feeds(tmp_path, flags):
    np.save("a.npy", np.asfortranarray(A))
    np.savez("both.npz", a=A, b=B)
    onnx.save_tensor(numpy_helper.from_array(B, "b"), "b.pb")
    (tmp_path / "a.json").write_bytes(codecs.BOM_UTF8 + b"[[1, 2],\r\n [3, 4]]\r\n\r\n")
    both = json.dumps({"a": A.tolist(), "b": B.ravel().tolist()})
    (tmp_path / "both.json").write_text(both, encoding="utf-16")
    (tmp_path / "k=v.json").write_text(both)
    np.testing.assert_array_equal(result(saved(tmp_path, ADD), *flags.split()), A + B)


@pytest.mark.parametrize(
    ("declared", "raw", "wanted"),
    [
        ("int64[batch, length]", "x=1, -2 9007199254740993,", np.int64([[1, -2, 2**53 + 1]])),
        ("float16[2]", "0.1,1e2", np.float16([0.1, 100])),
        ("float[2]", "x=nan,-inf", np.float32([np.nan, -np.inf])),
        ("bool[2]", "true,0", np.array([True, False])),
        ("float", "x=3", np.float32(3)),
        ("string[n]", "x=a b,c=d", np.array(["a b", "c=d"], object)),
    ],
)
def test_raw_values_take_the_inputs_type_and_shape(tmp_path, declared, raw, wanted):
    np.testing.assert_array_equal(
        result(identity(tmp_path, declared), "-r", raw), wanted, strict=True
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no feed for 'a', 'b'"),
        ("-r c=1,2", "no input 'c'"),
        ("-r 1,2", "say which input"),
        ("-r a=1,2,3", "3 values do not fill 'a', of shape [batch, 2]"),
        ("-r a=1,,2", "'', given for 'a', is not a number"),
        ("-r a=1,2 -r a=1,2", "fed twice"),
        ("-r a=[[1],[1,2]]", "differ in length"),
        ("-r a=[1,", "not valid JSON"),
        ("-r a=[1,null]", "None, given for 'a', is not a number"),
        ('-r a=[1,"n/a"]', "'n/a', given for 'a', is not a number"),
        ("--set length=3", "no input has a dimension 'length'. They have: 'batch'"),
        ("--input a=absent.npy", "absent.npy: No such file"),
        ("--input a=empty.npy", "empty.npy is empty"),
        ("--input a=cut.npy", "cut.npy is damaged"),
        ("--input a=cut.npz", "cut.npz is damaged"),
        ("--input a=pickle.npy", "holds Python objects"),
        ("--input a=text.npy", "not written by numpy.save"),
        ("--input a=text.pb", "not an ONNX TensorProto"),
        ("--input a=text.csv", "no .npy, .npz, .pb or .json file"),
        ("--input other.npz", "holds 'p', which the model does not take"),
        ("--input a=other.npz", "nothing named 'a'"),
        ("-t a=hello", "name a tokenizer.json with --tokenizer"),
        ("-t a=hello --tokenizer text.csv", "is not a tokenizer.json"),
        ("-r a=1,2 -r b=1,2 --output-name z", "no output or value named 'z'"),
        ("-r a=1,2 -r b=1,2 -l text.csv", "there are 1 labels, but 'y' has 2 classes"),
        ("-r a=1,2 -r b=1,2 --save absent/y.npz", "cannot write"),
        ("--top 0", "not a whole number above 0"),
    ],
)
def test_bad_input_gets_one_clear_message(tmp_path, flags, message):
    np.save("a.npy", A)
    np.savez("other.npz", p=A, q=B)
    np.save("pickle.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-3])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:-30])
    (tmp_path / "empty.npy").touch()
    for suffix in ("npy", "pb", "csv"):
        (tmp_path / f"text.{suffix}").write_text("1,2,3")
    assert message in refusal("infer", saved(tmp_path, ADD), *flags.split())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "café\ndog\neel".encode()),
        ("a.txt", "café\r\ndog\r\neel\r\n\r\n  \r\n".encode("utf-8-sig")),
        ("a.txt", "café\r\ndog\r\neel\r\n".encode("utf-16")),
        ("a.txt", "café \rdog\reel\r".encode("cp1252")),
        ("a.json", '["café", "dog", "eel"]\r\n'.encode("utf-8-sig")),
        ("a.json", '{"id2label": {"2": "eel", "0": "café", "1": "dog"}}'.encode()),
    ],
)
def test_labels(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    out = printed("infer", saved(tmp_path, SCORES), "-r", "2,-1,5", "-l", name)
    assert out == "eel\ncafé\ndog\n"


@pytest.mark.parametrize(
    ("scores", "wanted"),
    [
        ("0.25,0.7,0.05", "1: 0.700000\n0: 0.250000\n"),
        ("0,1.098612,-99,9,9,9", "1: 0.750000\n0: 0.250000\n\n0: 0.333333\n1: 0.333333\n"),
    ],
)
def test_logits_become_probabilities(tmp_path, scores, wanted):
    flags = ["-r", scores, "--top", 2, "--probabilities"]
    assert printed("infer", saved(tmp_path, SCORES), *flags) == wanted


def test_inner_values_are_printed_and_saved(tmp_path):
    model = saved(tmp_path, "m (float[2] x) => (y) { file = Add(x, x) y = Mul(file, x) }")
    flags = ["-r", "1,2", "--output-name", "file", "--output-name", "y"]
    assert (
        printed("infer", model, *flags) == "file  float32 [2]\n[2. 4.]\ny  float32 [2]\n[2. 8.]\n"
    )
    printed("infer", model, *flags, "--save", "out.npz")
    with np.load("out.npz") as arrays:
        assert {name: x.tolist() for name, x in arrays.items()} == {"file": [2, 4], "y": [2, 8]}


PIXELS = np.uint8([[0, 51, 102], [153, 204, 255]])
COLOURS = np.stack([PIXELS, PIXELS[::-1], 255 - PIXELS], axis=-1)
GREYS = np.stack([PIXELS] * 3, axis=-1)


def lying_on_its_side():
    image = Image.fromarray(np.rot90(COLOURS).copy())
    image.getexif()[0x0112] = 6
    return image


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (lambda: Image.fromarray(COLOURS), COLOURS),
        (lambda: Image.fromarray(PIXELS), GREYS),
        (lambda: Image.fromarray(PIXELS.astype(np.uint16) * 257), GREYS),
        (lambda: Image.fromarray(COLOURS).quantize(), COLOURS),
        (lambda: Image.fromarray(COLOURS).convert("RGBA"), COLOURS),
        (lambda: Image.new("RGBA", (3, 2), (9, 9, 9, 0)), np.full_like(COLOURS, 255)),
        (lambda: Image.fromarray(np.pad(COLOURS, [(0, 0), (2, 2), (0, 0)])), COLOURS),
        (lying_on_its_side, COLOURS),
    ],
    ids=["rgb", "grey", "16-bit", "palette", "opaque", "transparent", "wide", "rotated"],
)
def test_pictures(tmp_path, make, wanted):
    image = make()
    image.save("été 1.png", exif=image.getexif())
    got = result(identity(tmp_path, "uint8[n, 2, 3, 3]"), "-i", "x=été 1.png")
    np.testing.assert_array_equal(got, wanted[None])


@pytest.mark.parametrize(
    ("declared", "flags", "wanted"),
    [
        ("float[n, 1, 2, 3]", "", PIXELS[None, None] / 255),
        ("float[2, 3]", "--mean 0.5 --std 0.5", PIXELS / 127.5 - 1),
        (
            "float[c, h, w]",
            "--set c=3 --set h=2 --set w=3",
            ((GREYS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1),
        ),
    ],
)
def test_pictures_are_normalised(tmp_path, declared, flags, wanted):
    Image.fromarray(PIXELS).save("a.png")
    got = result(identity(tmp_path, declared), "-i", "a.png", *flags.split())
    np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_bad_pictures(tmp_path):
    Image.fromarray(random(64, 64, dtype=np.uint8, high=255)).save("a.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    model = identity(tmp_path, "float[1, 3, 8, 8]")
    assert "cut.png cannot be read" in refusal("infer", model, "-i", "cut.png")
    assert "is not a picture" in refusal("infer", model, "-i", model)
    assert "each of the 3 channels" in refusal("infer", model, "-i", "a.png", "--mean", "1,2")
    assert "one picture" in refusal("infer", identity(tmp_path, "float[1, 5, 8, 8]"), "-i", "a.png")


@pytest.mark.parametrize(
    ("module", "flag", "extra"), [("PIL.Image", "-i", "image"), ("tokenizers", "-t", "text")]
)
def test_a_missing_extra_names_its_command(tmp_path, monkeypatch, module, flag, extra):
    monkeypatch.setitem(sys.modules, module, None)
    message = refusal("infer", identity(tmp_path, "float[1, 3, 8, 8]"), flag, "x=a")
    assert f'pip install "wgonnx[{extra}]"' in message


@pytest.mark.parametrize(
    ("length", "flags", "wanted"),
    [
        ("n", ["-t", "ids=b a b"], [[13, 12, 13]]),
        ("4", ["-t", "ids=b a", "-m", "attention_mask=a"], [[13, 2, 7, 7]]),
    ],
)
def test_text(tmp_path, length, flags, wanted):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 2, "b": 3, "pad": 7}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    recipe = json.loads(tokenizer.to_str())
    recipe["padding"] = {"strategy": {"Fixed": 9}, "pad_id": 7, "pad_token": "pad"}
    recipe["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    (tmp_path / "tokenizer.json").write_text(json.dumps(recipe), encoding="utf-8-sig")
    inputs = f"int64[batch, {length}] ids, int64[batch, {length}] attention_mask"
    body = "m = Mul(attention_mask, ten) y = Add(ids, m)"
    model = saved(tmp_path, f"m ({inputs}) => (y) {{ {body} }}", ten=np.int64(10))
    assert result(model, *flags).tolist() == wanted
    too_long = refusal("infer", model, "-t", "ids=a a a a a", *["--set", "n=4"] * (length == "n"))
    assert "the text has 5 tokens, but the model takes 4" in too_long


CHAIN = "m (float[3] x) => (y) { a = Add(x, x) b = Sub(a, w) y = Mul(b, b) }"


@pytest.fixture(params=["ONNX Runtime", "onnx.reference"])
def oracle(request, monkeypatch):
    if request.param == "onnx.reference":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return request.param


def test_compare_agrees_on_a_model_with_external_data(tmp_path, oracle):
    model = saved(tmp_path, CHAIN, w=np.float32([1, 2, 3]))
    (tmp_path / "elsewhere").mkdir()
    path = tmp_path / "elsewhere" / "m.onnx"
    onnx.save(onnx.load(model), path, save_as_external_data=True, size_threshold=0)
    assert f"agrees with {oracle}" in printed("infer", path, "-r", "1,2,3", "--compare")


def test_compare_names_the_first_node_that_departs(tmp_path, monkeypatch, oracle):
    monkeypatch.setitem(registry.registered(), ("", "Sub"), registry.registered()["", "Add"])
    flags = [saved(tmp_path, CHAIN, w=np.float32([0, 2, 0])), "-r", "1,2,3", "--compare"]
    message = refusal("infer", *flags)
    assert f"depart from {oracle}" in message
    assert "The first to depart is Sub node 'b'" in message
    assert "at [1] it is 6.0, but should be 2.0" in message
    comparison = json.loads(wgonnx("infer", *flags, "--json").out)["comparison"]
    assert (comparison["agrees"], comparison["first"]["op"]) == (False, "Sub")
    assert "agrees" in printed("infer", *flags, "--tolerance", 1)
