"""Run published packages on ONNX Runtime and under wgonnx.accel, and compare their results.

    python tools/clients.py [NAME ...] [--dir DIR] [--python PYTHON]

The first call builds a virtual environment in DIR, and downloads and exports a few models from
Hugging Face. Each client then runs twice, as `client_runs.py` has it: plainly, and with
`--strict`, which never leaves a model to ONNX Runtime. Words and integers must be equal, floats
must be close, and wgonnx must have built shaders.
"""

from __future__ import annotations

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

from client_runs import CLIENTS
from wgonnx.closeness import departure

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "tools" / "client_runs.py"
DEFAULT_DIR = Path.home() / ".cache" / "wgonnx-clients"
TOLERANCE = 1e-3
"""Of the largest value in each result."""

PACKAGES = [
    "ddddocr==1.6.1",
    "fastembed==0.10.0",
    "faster-whisper==1.2.1",
    "magika==1.0.3",
    "nudenet==3.4.2",
    "onnx-asr==0.12.0",
    "onnxruntime==1.32.0",
    "openwakeword==0.4.0",  # The last whose wheel holds its models.
    "optimum-onnx==0.1.0",
    "piper-tts==1.8.0",
    "rapidocr==3.10.0",
    "scikit-image",
    "sentence-transformers==5.7.0",
    "silero-vad==6.3",
    "torch==2.13.0",
]
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def environment(folder: Path) -> Path:
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / "packages.txt", "\n".join(PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", ROOT, *PACKAGES], check=True)
        stamp.write_text(wanted)
    return python


def result_of(command: list[Any], name: str, folder: Path, **variables: str) -> Any:
    """What the client returns. Its output goes to a log, which is shown if it fails."""
    variables |= {**QUIET, "PYTHONPATH": str(ROOT)}
    log, result = folder / f"{name}.log", folder / f"{name}.pickle"
    with log.open("w") as file:
        command = [*command, RUNS, name, folder, result]
        done = subprocess.run(
            command, env=os.environ | variables, stdout=file, stderr=file, check=False
        )
    if done.returncode:
        raise RuntimeError("\n".join([f"{log} ends:", *log.read_text().splitlines()[-12:]]))
    return pickle.loads(result.read_bytes())


def agrees(python: Path, name: str, folder: Path) -> bool:
    with tempfile.TemporaryDirectory() as dump:
        try:
            wanted = result_of([python], name, folder)
            accelerated = [python, "-m", "wgonnx.accel", "--strict", "--report"]
            got = result_of(accelerated, name, folder, WGONNX_DUMP_SHADERS=dump)
        except RuntimeError as failure:
            print(f"{name:24} FAILED: {failure}", flush=True)
            return False
        shaders = len(list(Path(dump).iterdir()))
    error = departure(got, wanted)
    is_right = bool(len(wanted) and shaders) and error <= TOLERANCE
    verdict = "ok" if is_right else f"FAILED\n  got    {got}\n  wanted {wanted}"
    print(f"{name:24} off by {error:.1e}, {shaders:4} shaders  {verdict}", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CLIENTS))
    parser.add_argument("--dir", type=Path, default=DEFAULT_DIR)
    parser.add_argument("--python", type=Path, help="one that has the packages already")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(CLIENTS)):
        parser.error(f"there is no client {unknown[0]!r}")
    folder = arguments.dir.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    python = arguments.python or environment(folder / "venv")
    if not (folder / "speech.wav").exists():  # It is written last.
        result_of([python], "prepare", folder)
    verdicts = [agrees(python, name, folder) for name in arguments.names or CLIENTS]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
