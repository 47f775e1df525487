"""The flags of every command. Where wonnx's `nnx` has the same one, it is spelled alike."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence

from wgonnx._version import __version__

STAGES = ("trace", "simplify", "lower", "fuse", "generate", "memory")


def parse(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        prog="wgonnx",
        description="Runs ONNX models on any GPU, through WebGPU.",
        epilog="`wgonnx COMMAND --help` lists the options of a command.",
    )
    parser.add_argument("--version", action="version", version=f"wgonnx {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, *groups) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{name}: {summary}")
        if name in argv:
            for add_arguments in groups:
                add_arguments(command)
    return parser.parse_args(argv)


def name_model(parser: ArgumentParser, called: str = "MODEL") -> None:
    add = parser.add_argument
    add("model", metavar=called, help="an .onnx file, a folder, or an id on the Hugging Face Hub")
    add("--variant", metavar="NAME", help="which file of a folder or an id, such as q4 or fp16")


def _model(parser: ArgumentParser) -> None:
    name_model(parser)
    _ops(parser)


def _ops(parser: ArgumentParser) -> None:
    meaning = "a Python file or module with operators of your own; repeatable"
    parser.add_argument("--ops", metavar="FILE.py", action="append", default=[], help=meaning)


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--live", action="store_true", help="draw digits yourself, in a window")


def _chat(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-p", "--prompt", metavar="TEXT", help="answer this, and end; - reads standard input")
    add("--system", metavar="TEXT", help="the system message")
    add("--raw", action="store_true", help="continue the text as it stands, with no chat template")
    add("--max-tokens", metavar="N", type=_count, help="the most in one reply; 1024 by default")
    add("--stop", metavar="TEXT", action="append", help="end a reply at this; repeatable")
    add = parser.add_argument_group("sampling", "By default, as the model advises.").add_argument
    add("--temperature", metavar="T", type=float, help="0 always takes the likeliest token")
    add("--top-k", metavar="K", type=int, help="draw from the K likeliest tokens; 0 for all")
    add("--top-p", metavar="P", type=float, help="draw from the fewest that together reach P")
    add("--repetition-penalty", metavar="R", type=float, help="above 1, it discourages repeats")
    add("--seed", metavar="N", type=int, help="makes the draws repeatable")


def _transcribe(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sound", metavar="FILE", help="a sound or video file, in any common format")
    add("--language", metavar="CODE", help="such as en or de; by default it is detected")
    add("--translate", action="store_true", help="write English, whatever is spoken")
    add("--format", choices=("text", "timed", "srt"), help="a line for each segment, by default")
    add("--srt", dest="format", action="store_const", const="srt", help="short for --format srt")
    add("--save", metavar="FILE", help="write it to a file; as subtitles, if that ends in .srt")


def _embed(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a text on each line; - reads standard input")
    add("--save", metavar="FILE.npy", help="write the vectors to a file, a row for each text")
    add("--prefix", metavar="TEXT", help="put before each text, as in 'query: '")
    add("--batch-size", metavar="N", type=_count, default=32, help="%(default)s by default")
    add = parser.add_argument_group("pooling", "By default, as the model says.").add_argument
    add("--pooling", metavar="MODE", help="such as mean, cls, max or lasttoken")
    add("--normalize", action=BooleanOptionalAction, help="give each vector a length of 1")
    add("--max-tokens", metavar="N", type=_count, help="cut longer texts to this")


def _feeds(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("feeds", "NAME= may be left out where there is no doubt.")
    for flags, value, meaning in (
        (["--input"], "FILE", "a .npy, .npz, .pb or .json file; alone, it may hold several inputs"),
        (["-r", "--raw"], "1,2,3", "the elements themselves, or nested lists as in JSON"),
        (["-i", "--image"], "IMAGE", "a picture, which is resized and normalised"),
        (["-a", "--audio"], "SOUND", "a recording, as samples or as Whisper's spectrogram"),
        (["-t", "--text"], "TEXT", "the token ids of a text; several make a batch"),
        (["-m", "--mask"], "TEXT", "the attention mask of a text"),
    ):
        group.add_argument(
            *flags, metavar=f"NAME={value}", action="append", default=[], help=meaning
        )
    group.add_argument("--tokenizer", metavar="FILE", help="by default, tokenizer.json by MODEL")
    group.add_argument("--rate", metavar="HZ", type=_count, help="the rate of sound that it takes")
    for flag, meaning in (("--mean", "is subtracted from"), ("--std", "divides")):
        meaning = f"what {meaning} pixels of 0 to 1; for colour, ImageNet's by default"
        group.add_argument(flag, metavar="R,G,B", type=_numbers, help=meaning)
    group.add_argument(
        "--set",
        metavar="NAME=N",
        type=named_size,
        action="append",
        default=[],
        help="the size of a dimension that the model leaves open",
    )


def _infer(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("results")
    add = group.add_argument
    add("--output-name", metavar="NAME", action="append", help="any value of the graph; repeatable")
    add("-l", "--labels", metavar="FILE", help="class names, one a line or as JSON")
    add("--top", metavar="N", type=_count, help="print the N best classes (10 with --labels)")
    add("--probabilities", action="store_true", help="print each class's probability too")
    add("--save", metavar="FILE.npz", help="write the results to a file")
    group = parser.add_argument_group("checking")
    add = group.add_argument
    add("--compare", action="store_true", help="check against ONNX Runtime, or onnx.reference")
    add(
        "--tolerance",
        metavar="T",
        type=_positive,
        help="the error that --compare allows, as a share of a tensor's largest value",
    )


def _bench(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--runs", metavar="N", type=_count, help="warm runs; by default, for some seconds")
    add("--profile", action="store_true", help="print the GPU time of each kernel")
    add("--trace", metavar="FILE", help="write a Chrome trace, as ui.perfetto.dev shows")


def _graph(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--plan", action="store_true", help="draw what will be dispatched")
    add("--stage", choices=STAGES, help="print what this stage of the compiler makes, as text")
    add("--default-gpu", action="store_true", help="plan as with no driver: for WebGPU's defaults")


def _tune(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--budget", metavar="SECONDS", type=_positive, help="start no trial after this long")
    add("--again", action="store_true", help="measure sizes that were tuned before, too")


def _selftest(parser: ArgumentParser) -> None:
    parser.add_argument("families", metavar="FAMILY", nargs="*", help="check only these")


def _report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("kernels", metavar="KERNEL", nargs="*", help="time only these")
    add("-o", "--output", metavar="FILE", help="write the report to this file too")
    add(
        "--budget",
        metavar="SECONDS",
        type=_positive,
        default=5,
        help="how long to try each kernel's variants; %(default)s by default",
    )
    add("--no-selftest", action="store_true", help="leave the self-test out")


def _prepare(parser: ArgumentParser) -> None:
    from wgonnx.cli import prepare

    prepare.add_arguments(parser)


_COMMANDS: dict[str, tuple[str, *tuple[Callable[[ArgumentParser], None], ...]]] = {
    "demo": ("read ten handwritten digits, to see that the GPU works", _demo),
    "chat": ("talk with a language model", _model, _chat, _json),
    "transcribe": ("write down a recording, with Whisper", _model, _transcribe, _json),
    "embed": ("turn each line of a file into a vector", _model, _embed, _json),
    "info": ("describe a model, and say whether wgonnx can run it", _model, _json),
    "infer": ("run a model and print its results", _model, _feeds, _infer, _json),
    "bench": ("time a model, and each of its kernels", _model, _feeds, _bench, _json),
    "graph": ("print a model or its plan for GraphViz", _model, _feeds, _graph, _json),
    "prepare": ("write a model in which every value has its type and shape", _prepare, _ops),
    "tune": ("find this GPU's best kernels for a model", _model, _feeds, _tune, _json),
    "devices": ("list the GPU adapters, and show which is chosen", _json),
    "selftest": ("check every kernel on this GPU", _selftest, _json),
    "report": ("check and measure this GPU, in Markdown for a bug report", _report),
}


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(word) for word in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise ArgumentTypeError(f"{text!r} is not a number, or several with commas between them")
    return numbers


def _positive(text: str) -> float:
    number, *more = _numbers(text)
    if more or number <= 0:
        raise ArgumentTypeError(f"{text!r} is not a number above 0")
    return number


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.strip().isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a name and a size, such as batch_size=1")
    return name, int(size)
