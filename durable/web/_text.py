"""Other people's text and values, as a person can safely read them: escaped, bounded, and with nothing hidden."""

from __future__ import annotations

import json
import unicodedata
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

from durable._operator import unseen

_INDENTED = json.JSONEncoder(ensure_ascii=False, indent=2)


@dataclass(frozen=True)
class Excerpt:
    text: str
    cut: bool
    quoted: bool
    """The value is a string, shown as its own characters and not as JSON."""

    @property
    def hides(self) -> bool:
        return unseen.is_in(self.text.replace("\r\n", " ").replace("\n", " ").replace("\t", " "))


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


def compact(value: Any) -> str:
    """On one line, unless it is text."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def editable(value: Any) -> str:
    """JSON for a text box, where a hidden character can be shown only as an escape."""
    return unseen.spelt_out(_INDENTED.encode(value), _escaped)


def block(text: str) -> Markup:
    """HTML in which each invisible or direction-changing character is replaced by its code point."""
    return Markup(unseen.spelt_out(str(escape(text)), _marked))


def line(text: object, longest: int = 1100) -> Markup:
    """As `block`, for a name or a sentence, which must not reorder or push away what stands beside it."""
    text = str(text)
    shown = block(text[:longest]).replace("\n", Markup('<mark class="unseen space">\\n</mark>'))
    return Markup("<bdi>{}{}</bdi>").format(shown, "\N{HORIZONTAL ELLIPSIS}" * (len(text) > longest))


def bare(text: str) -> str:
    """For a title, which can hold no markup."""
    return unseen.spelt_out(text[:100], lambda each: f"[U+{ord(each):04X}]")


def _marked(character: str) -> str:
    if character == "\n":
        return character
    if character in "\t\r":
        return f'<mark class="unseen space">{_escaped(character)}</mark>'
    name = unicodedata.name(character, "unnamed character").capitalize()
    return f'<mark class="unseen" title="{name}">U+{ord(character):04X}</mark>'


def _escaped(character: str) -> str:
    return character if character == "\n" else json.dumps(character)[1:-1]
