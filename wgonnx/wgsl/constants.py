"""Works out the integer constants of a shader's text."""

from __future__ import annotations

import ast
import operator
import re

_DEFINITION = re.compile(r"\b(?:const|alias)\s+(\w+)\s*(?::\s*\w+\s*)?=\s*([^;]+);")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def definitions_in(source: str) -> dict[str, str]:
    """What each `const` and `alias` stands for."""
    return dict(_DEFINITION.findall(source))


def value_of(text: str, definitions: dict[str, str]) -> int:
    """Evaluate a constant expression. Without its suffixes, it parses as Python."""

    def of(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return value_of(definitions[name], definitions)
            case ast.BinOp(left=left, op=op, right=right):
                return int(_OPERATORS[type(op)](of(left), of(right)))
        raise AssertionError(f"cannot work out {text}")

    return of(ast.parse(re.sub(r"\b(\d+)[ui]\b", r"\1", text).strip(), mode="eval").body)
