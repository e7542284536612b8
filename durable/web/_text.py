"""Other people's text and values, as a person can safely read them: escaped, bounded, and with nothing hidden."""

from __future__ import annotations

import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

_SUSPECT = re.compile(r"[^ -~\n]")
# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)
_INDENTED = json.JSONEncoder(ensure_ascii=False, indent=2)


@dataclass(frozen=True)
class Excerpt:
    text: str
    cut: bool
    quoted: bool
    """The value is a string, shown as its own characters and not as JSON."""

    @property
    def hides(self) -> bool:
        return any(map(_is_hidden, _SUSPECT.finditer(self.text.replace("\r\n", "\n").replace("\t", " "))))


def excerpt(value: Any, characters: int, lines: int) -> Excerpt:
    """The start of a value. The rest is never turned into text."""
    if isinstance(value, str):
        text = value
    else:
        text = ""
        for piece in _INDENTED.iterencode(value):
            text += piece[: characters + 1]
            if len(text) > characters:
                break
    shown = "\n".join(text[:characters].split("\n")[:lines])
    return Excerpt(shown, len(shown) < len(text), isinstance(value, str))


def whole(value: Any) -> str:
    return value if isinstance(value, str) else _INDENTED.encode(value)


def editable(value: Any) -> str:
    """JSON for a text box, where a hidden character can be shown only as an escape."""
    return _SUSPECT.sub(lambda at: json.dumps(at[0])[1:-1] if _is_hidden(at) else at[0], _INDENTED.encode(value))


def block(text: str) -> Markup:
    """HTML in which each invisible or direction-changing character is replaced by its code point."""
    return Markup(_SUSPECT.sub(_marked, str(escape(text))))


def line(text: object, longest: int = 1100) -> Markup:
    """As `block`, for a name or a sentence, which must not reorder or push away what stands beside it."""
    text = str(text)
    shown = block(text[:longest]).replace("\n", Markup('<mark class="unseen space">\\n</mark>'))
    return Markup("<bdi>{}{}</bdi>").format(shown, "\N{HORIZONTAL ELLIPSIS}" * (len(text) > longest))


def bare(text: str) -> str:
    """For a title, which can hold no markup."""
    return _SUSPECT.sub(lambda at: f"[U+{ord(at[0]):04X}]" if _is_hidden(at) else at[0], text[:100])


def _is_hidden(at: re.Match[str]) -> bool:
    character = at[0]
    if character == "\ufe0f" and at.start() and unicodedata.category(at.string[at.start() - 1]) == "So":
        return False  # It gives the emoji before it its colour, which can be seen.
    return not character.isprintable() or bool(_BLANK.match(character))


def _marked(at: re.Match[str]) -> str:
    character = at[0]
    if character in "\t\r":
        return f'<mark class="unseen space">{json.dumps(character)[1:-1]}</mark>'
    if not _is_hidden(at):
        return character
    name = unicodedata.name(character, "unnamed character").capitalize()
    return f'<mark class="unseen" title="{name}">U+{ord(character):04X}</mark>'
