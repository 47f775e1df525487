"""What check_tint.py and check_fxc.py share: the command line, and talking to a compiler.

A compiler is a process that reads a JSON list of WGSL sources from its input. For each, it
prints a line of `result ` and JSON: its complaint, or null if it has none.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path

from drivers import SetupError

Complaints = dict[Path, str | None]


def without_comments(source: str) -> str:
    """Drop the line comments of a shader, which may mention what its code does not use."""
    return re.sub(r"//.*", "", source)


def uses_subgroups(source: str) -> bool:
    """Tell whether a shader calls a subgroup function or reads a subgroup built-in."""
    pattern = r"\b(subgroup|quad)[A-Z]\w*\s*\(|@builtin\(\s*(num_)?subgroup"
    return bool(re.search(pattern, without_comments(source)))


def ask(
    command: list[str], sources: Mapping[Path, str], variables: Mapping[str, str] = {}
) -> Complaints:
    """Run a compiler on the sources and return its result on each."""
    process = subprocess.run(
        command,
        input=json.dumps(list(sources.values())),
        env={**os.environ, **variables},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    complaints = [json.loads(text) for text in re.findall(r"(?m)^result (.*)$", process.stdout)]
    if len(complaints) < len(sources):
        culprit = list(sources)[len(complaints)]
        raise SetupError(
            f"The compiler ended with status {process.returncode} before it answered "
            f"for {culprit.name}:\n{process.stderr}"
        )
    return dict(zip(sources, complaints, strict=True))


def main(
    compiler: str, description: str, compile_all: Callable[[list[Path]], Complaints]
) -> int | str:
    """Run a checker's command line. Return the exit status, or the reason for stopping."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dir", type=Path, metavar="DIR", help="folder of .wgsl files")
    parser.add_argument("-k", default="", metavar="PATTERN", help="regular expression for names")
    args = parser.parse_args()
    shaders = sorted(path for path in args.dir.glob("*.wgsl") if re.search(args.k, path.name))
    if not shaders:
        parser.error(f"no shaders to check in {args.dir}")
    try:
        complaints = compile_all(shaders)
    except SetupError as error:
        return str(error)

    faults = {path: fault for path, fault in complaints.items() if fault is not None}
    for path, fault in faults.items():
        print(f"FAIL {path}\n{textwrap.indent(fault.strip(), '    ')}\n")
    passed, skipped = len(complaints) - len(faults), len(shaders) - len(complaints)
    print(f"{compiler}: {passed} passed, {len(faults)} failed, {skipped} skipped")
    return int(bool(faults))
