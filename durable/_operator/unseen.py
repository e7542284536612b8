"""Which characters of other people's text a reader would not see: the one rule of the command line and the console.

They draw nothing, move the cursor or turn the direction of writing. Each display spells them in its own way.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

_SUSPECT = re.compile(r"[^ -~]")
# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)


def is_in(text: str) -> bool:
    return any(map(_is_unseen, _SUSPECT.finditer(text)))


def spelt_out(text: str, spell: Callable[[str], str]) -> str:
    """The text, with what `spell` gives in place of each unseen character. A line break is one."""
    return _SUSPECT.sub(lambda at: spell(at[0]) if _is_unseen(at) else at[0], text)


def escaped(text: str) -> str:
    """For plain text, with each unseen character as Python would write it."""
    return spelt_out(text, lambda each: each.encode("unicode_escape").decode())


def _is_unseen(at: re.Match[str]) -> bool:
    character = at[0]
    if character == "\ufe0f" and at.start() and _is_symbol(at.string[at.start() - 1]):
        return False  # It gives the emoji before it its colour, which can be seen.
    return not character.isprintable() or bool(_BLANK.match(character))


def _is_symbol(character: str) -> bool:
    return unicodedata.category(character) == "So" and not _BLANK.match(character)
