"""The manual is true as far as a program can tell: its code runs, and its links lead somewhere."""

import re
import shlex
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

from cli_support import printed
from task_support import (
    TEXT_END,
    TIME,
    embedder_folder,
    language_folder,
    tone,
    whisper_folder,
    write_wav,
)
from test_decoding import LAYERS, decoder
from wgonnx import demo
from wgonnx.cli.arguments import parse

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

ONLY_PARSED = {"--live", "selftest", "report"}
"""These need a display, or take long. Each has tests of its own."""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(read(page)) if language in languages]


def prose(page):
    return FENCE.sub("", read(page))


def commands(page):
    """The arguments of each `wgonnx` line, without its variables, comment or pipe."""
    text = "".join(blocks(page, "sh", "console"))
    lines = re.findall(r"^(?:\$ )?(?:\w+=\S+ )*wgonnx ([^|>\n]+)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@cache
def source():
    paths = [*ROOT.glob("wgonnx/**/*.py"), *ROOT.glob("shaders/**/*.wgsl")]
    return " ".join(word for path in paths for word in read(path).split())


def is_excerpt(code):
    return " ".join(code.split()) in source()


def decoder_with_optimum_names():
    names = {"ids": "input_ids", "mask": "attention_mask", "positions": "position_ids"}
    for layer in range(LAYERS):
        for kind in ("key", "value"):
            names[f"past_{kind}{layer}"] = f"past_key_values.{layer}.{kind}"
            names[f"present_{kind}{layer}"] = f"present.{layer}.{kind}"
    model = decoder(fused=False)
    for info in (*model.graph.input, *model.graph.output):
        info.name = names.get(info.name, info.name)
    for node in model.graph.node:
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]
    return model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder of a reader of the manual."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WGONNX_CACHE_DIR", str(tmp_path / "cache"))
    shutil.copyfile(demo.MODEL, "model.onnx")
    onnx.save(decoder_with_optimum_names(), "decoder.onnx")
    np.save("pixels.npy", demo.sample_digits())
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_python_runs(page, folder):
    # A local folder wins over the Hub's model of that name.
    language_folder(folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    embedder_folder(folder / "Xenova/all-MiniLM-L6-v2")
    whisper_folder(folder / "Xenova/whisper-tiny", [{TIME: 9}, {TEXT_END: 9}])
    write_wav("phone.wav", tone(0.5))
    names = {"pixels": demo.sample_digits()}
    for code in blocks(page, "python"):
        if not is_excerpt(code):
            exec(compile(code, page.name, "exec"), names)


@pytest.mark.parametrize("words", [w for page in PAGES for w in commands(page)], ids=" ".join)
def test_a_command_runs(words, folder):
    """Of a command for a model that would have to be downloaded, only the flags are checked."""
    model = getattr(parse(words), "model", "model.onnx")
    if (folder / model).exists() and ONLY_PARSED.isdisjoint(words):
        assert printed(*words)


def test_shaders_are_excerpts():
    assert [code for page in PAGES for code in blocks(page, "wgsl") if not is_excerpt(code)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@each_page
def test_named_source_files_exist(page):
    paths = re.findall(r"(?<=[ `])\w+/[\w/]+\.(?:py|wgsl|ipynb)\b", read(page))
    bases = (ROOT, ROOT / "wgonnx")
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []


def test_the_readme_lists_every_page():
    readme, *others = (page.resolve() for page in PAGES)
    assert set(others) <= {path for path, _ in links(readme)}
