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


def complaints(source):
    found = [
        f"{match[0]!r}: {reason}"
        for pattern, reason in FORBIDDEN.items()
        for match in re.finditer(pattern, source)
    ]
    if workgroup_bytes(source) > BASELINE_LIMITS["max-compute-workgroup-storage-size"]:
        found.append("it takes more workgroup memory than WebGPU guarantees")
    return found
