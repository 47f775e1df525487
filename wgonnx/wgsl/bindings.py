"""What one shader binds, and the small functions through which it reaches its buffers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from wgonnx.tensor import Dim, dtypes
from wgonnx.tensor.dim import Expr
from wgonnx.wgsl.numbers import Number, size_word
from wgonnx.wgsl.storage import Storage

FAULT_WORDS = ("raised", "number", "has_value", "low", "high")
"""The record of a fault, a u32 each: its message's number, and a 64-bit value that it may quote."""
_FAULT_FLAG = "var<storage, read_write> faults: Faults;"
_FAULT_FIELDS = ", ".join(f"{n}: {'atomic<u32>' if n == 'raised' else 'u32'}" for n in FAULT_WORDS)
# Only the first invocation to raise the flag describes its fault.
_RAISE_FAULT = f"""\
struct Faults {{ {_FAULT_FIELDS} }}
fn raise_fault(number: u32, quoted: vec3u) {{
    if (atomicMax(&faults.raised, 1u) == 0u) {{
        faults.number = number;
        faults.has_value = quoted.x;
        faults.low = quoted.y;
        faults.high = quoted.z;
    }}
}}"""


@dataclass(eq=False)
class Binding:
    """One tensor's buffers. They are declared once it is known how the shader uses them."""

    name: str
    storage: Storage
    writable: bool
    verbs: dict[str, None] = field(default_factory=dict)

    def call(self, verb: str, *arguments: str) -> str:
        """`get` or `set` an element, `get4` or `set4` four aligned ones, or an atomic built-in."""
        self.verbs[verb] = None
        return f"{self.name}_{verb}({', '.join(arguments)})"

    @property
    def element(self) -> str:
        return "u32" if self.storage.packed else dtypes.wgsl(self.storage.tensor.dtype)

    @property
    def word(self) -> str:
        """What its atomics work on. For floats, that is their bits."""
        return "i32" if self.element == "i32" else "u32"

    @property
    def is_atomic(self) -> bool:
        return any(verb.startswith("atomic") for verb in self.verbs)

    @property
    def is_wide(self) -> bool:
        # Writing one component may rewrite a whole vector, which other invocations share.
        by_fours = "get4" in self.verbs or "set4" in self.verbs
        return by_fours and "set" not in self.verbs and not self.is_atomic

    @property
    def words(self) -> int:
        """The words that four elements take, where `get4` and `set4` can move them."""
        return 2 if self.storage.packed == 16 else 4

    @property
    def is_long(self) -> bool:
        return self.is_wide and self.storage.long_cells

    def declarations(self) -> list[str]:
        access = "read_write" if self.writable else "read"
        cell = f"vec{self.words}<{self.element}>" if self.is_wide else self.element
        cell = {2: "u64", 4: "vec2<u64>"}[self.words] if self.is_long else cell
        cell = f"atomic<{self.word}>" if self.is_atomic else cell
        parts = range(self.storage.parts)
        return [f"var<storage, {access}> {self.name}_{part}: array<{cell}>;" for part in parts]

    def functions(self) -> list[str]:
        element, word, name = self.element, self.word, self.name
        if not self.is_wide:
            self.verbs.update({verb[:-1]: None for verb in ("get4", "set4") if verb in self.verbs})
        words, fetched, kept = self.words, "{}", "value"
        four = [(f"{words}u * i" + f" + {k}u" * (k > 0), "xyzw"[k]) for k in range(words)]
        quad = f"vec{words}<{element}>"
        if self.is_long:
            longs = "long" if words == 2 else "longs"
            fetched = f"bitcast<{quad}>(split_{longs}({{}}))"
            kept = f"join_{longs}(bitcast<vec{words}u>(value))"
        texts = []
        for verb in self.verbs:
            match verb:
                case "get4" if self.is_wide:
                    head, body = f") -> {quad}", self._on_cell(f"return {fetched};")
                case "get4":
                    values = ", ".join(f"{name}_get({at})" for at, _ in four)
                    head, body = f") -> {quad}", f"return {quad}({values});"
                case "set4" if self.is_wide:
                    head, body = f", value: {quad})", self._on_cell(f"{{}} = {kept};")
                case "set4":
                    head = f", value: {quad})"
                    body = " ".join(f"{name}_set({at}, value.{part});" for at, part in four)
                case "get" if self.is_wide:
                    head = f") -> {element}"
                    body = self._on_cell(f"return {fetched}[i % {words}u];", f"i / {words}u")
                case "get":
                    load = f"bitcast<{element}>(atomicLoad(&{{}}))" if self.is_atomic else "{}"
                    head, body = f") -> {element}", self._on_cell(f"return {load};")
                case "set":
                    atomic = f"atomicStore(&{{}}, bitcast<{word}>(value));"
                    head = f", value: {element})"
                    body = self._on_cell(atomic if self.is_atomic else "{} = value;")
                case "atomicCompareExchangeWeak":
                    head = f", expected: {word}, value: {word}) -> bool"
                    body = self._on_cell(f"return {verb}(&{{}}, expected, value).exchanged;")
                case _:
                    head = f", value: {word}) -> {word}"
                    body = self._on_cell(f"return {verb}(&{{}}, value);")
            texts.append(f"fn {name}_{verb}(i: u32{head} {{ {body} }}")
        return texts

    def _on_cell(self, statement: str, at: str = "i") -> str:
        """A statement about the array cell `at`, in whichever part holds it."""
        storage = self.storage
        cells = storage.part_bytes // (
            max(4, storage.bits // 8) * (self.words if self.is_wide else 1)
        )
        text = statement.format(f"{self.name}_0[{at}]")
        for part in range(1, storage.parts):
            cell = f"{self.name}_{part}[({at}) - {part * cells}u]"
            text = (
                f"if (({at}) >= {part * cells}u) {{ {statement.format(cell)} }} else {{ {text} }}"
            )
        return text


