"""What no compiler rejects, but some driver gets wrong. Every shader of every test is checked."""

import re

from wgonnx.gpu.device import BASELINE_LIMITS
from wgonnx.wgsl.workgroup import workgroup_bytes

FORBIDDEN = {
    r"\bvar\s+\w+\s*:[^=;]*;": "in a loop, a var with no initialiser keeps its last value",
    r"\b(\w+)\s*!=\s*\1\s*[;),]": "drivers fold x != x to false: use is_nan",
    r"\b(tanh|sinh|cosh|asin|acos|atan|atan2|tan|pow|quantizeToF16)\(": (
        "this built-in is wrong on some driver: use the one in shaders/lib"
    ),
}
MAX_NESTING = 32
"""Within one function. FXC takes 64 levels once all calls are inlined."""


def nesting(source):
    """How deep its blocks go, where each `else if` lies within the `else` before it."""
    depths, deepest, closed, following = [0], 0, 0, None
    for token in re.findall(r"\belse if\b|\belse\b|[{}]", re.sub("//.*", "", source)):
        if token == "{":
            depths.append(following or depths[-1] + 1)
            deepest, following = max(deepest, depths[-1]), None
        elif token == "}":
            closed = depths.pop()
        else:
            following = closed + (token == "else if")
    return deepest


def complaints(source):
    found = [
        f"{match[0]!r}: {reason}"
        for pattern, reason in FORBIDDEN.items()
        for match in re.finditer(pattern, source)
    ]
    if workgroup_bytes(source) > BASELINE_LIMITS["max-compute-workgroup-storage-size"]:
        found.append("it takes more workgroup memory than WebGPU guarantees")
    if nesting(source) > MAX_NESTING:
        found.append("its branches are nested too deeply")
    return found
