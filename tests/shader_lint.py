"""What no compiler rejects, but some driver gets wrong. Every shader of every test is checked."""

import re

from wgonnx.gpu.device import BASELINE_LIMITS
from wgonnx.wgsl.workgroup import workgroup_bytes

FORBIDDEN = {
    r"\bvar\s+\w+\s*:[^=;]*;": "in a loop, a var with no initialiser keeps its last value",
    r"\b(\w+)\s*!=\s*\1\s*[;),]": "drivers fold x != x to false: use is_nan",
    r"(?s)(dot4[IU]8Packed)(?=[^}]*\1)": "Metal rejects two that share an operand: wrap it",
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


def arguments(text):
    """Those of the call whose opening bracket comes just before the text."""
    found, depth = [""], 0
    for letter in text:
        depth += (letter == "(") - (letter == ")")
        if depth < 0:
            break
        if letter == "," and not depth:
            found.append("")
        else:
            found[-1] += letter
    return found


def narrows_to_bool(source):
    """In Metal's language `a | b` is an int, which may not initialise a struct's bool."""
    for name, body in re.findall(r"struct (\w+) \{([^}]*\bbool\b[^}]*)\}", source):
        types = re.findall(r": *(\w+)", body)
        for call in re.finditer(rf"\b{name}\(", source):
            for kind, value in zip(types, arguments(source[call.end() :]), strict=False):
                if kind == "bool" and re.search(r" [|&] ", value):
                    return True
    return False


def complaints(source):
    found = [
        f"{match[0]!r}: {reason}"
        for pattern, reason in FORBIDDEN.items()
        for match in re.finditer(pattern, source)
    ]
    if workgroup_bytes(source) > BASELINE_LIMITS["max-compute-workgroup-storage-size"]:
        found.append("it takes more workgroup memory than WebGPU guarantees")
    if narrows_to_bool(source):
        found.append("Metal rejects | and & as the bool of a struct: name the value first")
    if nesting(source) > MAX_NESTING:
        found.append("its branches are nested too deeply")
    return found
