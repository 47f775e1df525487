"""Models by file, folder and Hub id. The Hub is a server on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import numpy as np
import onnx
import pytest

from cli_support import printed, refusal, report, saved
from support import parse
from task_support import EMBEDDING, embedder_folder, write
from wgonnx import Embedder, InputError
from wgonnx.tasks.decoder import PARTS
from wgonnx.tasks.naming import companion, locate

HUB_LAYOUT = "onnx/model.onnx onnx/model_q4.onnx onnx/model_q4f16.onnx onnx/model_quantized.onnx"
GENAI_LAYOUT = "cpu/cpu-int4-rtn/model.onnx gpu/gpu-fp16/model.onnx"
WHISPER_LAYOUT = (
    "decoder_model.onnx decoder_model_merged.onnx decoder_model_merged_q4.onnx encoder_model.onnx"
)


def laid_out(folder, names):
    return write(folder, dict.fromkeys(names.split(), ""))


@pytest.mark.parametrize(
    ("names", "variant", "wanted"),
    [
        (HUB_LAYOUT, None, "onnx/model.onnx"),
        (HUB_LAYOUT, "fp32", "onnx/model.onnx"),
        (HUB_LAYOUT, "q4", "onnx/model_q4.onnx"),
        (HUB_LAYOUT, "q8", "onnx/model_quantized.onnx"),
        (HUB_LAYOUT, "onnx/model_q4f16.onnx", "onnx/model_q4f16.onnx"),
        ("model.onnx onnx/model.onnx", None, "onnx/model.onnx"),
        ("net.onnx ._net.onnx .cache/old.onnx", None, "net.onnx"),
        ("onnx/model_q4.onnx", None, "onnx/model_q4.onnx"),
        (GENAI_LAYOUT, "int4", "cpu/cpu-int4-rtn/model.onnx"),
        (WHISPER_LAYOUT, None, "decoder_model_merged.onnx"),
        (WHISPER_LAYOUT, "q4", "decoder_model_merged_q4.onnx"),
    ],
)
def test_a_folder_leads_to_one_file(tmp_path, names, variant, wanted):
    assert locate(laid_out(tmp_path, names), variant, PARTS).path() == tmp_path / wanted


@pytest.mark.parametrize(
    ("names", "variant", "message"),
    [
        ("model.safetensors", None, "has no .onnx file"),
        ("a.onnx b.onnx", None, "several models(.|\n)*--variant.*\n +a.onnx\n +b.onnx"),
        ("model_q4.onnx model_fp16.onnx", None, "several models"),
        (GENAI_LAYOUT, None, "several models"),
        ("onnx/decoder_model.onnx onnx/encoder_model.onnx", None, "several models"),
        (HUB_LAYOUT, "fp16", "no variant 'fp16'(.|\n)*model_q4f16"),
    ],
)
def test_a_doubt_is_not_settled_by_a_guess(tmp_path, names, variant, message):
    with pytest.raises(InputError, match=message):
        locate(laid_out(tmp_path, names), variant)


def test_parts_and_settings_are_found_from_the_file(tmp_path):
    write(laid_out(tmp_path / "onnx", WHISPER_LAYOUT).parent, {"config.json": {"a": 1}})
    for name in ("onnx", "onnx/decoder_model_merged.onnx"):
        assert locate(tmp_path / name, None, PARTS).config() == {"a": 1}
    decoder = locate(tmp_path, "q4", PARTS)
    assert companion(decoder, ["encoder_model"]).name == "onnx/encoder_model.onnx"
    laid_out(tmp_path, "onnx/encoder_model_q4.onnx")
    assert companion(decoder, ["encoder_model"]).name == "onnx/encoder_model_q4.onnx"


class Hub(BaseHTTPRequestHandler):
    """Serves the folders under `server.root`, and notes which files are fetched."""

    def do_HEAD(self):
        path = self.path.partition("?")[0].removeprefix("/api/models")
        _, owner, model, *rest = path.split("/")
        folder = self.server.root / owner / model
        name = "/".join(rest[2:]) if rest[:1] == ["resolve"] else None
        status, error, body = 200, "", b""
        if not folder.is_dir():
            status, error = 404, "RepoNotFound"
        elif name is None:
            files = [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]
            siblings = [{"rfilename": file} for file in files]
            body = json.dumps({"id": f"{owner}/{model}", "siblings": siblings}).encode()
        elif model == "gated":
            status, error = 403, "GatedRepo"
        else:
            body = (folder / name).read_bytes()
            self.server.fetched.add(name)
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.fetched = tmp_path / "published", set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(address).model_info)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    server.stop = lambda: (server.shutdown(), server.server_close())
    yield server
    server.stop()


def test_only_what_is_needed_is_fetched_and_it_serves_offline(hub):
    others = {"onnx/model.onnx": "", "model.safetensors": "", "modeling.py": "", "config.json": {}}
    folder = write(hub.root / "me" / "net", others)
    model = parse("m (float[2] x) => (y) { y = Mul(x, w) }", w=np.float32([2, 3]))
    path = folder / "onnx" / "model_q4.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    words = ["infer", "me/net", "--variant", "q4", "-r", "1,1"]
    assert report(*words)["outputs"]["y"]["data"] == [2, 3]
    assert hub.fetched == {"onnx/model_q4.onnx", "onnx/weights", "config.json"}

    hub.stop()
    assert report(*words)["outputs"]["y"]["data"] == [2, 3]
    with pytest.warns(RuntimeWarning, match="the cached part of me/net has only onnx/model_q4"):
        locate("me/net")
    assert "cannot be reached" in refusal("info", "me/other")


def test_what_stands_in_the_way_is_named(hub, monkeypatch):
    write(hub.root / "me", {"gated/model.onnx": "", "torch/model.safetensors": ""})
    assert "the model is gated" in refusal("info", "me/gated")
    assert "no such model" in refusal("info", "me/absent")
    assert "me/torch has no .onnx file" in refusal("info", "me/torch")
    assert "does not exist" in refusal("info", "me/absent.onnx")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in refusal("info", "me/torch")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install "wgonnx[hub]"' in refusal("info", "me/torch")


def test_a_local_path_wins(hub, tmp_path):
    for root, name in ((hub.root, "remote"), (tmp_path, "local")):
        write(root, {"me/net/model.onnx": parse(f"m (float {name}) => (y) {{ y = Neg({name}) }}")})
    assert "local" in printed("info", "me/net")
    assert "Wrote" in printed("prepare", "me/net", "out.onnx")
    assert not hub.fetched


def test_a_conversion_pools_as_its_origin_does(hub):
    embedder_folder(hub.root / "me" / "origin", modules=["Pooling"], pooling_mode="cls")
    copy = embedder_folder(hub.root / "you" / "copy", modules=())
    write(copy, {"config.json": {"_name_or_path": "me/origin"}})
    np.testing.assert_allclose(Embedder("you/copy").embed("ab"), EMBEDDING[ord("a")])


def test_a_pipe_gets_utf8_and_no_task_is_imported_unasked(tmp_path):
    model = saved(tmp_path, 'm (float "猫") => (y) { y = Neg("猫") }')
    code = (
        "import sys, wgonnx.cli; assert not {'numpy', 'wgonnx.tasks'} & set(sys.modules); "
        "wgonnx.cli.main(); assert 'huggingface_hub' not in sys.modules"
    )
    variables = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, "info", model]
    done = subprocess.run(command, env=variables, capture_output=True, check=True)
    assert "猫".encode() in done.stdout
