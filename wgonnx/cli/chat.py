"""`wgonnx chat`: a conversation with a language model, or its reply to one prompt."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

from wgonnx.cli.output import complain, print_json, print_now
from wgonnx.errors import InputError
from wgonnx.tasks.files import decoded
from wgonnx.tasks.language import LanguageModel
from wgonnx.tasks.reply import Reply

SETTINGS = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "stop")
GREETING = "Ctrl-C stops a reply, /clear starts again, and /exit or Ctrl-D ends the chat."


def run(args: Namespace) -> int:
    model = LanguageModel(args.model, variant=args.variant, ops=args.ops)
    chat = _Chat(model, args)
    if args.prompt is not None:
        is_piped = args.prompt == "-"
        chat.say(decoded(sys.stdin.buffer.read(), "the input").strip() if is_piped else args.prompt)
        return 0
    at_keyboard = sys.stdin.isatty()
    for line in _typed_lines() if at_keyboard else _piped_lines():
        if line in ("/exit", "/quit"):
            break
        if line == "/clear":
            chat.clear()
        elif line and at_keyboard:
            try:
                chat.say(line)
            except KeyboardInterrupt:
                print(file=sys.stderr)
            except InputError as error:
                complain("error", f"{error}\n  /clear starts again.")
        elif line:
            chat.say(line)
    return 0


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` its history and its arrow keys)
    print(GREETING, file=sys.stderr)
    with suppress(EOFError):
        while True:
            yield input("> ").strip()
    print()


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape")
    return map(str.strip, sys.stdin)


class _Chat:
    def __init__(self, model: LanguageModel, args: Namespace) -> None:
        self._model, self._args = model, args
        self._is_raw = args.raw or not model.has_chat_template
        if self._is_raw and args.system is not None:
            raise InputError("--system needs a model with a chat template, and no --raw")
        if self._is_raw and not args.raw:
            complain("warning", "the model has no chat template, so it continues what you write")
        given = {name: getattr(args, name) for name in SETTINGS}
        self._settings = {name: value for name, value in given.items() if value is not None}
        self.clear()

    def clear(self) -> None:
        system = self._args.system
        self._messages = [] if system is None else [{"role": "system", "content": system}]

    def say(self, text: str) -> None:
        if not text.strip():
            raise InputError("the prompt is empty")
        messages = [*self._messages, {"role": "user", "content": text}]
        reply = self._model.stream(text if self._is_raw else messages, **self._settings)
        try:
            for piece in reply:
                if not self._args.json:
                    print_now(piece)
        finally:
            self._messages = [*messages, {"role": "assistant", "content": reply.text}]
            if not self._args.json:
                print(flush=True)
        if self._args.json:
            facts = ("text", "tokens", "ending", "prompt_tokens", "cached_tokens")
            speeds = ("prompt_seconds", "tokens_per_second")
            print_json({name: getattr(reply, name) for name in facts + speeds})
        else:
            print(_speed(reply), file=sys.stderr)


def _speed(reply: Reply) -> str:
    read = (
        f"{reply.prompt_tokens - reply.cached_tokens} tokens read in {reply.prompt_seconds:.2f} s"
    )
    written = f"{len(reply.tokens)} written at {reply.tokens_per_second:.1f} tokens/s"
    return f"[{read}, {written}{', cut by --max-tokens' * (reply.ending == 'max_tokens')}]"
