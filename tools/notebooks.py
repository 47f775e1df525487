"""Execute the notebooks of examples/, each from top to bottom in a fresh kernel.

    python tools/notebooks.py                all of them
    python tools/notebooks.py --quick        those that need no PyTorch
    python tools/notebooks.py --save 3 5     those whose names start so, and keep their outputs

They run in a temporary folder, with this Python, and download models from huggingface.co.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
CELL_SECONDS = 900
# piper-tts imports ONNX Runtime, which would report to its maker.
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "ORT_DISABLE_TELEMETRY": "1"}


def is_quick(notebook: Any) -> bool:
    return not any("import torch" in cell.source for cell in notebook.cells)


def execute(notebook: Any) -> None:
    """Replace the notebook's outputs with new ones."""
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(
            notebook,
            timeout=CELL_SECONDS,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
        ).execute(cwd=folder, env=os.environ | QUIET)
    # Warnings and progress bars speak of the computer that ran it, and quote its paths.
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--quick", action="store_true", help="only those that need no PyTorch")
    parser.add_argument("--save", action="store_true", help="write the new outputs to the files")
    args = parser.parse_args()
    paths = [p for p in sorted(EXAMPLES.glob("*.ipynb")) if p.name.startswith(tuple(args.names))]
    if not paths:
        parser.error(f"no notebook's name starts with {' or '.join(args.names)}")

    failures = 0
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        if args.quick and not is_quick(notebook):
            continue
        start = time.perf_counter()
        try:
            execute(notebook)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            failures += 1
            print(f"{path.name}: FAILED\n{error}", flush=True)
            continue
        print(f"{path.name}: ran in {time.perf_counter() - start:.0f} s", flush=True)
        if args.save:
            nbformat.write(notebook, path)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
