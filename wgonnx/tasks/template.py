"""Turns messages into a prompt, by the model's chat template. A stranger wrote that: sandbox it."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wgonnx.errors import InputError, ModelError
from wgonnx.tasks.files import read_text
from wgonnx.tasks.repository import ModelFile

Messages = Sequence[Mapping[str, Any]]

_TRAINING_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
"""transformers' mark around what the assistant says, which prints what is inside it."""


class ChatTemplate:
    def __init__(self, model: ModelFile) -> None:
        settings = model.settings("special_tokens_map.json") | model.settings(
            "tokenizer_config.json"
        )
        self.special_tokens = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token")
        }
        if path := model.find("chat_template.jinja"):
            source: Any = read_text(path)
        else:
            source = (model.settings("chat_template.json") | settings).get("chat_template")
        if isinstance(source, list):
            source = {entry.get("name"): entry.get("template") for entry in source}.get("default")
        self.source: str | None = source

    def render(self, messages: Messages) -> str:
        """Up to where the assistant's reply begins."""
        listed = isinstance(messages, Sequence) and len(messages) > 0
        if not listed or not all(isinstance(m, Mapping) and "role" in m for m in messages):
            raise InputError(
                'a prompt is a text, or a list of messages like {"role": "user", "content": "Hi"}'
            )
        try:
            return self._template.render(
                self.special_tokens, messages=messages, add_generation_prompt=True, tools=None
            )
        except (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise ModelError(f"the model's chat template fails: {error}") from None

    @cached_property
    def _template(self) -> Template:
        if self.source is None:
            raise InputError("the model has no chat template: give it a text to continue")
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _as_json
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": _now}
        source = _TRAINING_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if true"), self.source)
        return jinja.from_string(source)


def _as_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own is for HTML, and escapes more."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {reason}")


def _now(form: str) -> str:
    return time.strftime(form)
