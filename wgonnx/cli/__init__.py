"""The `wgonnx` command.

arguments    every flag; it imports nothing heavy, so `--help` is quick
output       tables and JSON
inputs       feeds from flags, or made up; it draws on files, images, sounds and sizes
pixels       a picture at its own depth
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
from argparse import Namespace
from collections.abc import Sequence

from wgonnx.cli.arguments import parse
from wgonnx.cli.output import complain
from wgonnx.errors import InternalError, WgonnxError

FAILED, INTERRUPTED, BROKEN_PIPE = 1, 130, 141
TASKS = ("chat", "transcribe", "embed")
"""These find the files of their model themselves."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Bad input ends in one message on standard error, never in a traceback."""
    _speak_utf8()
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", message)
            if getattr(args, "ops", None):
                args.ops = importlib.import_module(f"{__name__}.own_ops").load_ops(args.ops)
            if "model" in args and args.command not in TASKS:
                _find_model(args)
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
        complain("error", error)
    except WgonnxError as error:
        complain("error", error)
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        complain("error", f"out of memory. {error}".strip())
    else:
        return status
    return FAILED


def _speak_utf8() -> None:
    """A pipe would otherwise have Windows' code page, which lacks most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # ASCII is there only on request, and is UTF-8 too.
            encoding = None if stream.isatty() or stream.encoding == "ascii" else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _find_model(args: Namespace) -> None:
    """Put the path of a file in the place of a folder or a Hub id."""
    from wgonnx.tasks.naming import locate

    args.model_file = locate(args.model, args.variant)
    args.model = args.model_file.path()
