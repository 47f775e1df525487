"""The notebooks are kept as one clean run left them. tools/notebooks.py is what executes them."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parent.parent / "examples").glob("*.ipynb"))
MAX_BYTES = 250_000


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_kept_outputs(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if "outputs" in cell]
    outputs = [output for cell in cells for output in cell["outputs"]]
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert not [x for x in outputs if x["output_type"] == "error" or x.get("name") == "stderr"]
    assert kinds & {"image/png", "image/jpeg"}
    assert not any("widget" in kind for kind in kinds)
    assert path.stat().st_size < MAX_BYTES

    texts = [x.get("text") or x["data"]["text/plain"] for x in outputs]
    assert not re.search(r"/(home|Users|root|tmp|opt)/|site-packages", str(texts))
