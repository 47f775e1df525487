"""The `wgonnx` command.

arguments    every flag; it imports nothing heavy, so `--help` is quick
output       tables and JSON
inputs       feeds from flags, or made up; it draws on files, images, tokens and sizes
own_ops      the operators of --ops
dot, plans   drawings for GraphViz
stages       the text of each stage of the compiler
compare      the search for the first node that departs from another runtime

Each command is the module of its name, with a function `run(args)` that returns the exit status.
"""

from __future__ import annotations

import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from wgonnx.cli.arguments import parse
from wgonnx.errors import InternalError, WgonnxError
from wgonnx.text import plain_lines

FAILED, INTERRUPTED, BROKEN_PIPE = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Bad input ends in one message on standard error, never in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every encoding has every name.
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            if getattr(args, "ops", None):
                args.ops = importlib.import_module(f"{__name__}.own_ops").load_ops(args.ops)
            status: int = importlib.import_module(f"{__name__}.{args.command}").run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except InternalError as error:
        traceback.print_exception(error.__cause__ or error)
        _complain("error", error)
    except WgonnxError as error:
        _complain("error", error)
    except OSError as error:
        _complain("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        _complain("error", f"out of memory. {error}".strip())
    else:
        return status
    return FAILED


def _complain(kind: str, message: object) -> None:
    print(f"wgonnx: {kind}: {plain_lines(message)}", file=sys.stderr)
