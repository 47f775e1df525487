"""The shader folder, and its library: call a function of shaders/lib, and it is there."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_CHECKOUT = _PACKAGE.parent
SHADERS = _PACKAGE / "shaders" if (_PACKAGE / "shaders").is_dir() else _CHECKOUT / "shaders"

_DECLARATION = re.compile(r"^(?:fn|const|struct|alias|var<\w+>) (\w+)", re.MULTILINE)
_COMMENT = re.compile(r"[ \t]*//.*")
_OPERATION = re.compile(r" [-+*/%&|^<>=]+ |\w\(")
_NAME = re.compile(r"[A-Za-z_]\w*")


def without_comments(source: str) -> str:
    return _COMMENT.sub("", source)


@lru_cache(maxsize=256)  # The layers of a model repeat the same shaders.
def needed_by(source: str) -> str:
    """The library's declarations that `source` uses, directly or not, and does not make itself."""
    library = _library()
    seen = set(_DECLARATION.findall(source))
    texts = [source]
    for text in texts:
        for name in dict.fromkeys(_NAME.findall(text)):
            if name in library and name not in seen:
                seen.add(name)
                texts.append(library[name])
    return "\n\n".join(texts[1:])


@lru_cache(maxsize=1024)
def cost_of(code: str) -> int:
    """About how many instructions an expression takes, going by the text that it needs."""
    return 1 + len(_OPERATION.findall(needed_by(code)))


@cache
def _library() -> dict[str, str]:
    declarations: dict[str, str] = {}
    for path in sorted((SHADERS / "lib").glob("*.wgsl")):
        text = without_comments(path.read_text(encoding="utf-8"))
        found = list(_DECLARATION.finditer(text))
        for match, end in zip(found, [*(m.start() for m in found[1:]), None], strict=True):
            assert match[1] not in declarations, f"shaders/lib declares {match[1]} twice"
            declarations[match[1]] = text[match.start() : end].strip()
    return declarations
