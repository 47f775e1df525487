"""Fuses multiplies into adds as a GPU's compiler does, in the text of LLVM's intermediate code.

For a CPU, clang fuses a product only if nothing else uses it. A GPU's multiply-add costs no more
than its add, so there every sum takes the unrounded product, while other uses see it rounded.
"""

from __future__ import annotations

import re

_OPERANDS = r" (?:\w+ )*?float (\S+), ([^\s,]+).*"
_PRODUCT = re.compile(rf"(%\S+) = fmul{_OPERANDS}")
_SUM = re.compile(rf"%(\S+) = (fadd|fsub){_OPERANDS}")
_DECLARATION = "declare float @llvm.fma.f32(float, float, float)"


def fused_everywhere(module: str) -> str:
    text = "".join(map(_fused_in, re.split(r"(?m)^(?=define )", module)))
    return text if _DECLARATION in text else f"{text}\n{_DECLARATION}\n"


def _fused_in(function: str) -> str:
    factors = {name: (a, b) for name, a, b in _PRODUCT.findall(function)}

    def fuse(found: re.Match[str]) -> str:
        name, operation, left, right = found.groups()
        if left in factors:
            operands, negated = [*factors[left], right], 2
        elif right in factors:
            operands, negated = [*factors[right], left], 0
        else:
            return found[0]
        negation = ""
        if operation == "fsub":
            negation = f"%minus.{name} = fneg float {operands[negated]}\n  "
            operands[negated] = f"%minus.{name}"
        return f"{negation}%{name} = call float @llvm.fma.f32(float {', float '.join(operands)})"

    return _SUM.sub(fuse, function)
