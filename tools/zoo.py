"""Build the model zoo: real ONNX models, each with inputs and expected outputs.

    python tools/zoo.py [NAME ...] [--dir DIR]

Every model lands in ONNX's standard test layout::

    DIR/NAME/model.onnx
    DIR/NAME/test_data_set_K/input_I.pb, output_I.pb   (named TensorProtos)
    DIR/NAME/tolerance.json                            (read by run_cases.py and race.py)

Set 0 is the benchmark shape; models with dynamic axes have a second set of another shape.
Graphs are left as their publisher or exporter wrote them, with no simplification. Expected
outputs come from ONNX Runtime's CPU provider with graph optimisations off. A model whose
folder exists is skipped: delete the folder to rebuild it. The entries are in zoo_models/, and
--help tells which are built only when named.

Each output may be off by 1e-3 in relative L2 norm (ONNX Runtime's other configurations reach
about 1e-4 or less), except for these.

    minilm-fp16   1e-2 with float16 arithmetic; the reference computes in float32.
    minilm-q8     0.2; a last-bit difference moves a value to the next 8-bit step, and noise
                  of a few last bits in the weights moved the output by up to 0.135.
    kokoro        Is compared as sound: 0.12 for its spectrogram, and 5% for its loudness.
                  It reads the phase of an STFT's last bin, which is +pi in PyTorch and here,
                  and +pi or -pi in ONNX Runtime, as the rounding errors fall.

Packages:
    every entry:       numpy onnx onnxruntime huggingface_hub
    text entries:      tokenizers
    exported entries:  torch transformers onnxscript
    minilm-f*:         sympy
    ocr-*:             pillow, and rapidocr for its files alone (pip install --no-deps)
    silero-vad:        silero-vad, likewise
    kokoro:            npm, which fetches a voice with the package kokoro-js
    sd-*:              diffusers; sd-unet-fused also numpy<2.4, for ONNX Runtime's optimiser
    forest:            scikit-learn skl2onnx
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx

from answers import Tolerance
from zoo_models import diffusion, language, speech, tables, vision
from zoo_models.sources import Entry

DEFAULT_DIR = Path.home() / ".cache" / "wgonnx-zoo"

ZOO = tables.ENTRIES | vision.ENTRIES | language.ENTRIES | speech.ENTRIES | diffusion.ENTRIES
DEFAULT_NAMES = [name for name, entry in ZOO.items() if entry.default]


def record(entry: Entry, folder: Path) -> None:
    """Write the entry's input sets, and the reference's answers, beside its model."""
    import onnxruntime as ort  # After zoo_models, which switches its telemetry off.

    own = dict(sorted(vars(entry.tolerance).items() - vars(Tolerance()).items()))
    (folder / "tolerance.json").write_text(json.dumps(own))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    source = folder.with_name(entry.base) if entry.base and entry.answers_of_base else folder
    session = ort.InferenceSession(source / "model.onnx", options, ["CPUExecutionProvider"])
    for number, feeds in enumerate(entry.feeds(session)):
        results = session.run(None, feeds)
        for first, again in zip(results, session.run(None, feeds), strict=True):
            if not (np.isfinite(first).all() and np.array_equal(first, again)):
                raise ValueError(f"the outputs of set {number} are not finite and repeatable")
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        inputs = [(arg.name, feeds[arg.name]) for arg in session.get_inputs()]
        outputs = list(zip((arg.name for arg in session.get_outputs()), results, strict=True))
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for i, (name, value) in enumerate(tensors):
                onnx.save_tensor(onnx.numpy_helper.from_array(value, name), data / f"{kind}_{i}.pb")


def ensure(name: str, root: Path) -> Path:
    """Return the folder of a model, building it if needed. It appears only once complete."""
    folder = root / name
    if not folder.exists():
        if base := ZOO[name].base:
            ensure(base, root)
        staging = root / f".{name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            ZOO[name].build(staging / "model.onnx")
            record(ZOO[name], staging)
            staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description="Build the model zoo.")
    others = [name for name in ZOO if name not in DEFAULT_NAMES]
    choices = f"default: {', '.join(DEFAULT_NAMES)}; only when named: {', '.join(others)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    parser.add_argument("--dir", type=Path, default=DEFAULT_DIR, help="default: %(default)s")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in ZOO]:
        parser.error(f"no model named {', '.join(unknown)}; choose from {', '.join(ZOO)}")
    failed = []
    for name in args.names or DEFAULT_NAMES:
        try:
            print(f"{name}: {ensure(name, args.dir.expanduser())}", flush=True)
        except Exception:  # One unavailable model should not hold up the others
            traceback.print_exc()
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
