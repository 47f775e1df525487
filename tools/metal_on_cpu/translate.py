"""Turns WGSL into a function of the CPU: naga writes Metal's language, and clang compiles that."""

from __future__ import annotations

import ctypes
import hashlib
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from metal_on_cpu.fusing import fused_everywhere
from metal_on_cpu.toolchain import CACHE, CLANG, HERE, TO_MSL

_REGROUP = "-freciprocal-math -fassociative-math -fno-signed-zeros -fno-trapping-math"
MODES = {
    "strict": "-ffp-contract=off",
    "contract": "-ffp-contract=fast",
    "regroup": f"-ffp-contract=fast {_REGROUP}",
    "fast": f"-ffp-contract=fast {_REGROUP} -ffinite-math-only",
}
"""Each takes the freedoms of those before it. Metal's default is the last."""
# A GPU's lane is scalar, and has a fused multiply-add.
FLAGS = (
    "-x c++ -std=c++17 -w -O2 -mfma -mavx2 -mf16c -fno-math-errno -fno-strict-aliasing "
    "-fno-vectorize -fno-slp-vectorize -fno-unroll-loops -fPIC -S -emit-llvm"
)
LINK_FLAGS = "-x ir -w -O1 -Xclang -disable-llvm-passes -ffp-contract=off -nostdlib -shared -fPIC"
BUILT_INS = {
    "threadgroup_position_in_grid": "metal::uint3(cpu_place.x, cpu_place.y, cpu_place.z)",
    "threadgroups_per_grid": "metal::uint3(cpu_place.columns, cpu_place.rows, 1)",
    "thread_position_in_grid": (
        "metal::uint3(cpu_place.x * cpu_place.lanes + cpu_place.lane, cpu_place.y, 0)"
    ),
    "thread_index_in_threadgroup": "cpu_place.lane",
    "thread_index_in_simdgroup": "cpu_place.lane % metal::SIMD_WIDTH",
    "threads_per_simdgroup": "metal::SIMD_WIDTH",
}


class TranslationError(Exception):
    """naga or clang has refused a shader. For clang, include/metal_stdlib may lack something."""


@dataclass(frozen=True)
class Kernel:
    entry: Any
    lanes: int
    lanes_meet: bool


def compiled(wgsl: str, mode: str, *, checked: bool) -> Kernel:
    """`checked` is for a shader that wgpu would guard. Results are kept on disk."""
    msl = _output([TO_MSL, *["--checked"] * checked], wgsl)
    source, flags = as_cpp(msl), f"{FLAGS} {MODES[mode]}"
    digest = hashlib.sha256(f"{_own_text()}{flags}{source}".encode()).hexdigest()[:24]
    if not (library := CACHE / "kernels" / f"{digest}.so").exists():
        library.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            built = Path(folder, library.name)
            code = _output([CLANG, *flags.split(), f"-I{HERE}/include", "-", "-o", "-"], source)
            code = code if mode == "strict" else fused_everywhere(code)
            _output([CLANG, *LINK_FLAGS.split(), "-", "-o", built], code)
            built.replace(library)
    lanes = int(re.findall(r"// (\d+) lanes", msl)[-1])
    lanes_meet = bool(re.search(r"metal::(threadgroup_barrier|simd_)", msl))
    return Kernel(ctypes.CDLL(str(library)).entry, lanes, lanes_meet)


def complaint(wgsl: str) -> str | None:
    """Why it does not compile, if it does not."""
    try:
        source = as_cpp(_output([TO_MSL, "--checked"], wgsl))
        _output([CLANG, *FLAGS.split(), "-fsyntax-only", f"-I{HERE}/include", "-"], source)
    except TranslationError as error:
        return str(error)
    return None


def as_cpp(msl: str) -> str:
    """Rewrite what Metal's language has beyond C++, and add `entry()`, which runs one lane."""
    text = re.sub(r"\[\[.*?\]\]", "", msl)
    # Metal has no double, so a literal is a float, or with an h a half.
    literal = r"(?<![\w.])(\d+\.\d+(?:e-?\d+)?|\d+e-?\d+)(h?)(?![\w.])"
    text = re.sub(literal, lambda found: found[1] + ("f16" if found[2] else "f"), text)
    text = re.sub(r"\.([xyzw]{2,4})\b", _swizzle, text)
    # A GPU inlines every call, which is what lets it regroup across them.
    text = re.sub(r"(?m)^(?!struct|typedef|constant|using|kernel)(?=[\w:]+ \w+\()", "INLINE ", text)
    return text + _entry(msl)


def _swizzle(found: re.Match[str]) -> str:
    return f".swizzle<{', '.join(str('xyzw'.index(letter)) for letter in found[1])}>()"


def _entry(msl: str) -> str:
    signature = re.search(r"kernel void (\w+)\((.*?)\n\) \{", msl, re.DOTALL)
    assert signature, "naga wrote no kernel"
    lines, arguments = [], []
    parameter = r"(?m)^,? *(.+?)&? (\w+)(?: \[\[(.*)\]\])?$"
    for kind, name, attribute in re.findall(parameter, signature[2]):
        if name == "_buffer_sizes":
            lines.append(f"_mslBufferSizes {name};")
            for field, slot in re.findall(r"// (size\d+) is of buffer\((\d+)\)", msl):
                if f"uint {field};" in msl:
                    lines.append(f"{name}.{field} = cpu_place.sizes[{slot}];")
        elif kind.startswith("threadgroup"):
            lines.append(f"static {kind} {name};")
        elif attribute in BUILT_INS:
            lines.append(f"{kind} {name} = {BUILT_INS[attribute]};")
        else:
            slot = attribute.removeprefix("buffer")
            lines.append(f"auto &{name} = *({kind} *)cpu_place.buffers[{slot}];")
        arguments.append(name)
    lines.append(f"{signature[1]}({', '.join(arguments)});")
    return "\n    ".join(['extern "C" void entry() {', *lines]) + "\n}\n"


@cache
def _own_text() -> str:
    """What else decides how a shader is compiled."""
    names = ("include/metal_stdlib", "fusing.py")
    return "".join((HERE / name).read_text(encoding="utf-8") for name in names)


def _output(command: list[str | Path], text: str) -> str:
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise TranslationError(done.stderr[:2000])
    return done.stdout
