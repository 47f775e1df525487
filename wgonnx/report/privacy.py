"""Takes paths and user names out of an error's text, so that it can be published."""

from __future__ import annotations

import os
import re

from wgonnx.text import plain

MOST_CHARACTERS = 400

_USER_VARIABLES = ("USER", "USERNAME", "LOGNAME")
# Paths may hold spaces. So all goes that is quoted, or lies between two slashes on one line.
_PATH = re.compile(r"""(['"])[^'"\n]*[/\\][^'"\n]*\1|\S*[/\\]\S(?:.*[/\\](?=\S))?\S*""")


def public(error: object) -> str:
    """One line of limited length. It would sooner lose a word too many than show a name."""
    home = os.path.expanduser("~")  # noqa: PTH111 - Path.home() raises if there is none.
    users = {re.split(r"[/\\]", home)[-1], *(os.environ.get(key, "") for key in _USER_VARIABLES)}
    text = str(error)
    for user in sorted(filter(None, users), key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![^\W_]){re.escape(user)}(?![^\W_])", "<user>", text)
    line = plain(" ".join(_PATH.sub("<path>", text).split()))
    return line if len(line) <= MOST_CHARACTERS else f"{line[:MOST_CHARACTERS]}..."
