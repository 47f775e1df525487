"""Write docs/operators.md from the registry of ops and ONNX's schemas.

    python tools/operator_table.py

A paragraph of an op's docstring that begins with `Host:` or `Limits:` is shown in its row.
"""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import onnx

from wgonnx.model import Node, has_function
from wgonnx.ops.calling import Op
from wgonnx.ops.microsoft import refused
from wgonnx.ops.refusals import REFUSED
from wgonnx.ops.registry import registered

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
OLDEST_OPSET = 7
"""Of the default domain. Older forms of most ops run too, but are not promised."""
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5}
"""What has been checked against ONNX's tests. A later release of onnx leaves the page as it is."""
NARROWING = {
    *("CropAndResize", "DeformConv", "GridSample", "MaxRoiPool", "RoiAlign", "GRU", "LSTM", "RNN"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
"""The operators that compute float64 in float32. tests/test_float64_ops.py sees each warn."""

INTRODUCTION = f"""\
# Operators

`python tools/operator_table.py` writes this page from the code and ONNX's schemas.

The opsets are those in which an operator appeared or changed, from the one in force at
opset {OLDEST_OPSET} up to opset {NEWEST_OPSETS[""]}. It runs in all opsets between them too. An operator that is in no
table is refused when the model is loaded, as is an attribute that wgonnx does not know.

| Runs on | Meaning |
|---|---|
| device | In shaders, or as index arithmetic inside the shaders of its neighbours. Shape arithmetic and small constants are worked out on the host beforehand |
| host | In Python, for the part that its note names: strings, dicts or control flow. Arithmetic on tensors still runs on the device |
| device, expanded | As the operators of its function body in the ONNX standard |

These limits hold for all operators:

- Floats of up to 32 bits are computed as float32. [float64](api.md#float64) keeps its precision,
  unless a note says otherwise. Such an operator warns once in a session.
- Strings stay on the host, whichever operator moves or compares them.
- Complex tensors are refused.
"""  # noqa: E501 (a row of a table cannot be wrapped)


def versions() -> dict[tuple[str, str], list[int]]:
    """The opsets in which each operator of the standard appeared or changed."""
    found = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.since_version <= NEWEST_OPSETS.get(schema.domain, 1):
            found[schema.domain, schema.name].append(schema.since_version)
    for (domain, _), opsets in found.items():
        opsets.sort()
        while not domain and len(opsets) > 1 and opsets[1] <= OLDEST_OPSET:
            del opsets[0]
    return dict(found)


def notes(forms: Sequence[Op], label: str) -> list[str]:
    pattern = re.compile(rf"^{label}: (.+?)(?=^$|^Host:|^Limits:|\Z)", re.MULTILINE | re.DOTALL)
    found = (
        text for form in forms for text in pattern.findall(inspect.getdoc(form.function) or "")
    )
    sentences = (" ".join(text.split()).replace("|", "\\|") for text in found)
    return list(dict.fromkeys(text[0].upper() + text[1:] for text in sentences))


def cells(domain: str, name: str, opsets: Sequence[int]) -> tuple[str, str, str]:
    """The opsets, where it runs, and the notes."""
    if reason := REFUSED.get((domain, name)):
        return "", "refused", f"{reason[0].upper()}{reason[1:]}."
    forms = registered().get((domain, name), [])
    first = min((form.since for form in forms), default=None)
    own = [opset for opset in opsets if first is not None and opset >= first]
    expanded = [n for n in opsets if has_function(Node(name, domain, n, "", (), (), {}))]
    listed = ", ".join(map(str, sorted({*own, *expanded})))
    if not forms:
        return listed, "device, expanded" if expanded else "refused", ""
    on_host = notes(forms, "Host")
    limits = notes(forms, "Limits")
    limits += ["A float64 has the accuracy of float32."] * (name in NARROWING)
    return listed, "host" if on_host else "device", " ".join(on_host + limits)


def page() -> str:
    known = {key: [min(form.since for form in forms)] for key, forms in registered().items()}
    domains = defaultdict(list)
    for (domain, name), opsets in sorted((known | versions()).items()):
        domains[domain].append(f"| {' | '.join([name, *cells(domain, name, opsets)])} |")
    text = INTRODUCTION
    for domain, rows in domains.items():
        lines = ["| Operator | Opsets | Runs on | Notes |", "|---|---|---|---|", *rows]
        text += f"\n## {domain or 'ai.onnx'}\n\n" + "\n".join(lines) + "\n"
    return text + refusals()


def refusals() -> str:
    groups = [(", ".join(names.split()), advice) for advice, names in refused.OPERATORS.items()]
    groups += [(f"All of {domain}", advice) for domain, advice in refused.DOMAINS.items()]
    rows = (f"| {names} | {advice[0].upper()}{advice[1:]}. |" for names, advice in groups)
    heading = [
        "",
        "## Refused operators of ONNX Runtime",
        "",
        "| Operators | Advice |",
        "|---|---|",
    ]
    return "\n".join([*heading, *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
