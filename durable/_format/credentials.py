"""Taking credentials out of errors, which quote the headers, URLs and settings of whatever failed.

A credential is known by its place (a header, a URL, a field with a telling name), by its issuer's prefix, or by being
the value of a secret environment variable. Masking text again changes nothing, so a replayed error equals the first.
"""

from __future__ import annotations

import logging
import os
import re
import traceback
from typing import Any

MASK = "***"
_LONG = 12

# A strong name always holds a credential. A weak one, such as a parser's `token`, does if its value looks random.
_STRONG = (
    r"authorization|cookie|pass(?:word|wd|phrase)|secret|credentials?|x-[a-z-]{0,40}(?:key|token|auth)"
    r"|(?:api|access|secret|private|subscription|account)[-_ ]?key"
    r"|canonicalrequest(?:bytes)?"  # S3 sends a request back, with its session token, if the signature is wrong.
    r"|(?:api|access|auth|refresh|session|security|private|bearer|id)[-_]?token"
)
_WEAK = r"token(?:-\d)?|auth|signature|jwt"
_IS_STRONG = re.compile(rf"(?:{_STRONG})$", re.IGNORECASE)
_IS_WEAK = re.compile(rf"(?:{_WEAK})$", re.IGNORECASE)
_IN_QUERY = re.compile(rf"(?:{_STRONG}|{_WEAK}|key|^(?:sig|pass|pwd|appid))$", re.IGNORECASE)
_IN_ENVIRONMENT = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$", re.IGNORECASE)

_QUOTED = r"""b?(?P<quote>\\?['"])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\\n])){1,8192})"""
_FIELD = re.compile(
    rf"""(?P<name>{_STRONG}|{_WEAK})(?P<joint>\\?['"]\s?[:,=]\s?|\s?=\s?|:\s?)(?:{_QUOTED}|(?P<bare>[^\s'"\\&,;<>()\[\]{{}}]+))""",
    re.IGNORECASE,
)
_IS_OPTION = re.compile(r"--[\w-]+")
_OPTION = re.compile(
    rf"""((?<![\w-])--[\w-]{{0,40}}?(?:{_STRONG}|token)(?: +|['"], ['"]))(?!-)([^\s'"]+)""", re.IGNORECASE
)
_HEADER_LINE = re.compile(
    r"""((?:authorization|cookie): ?)(?!b?\\?['"])[^\r\n'"\\=]{0,100}=[^\r\n'"\\]*""", re.IGNORECASE
)
_AUTHORIZATION = re.compile(r"(authorization: ?(?:bearer|basic|token|bot|api-?key|key) +)[\w.~+/=:-]+", re.IGNORECASE)
_SCHEME = re.compile(r"\b((?:Bearer|Basic) +)([\w.~+/=-]{8,})", re.IGNORECASE)
_REFUSED_HEADER = re.compile(rf"header value:? {_QUOTED}", re.IGNORECASE)
_USER = re.compile(r"""(?<=://)(?:[^\s/?#'"<>]+|[\w.%-]*:(?!\d+[/?#])[^\s@'"<>]{1,200})(?=@)""")
_QUERY = re.compile(r"""([?&](?:amp;)?([\w.%\[\]-]{1,64})=)([^\s&#'"\\<>)]+)""")
_WORD_OR_NUMBER = re.compile(r"[A-Z]{1,10}|[A-Z]?[a-z]{1,10}|\d{1,10}")
_WEBHOOK = re.compile(r"(hooks\.slack\.com/\w+/|/api/webhooks/|/bot(?=\d+(?::|%3A)))[\w/:%-]+")
_ISSUED = re.compile(
    r"(?<![\w+-])(?:(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|gsk_|AIza)[\w-]{16,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
)


def masked(text: str) -> str:
    for secret in _secrets_in_environment() if len(text) >= _LONG else ():
        text = text.replace(secret, MASK)
    text = _ISSUED.sub(lambda found: MASK if _is_random(found[0]) else found[0], text)
    text = _USER.sub(MASK, text)
    for pattern in (_WEBHOOK, _AUTHORIZATION, _HEADER_LINE):
        text = pattern.sub(rf"\1{MASK}", text)
    text = _OPTION.sub(lambda found: found[1] + MASK if _is_random(found[2]) else found[0], text)
    text = _SCHEME.sub(_mask_after_scheme, text)
    text = _REFUSED_HEADER.sub(lambda found: _masking(found, "quoted"), text)
    text = _QUERY.sub(_mask_in_query, text)
    return _FIELD.sub(_mask_field, text)


