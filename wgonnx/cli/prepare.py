"""`wgonnx prepare`: writes a model in which every value has its type and shape."""

from __future__ import annotations

import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from wgonnx.cli.arguments import name_model, named_size
from wgonnx.text import plain


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    name_model(parser, "IN")
    add("output", metavar="OUT", help="the file to write; it may be IN")
    for flag, value, parse, meaning in (
        ("--set", "NAME=N", named_size, "the size of a named dimension"),
        ("--set-input", "NAME=1,3,224,224", _named_shape, "the whole shape of an input"),
    ):
        add(flag, metavar=value, type=parse, action="append", default=[], help=meaning)
    for flags, meaning in (
        (["-i", "--infer-shapes"], "always on; accepted for the sake of nnx's users"),
        (["--discard-shapes"], "drop the file's own value_info where a value stays unresolved"),
        (["--no-fold-constants"], "keep constant nodes and shape arithmetic"),
        (["--strict"], "fail, and write nothing, if a value stays unresolved"),
        (["--json"], "print JSON"),
    ):
        add(*flags, action="store_true", help=meaning)


def run(args: Namespace) -> int:
    # `--help` imports this module, and should not wait for onnx.
    from wgonnx.cli.output import print_json
    from wgonnx.preparation.pipeline import prepare_and_report

    _, report = prepare_and_report(
        args.model,
        dict(args.set),
        dict(args.set_input),
        args.output,
        fold_constants=not args.no_fold_constants,
        discard_shapes=args.discard_shapes,
        strict=args.strict,
        ops=args.ops,
    )
    if args.json:
        print_json({"output": args.output, "resolved": report.resolved, **vars(report)})
        return 0
    print(f"Resolved {report.resolved} of {report.values} values.")
    print(f"Wrote {plain(args.output)}, with {report.nodes} of {report.nodes_before} nodes.")
    if report.unresolved:
        warnings.warn(report.gaps(), RuntimeWarning, stacklevel=1)
    return 0


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, shape = text.rpartition("=")
    sizes = shape.split(",") if shape else []
    if not name or not all(size.strip().isdecimal() for size in sizes):
        raise ArgumentTypeError(f"{text!r} is not a name and a shape, such as image=1,3,224,224")
    return name, list(map(int, sizes))
