"""Turns symbolic sizes into Python functions, which a run calls with the symbols' values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from wgonnx.tensor import dim
from wgonnx.tensor.dim import Atom, Dim


class Evaluators:
    def __init__(self, symbols: Iterable[Atom]) -> None:
        self._names = {atom: f"s{number}" for number, atom in enumerate(symbols)}

    def of(self, values: Iterable[Dim]) -> Callable[..., tuple[int, ...]]:
        """A function from the symbols' values to these."""
        return self.compiled(f"({''.join(f'{self.code(value)}, ' for value in values)})")

    def compiled(self, code: str) -> Callable[..., Any]:
        # The text holds numbers and operators only, never a name from the model.
        parameters = ", ".join(self._names.values())
        return eval(f"lambda {parameters}: {code}", {})  # type: ignore[no-any-return]

    def code(self, value: Dim) -> str:
        terms = dim.terms_of(value)
        return _sum(["*".join([str(int(k)), *map(self._atom, atoms)]) for atoms, k in terms])

    def _atom(self, atom: Atom) -> str:
        if atom.kind in ("min", "max"):
            return f"{atom.kind}({', '.join(map(self.code, atom.args))})"
        return self._names.get(atom) or f"({atom.kind.join(map(self.code, atom.args))})"


def _sum(terms: Sequence[str]) -> str:
    """A balanced tree, since Python's compiler recurses along a chain of `+`."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else f"({terms[0]})"