class Bindings:
    def __init__(self, numbers: Iterable[Number]) -> None:
        self.numbers = list(numbers)
        self._marks: dict[Hashable, int] = {}
        self.buffers: dict[Storage, Binding] = {}

    @property
    def has_faults(self) -> bool:
        return any(isinstance(number.value, str) for number in self.numbers)

    def of(self, storage: Storage, *, writable: bool = False) -> Binding:
        if storage not in self.buffers:
            self.buffers[storage] = Binding(f"buffer{len(self.buffers)}", storage, writable)
        return self.buffers[storage]

    def word(self, value: Dim | str, role: Hashable = None, *, is_baked: bool = False) -> str:
        """A size modulo 2**32. A fixed one without a `role` is always a literal.

        One with a role is a uniform, or if it `is_baked`, only where that saves a pipeline. Two
        roles never share one, so that the text does not change when their values happen to agree.
        """
        if isinstance(value, Expr | str):
            return self.mark(Number(value), value)
        if role is None:
            return f"{int(value) % 2**32}u"
        number = size_word(int(value)) if is_baked else Number(value)
        return self.mark(number, (value, role))

    def mark(self, number: Number, key: Hashable) -> str:
        if key not in self._marks:
            self._marks[key] = len(self.numbers)
            self.numbers.append(number)
        return f"sizes.s{self._marks[key]}"

    def text(self, uniforms: int) -> str:
        declarations = ["var<uniform> sizes: Sizes;"] * bool(uniforms)
        declarations += [line for b in self.buffers.values() for line in b.declarations()]
        declarations += [_FAULT_FLAG] * self.has_faults
        lines = [f"@group(0) @binding({n}) {text}" for n, text in enumerate(declarations)]
        if uniforms:
            fields = ", ".join(f"s{number}: u32" for number in range(uniforms))
            lines.insert(0, f"struct Sizes {{ {fields} }}")
        lines += [text for binding in self.buffers.values() for text in binding.functions()]
        return "\n".join(lines + [_RAISE_FAULT] * self.has_faults)