def masked_value(value: Any, name: object = "", depth: int = 8) -> Any:
    """Text, or plain containers of it, with no credential. A value that has none is returned itself, not a copy."""
    kind = type(value)
    changed: Any
    if kind is bytes:
        changed = masked_value(value.decode("latin-1"), name).encode("latin-1")
    elif kind is str:
        changed = MASK if _is_credential(name, value) else masked(value)
    elif kind is dict and depth:
        items = {key: masked_value(item, key, depth - 1) for key, item in value.items()}
        return value if all(items[key] is item for key, item in value.items()) else items
    elif kind in (list, tuple) and depth:
        is_header = len(value) == 2 and _is_header_name(value[0])
        names = ["", value[0]] if is_header else [_option(before) or name for before in (None, *value)][:-1]
        parts = [masked_value(item, its_name, depth - 1) for item, its_name in zip(value, names, strict=True)]
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else kind(parts)
    else:
        return value
    return value if changed == value else changed


def mask_log_record(record: logging.LogRecord) -> bool:
    """A logging filter. A traceback that shows a credential is passed on as masked text, without its exception."""
    message = record.getMessage()
    if (clean := masked(message)) != message:
        record.msg, record.args = clean, ()
    if record.exc_info and record.exc_info[1]:
        shown = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        if (clean := masked(shown)) != shown:
            record.exc_info, record.exc_text = None, clean
    return True


def _option(word: object) -> str:
    """In the words of a command, an option such as `--password` names the word after it."""
    return word if type(word) is str and _IS_OPTION.fullmatch(word) else ""


def _is_header_name(name: object) -> bool:
    text = name.decode("latin-1") if isinstance(name, bytes) else name
    return isinstance(text, str) and bool(re.fullmatch(r"(?i)authorization|cookie|\w+(-\w+)+", text))


def _is_credential(name: object, value: str) -> bool:
    text = name.decode("latin-1") if isinstance(name, bytes) else name
    if not (isinstance(text, str) and value):
        return False
    return bool(_IS_STRONG.search(text) or (_IS_WEAK.search(text) and _is_random(value)))


def _is_random(value: str) -> bool:
    return len(value) >= _LONG and any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def _mask_after_scheme(found: re.Match[str]) -> str:
    """Prose has "basic authentication" too."""
    is_word = found[2].rstrip(".")[1:].replace("-", "").isalpha() and found[2][1:].islower() and len(found[2]) < 20
    return found[0] if is_word else found[1] + MASK


def _mask_in_query(found: re.Match[str]) -> str:
    may_be_a_key = _is_random(found[3]) and not _is_reference(found[3])
    return found[1] + MASK if _IN_QUERY.search(found[2]) or may_be_a_key else found[0]


def _is_reference(value: str) -> bool:
    """Short words and numbers, like ORD-2026-000123. A generated key mixes letters and digits within one part."""
    return all(map(_WORD_OR_NUMBER.fullmatch, re.split(r"[-_.]", value)))


def _mask_field(found: re.Match[str]) -> str:
    group = "quoted" if found["quoted"] else "bare"
    # Neither "Invalid password: too short" nor "missing 'api_key', 'region'" gives a value.
    may_be_prose = "," in found["joint"] or (group == "bare" and "=" not in found["joint"])
    if _is_random(found[group]) or (not may_be_prose and _is_credential(found["name"], found[group])):
        return _masking(found, group)
    return found[0]


def _masking(found: re.Match[str], last_group: str) -> str:
    return found.string[found.start() : found.start(last_group)] + MASK


def _secrets_in_environment() -> list[str]:
    values = (os.environ.get(name, "").strip() for name in list(os.environ) if _IN_ENVIRONMENT.search(name))
    return sorted((value for value in values if _is_random(value) and not value.startswith("/")), key=len, reverse=True)
